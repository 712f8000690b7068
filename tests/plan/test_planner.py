"""What the planner estimates and chooses. Nothing here is timed."""

import gc
import tracemalloc
import weakref

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from reference import assert_same

import dsparse as ds
from bench import estimates
from bench.inputs import banded, block_diagonal, dense, rmat, scattered_sites, uniform
from dsparse.engine.planning import plan_node
from dsparse.model.machine import Machine, current_machine
from dsparse.model.part import Part
from dsparse.run.execute import evaluate
from dsparse.run.graph import keyed_parts

THREADS = Machine(workers=1, threads=8, task_memory=2**30, on_cluster=False)


def planned(tensor, machine=THREADS):
    tensor._node.plan_for(machine)
    return tensor


def step_of(tensor):
    return next(step for step in reversed(tensor.explain().steps) if step.split)


def test_estimates_on_real_matrices(data):
    for name, matrix in estimates.matrices(data):
        for ratio in filter(None, estimates.ratios(matrix)):
            assert 1 / 1.5 < ratio < 1.5, name


def test_estimates_from_stores_of_real_matrices(data, tmp_path):
    for name, matrix in estimates.matrices(data):
        ds.asarray(matrix, chunks="300 kB").write(store := tmp_path / f"{name}.dsparse")
        for ratio in filter(None, estimates.ratios(matrix, ds.read(store))):
            assert 1 / 1.5 < ratio < 1.5, name


def test_estimates_see_products_meet(anywhere):
    for matrix in (rmat(11), banded(5000, 20, 15), uniform(5000, 5000, 6)):
        a = ds.asarray(matrix, chunks=(1500, 3000)).persist()
        assert 1 / 1.5 < step_of(a @ a.T).entries / (matrix @ matrix.T).nnz < 1.5


def images(count, side, sites, channels):
    coords = scattered_sites((count, side, side), sites)
    return ds.from_sites(coords, dense(coords.shape[1], channels), (count, side, side, channels))


def convolved(x, filters, **options):
    return ds.conv2d(x, dense(3, 3, x.shape[-1], filters), padding=1, layout="NHWC", **options)


def gram(x):
    return x.T @ x


def squared(a):
    return a @ a


@pytest.mark.parametrize(
    ("split", "job"),
    [
        ("rows", lambda: ds.matmul(uniform(200_000, 2000, 6), uniform(2000, 2000, 6))),
        ("columns", lambda: ds.matmul(uniform(2000, 2000, 6), uniform(200_000, 2000, 6).T)),
        ("rows", lambda: ds.matmul(dense(32, 200_000), uniform(200_000, 200_000, 10))),
        ("columns", lambda: ds.matmul(dense(12, 700), uniform(700, 300_000, 4300))),
        ("inner", lambda: gram(ds.asarray(uniform(100_000, 100, 10)))),
        ("grid", lambda: squared(ds.asarray(block_diagonal(10**6, 2, 8), chunks=125_000))),
        ("batch", lambda: convolved(images(4096, 16, 100_000, 2), 16)),
        ("space", lambda: convolved(images(1, 10**6, 100_000, 1), 16)),
        ("filters", lambda: ds.conv2d(dense(1, 256, 7, 7), dense(1024, 256, 3, 3))),
    ],
)
def test_each_split_is_chosen_where_it_suits(split, job):
    assert step_of(planned(job())).split == split


def test_cuts_balance_a_power_law():
    matrix = rmat(13)
    product = planned(ds.matmul(matrix, matrix, split="rows"))
    by_row = (matrix != 0) @ np.diff(matrix.indptr)
    work = np.add.reduceat(by_row, np.cumsum((0, *product.chunks[0][:-1])))
    assert len(work) >= 8 and work.max() < 1.5 * work.mean()


def test_cuts_divide_one_crowded_image():
    coords = np.concatenate(
        [scattered_sites((1, 2000, 2000), 200_000), scattered_sites((6, 2000, 2000), 600)], axis=1
    )
    y = planned(convolved(ds.from_sites(coords, dense(coords.shape[1], 1), (6, 2000, 2000, 1)), 8))
    sizes = [block.entries for block in evaluate(list(plan_node(y._node).parts.values()), {})]
    assert max(sizes) < sum(sizes) / 6


def test_a_tiny_side_touches_only_the_stripes_that_it_needs(tmp_path):
    matrix = uniform(100_000, 100_000, 8)
    ds.asarray(matrix, chunks=(1000, -1)).write(tmp_path / "b.dsparse")
    tiny = ds.from_coo([[0, 7], [5, 99_999]], 1.0, (10, 100_000))
    product = tiny @ ds.read(tmp_path / "b.dsparse")
    assert product.explain().tasks <= 3
    for path in tmp_path.rglob("*.arrow"):
        if not path.name.startswith(("block-0-", "block-99-")):
            path.unlink()
    assert (product.to_scipy() != tiny.to_scipy() @ matrix).nnz == 0


def test_a_shared_operand_is_in_the_graph_once(client):
    b = uniform(1000, 1000, 50)
    product = ds.matmul(ds.asarray(uniform(2000, 1000, 1), chunks=(10, -1)), b.T, split="rows")
    parts = list(keyed_parts(plan_node(product._node).parts.values()))
    assert sum(part.nbytes for part in parts if part.block) < 1.2 * (b.nnz + 2000) * 12
    assert product.explain().tasks == 200 + 1


@pytest.mark.parametrize(
    "job",
    [
        lambda: squared(ds.asarray(uniform(100_000, 100_000, 4), chunks=(10_000, -1))),
        lambda: gram(ds.asarray(uniform(100_000, 300, 10))),
        lambda: convolved(images(1, 10**5, 30_000, 1), 8),
        lambda: ds.conv2d(
            ds.random((2, 16, 400, 400), 0.04, seed=1).persist(), dense(2, 16, 3, 3), stride=2
        ),
    ],
)
def test_tasks_keep_to_their_memory(job):
    with dask.config.set({"dsparse.task-memory": "4 MB"}):
        tensor = job()
    peak_bytes, measured, values = tensor.explain().peak_bytes, [], {}
    tensor.compute()
    graph = tensor.__dask_graph__()

    def value_of(part: Part):
        key = part.source.key
        if key not in values:
            inputs = {
                p.source.key: value_of(p)
                for p in keyed_parts([part])
                if p.source.key in graph[key].dependencies
            }
            tracemalloc.start()
            values[key] = graph[key](inputs)
            measured.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        return values[key]

    for part in plan_node(tensor._node).parts.values():
        value_of(part)
    assert peak_bytes < 1.5 * 4e6 and max(measured) < 1.5 * peak_bytes


def test_the_machine_is_the_real_one(client):
    limit = min(worker["memory_limit"] for worker in client.scheduler_info()["workers"].values())
    assert current_machine() == Machine(2, 2, limit // 5, on_cluster=True)
    assert current_machine({"scheduler": "threads", "num_workers": 5}).threads == 5
    assert current_machine({"scheduler": "sync"}).threads == 1
    with dask.config.set({"dsparse.task-memory": "1 kB"}):
        assert current_machine().task_memory == 1000
    with (
        dask.config.set({"dsparse.task-memory": "lots"}),
        pytest.raises(ValueError, match=r"task-memory.*'lots'"),
    ):
        ds.eye(2)


def test_explain_says_what_will_run(anywhere):
    product = squared(ds.asarray(uniform(200_000, 200_000, 6), chunks=(50_000, -1)).persist())
    plan, step = product.explain(), step_of(product)
    assert type(plan.tasks) is type(plan.peak_bytes) is int
    assert (plan.moved_bytes > 0) == (anywhere is not None)
    assert plan.tasks == sum(
        isinstance(t, dask.task_spec.Task) for t in product.__dask_graph__().values()
    )
    for words in (f"split by {step.split}", "against", "inner", "entries", "moved", "peak memory"):
        assert words in " ".join(str(plan).split())


def test_persisting_releases_the_expression():
    a, v = ds.asarray(sp.eye_array(50, k=1)), ds.asarray(np.ones(50))
    first = weakref.ref(v._node)
    for _ in range(20):
        v = (a @ v).persist()
    gc.collect()
    assert first() is None and len(v.explain().steps) == 1
    assert_same(v, (np.arange(50) < 30) * 1.0)


def test_a_stores_sketch_sees_the_long_lines_of_a_power_law(tmp_path, monkeypatch):
    monkeypatch.setattr("dsparse.plan.probe._MAX_READ_BYTES", 0)  # as for a large store
    shuffle = np.random.default_rng(0).permutation(2**14)
    matrix = rmat(14)[shuffle][:, shuffle]
    ds.asarray(matrix, chunks=(3000, 9000)).write(tmp_path / "a.dsparse")
    a, pattern = ds.read(tmp_path / "a.dsparse"), matrix != 0
    for right, lines in ((a, pattern.sum(1)), (a.T, pattern.sum(0)), (matrix, pattern.sum(1))):
        assert 0.8 < step_of(a @ right).entries / (pattern.sum(0) @ lines) < 1.25


def test_explain_shows_only_what_the_user_wrote():
    steps = ds.conv2d(np.ones((1, 2, 5, 6)), np.ones((3, 2, 1, 1))).explain().steps
    assert [step.op for step in steps] == ["in memory", "in memory", "conv2d"]
    assert steps[-1].shape == (1, 3, 5, 6)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_estimates_of_a_mesh_do_not_compound(is_lazy):
    power = ds.diags([1.0, 1, 1], [-1, 0, 1], (10**5, 10**5))
    power = power if is_lazy else power.persist()
    for _ in range(5):
        power = power @ power
    assert 1 / 3 < step_of(power).entries / (65 * 10**5) < 3 and power.explain().tasks < 200


def test_estimates_of_layers_do_not_compound():
    y = images(1, 10**5, 2000, 8)
    for _ in range(8):
        y = convolved(y, 8)
    assert 0.9 < step_of(y).entries / (2000 * 17**2 * 8) < 1.1


def test_a_plan_is_made_again_for_a_cluster_or_another_task_memory(client):
    with dask.config.set(scheduler="threads"):
        product = squared(ds.random((10**5, 10**5), 5e-5, seed=0))
        assert "sharing" in product.explain().runs_on and dask.is_dask_collection(product)
    assert "2 workers" in product.explain().runs_on
    assert set(product.__dask_keys__()) <= set(product.__dask_graph__())
    with dask.config.set({"dsparse.task-memory": "20 MB"}):
        assert product.explain().peak_bytes < 30e6


def test_threads_share_the_cost_of_an_operand_that_all_read(monkeypatch):
    a = ds.random((20_000, 20_000), 2e-3, seed=0).compute()
    b = a.rechunk((2500, -1)).compute()  # joined for the tasks, and so held twice
    budget = int(1.5 * b.nbytes)
    monkeypatch.setattr("dsparse.model.machine._automatic_task_memory", lambda threads: budget)

    def split():
        return ds.matmul(a, b, top_k=1).explain().steps[-1].split

    with dask.config.set(num_workers=8):
        assert split() == "rows"
        with dask.config.set({"dsparse.task-memory": budget + 1}):
            assert split() != "rows"
