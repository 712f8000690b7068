"""Entries that cross between stripes, by every route that an exchange can take."""

import os
import sys
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from chains import with_fill
from reference import DTYPES, assert_same, assert_tensor, random_dense

import dsparse as ds
from bench.exchanges import EXCHANGES, Inputs
from bench.harness import two_workers
from bench.inputs import rmat, uniform
from bench.traffic import DieOnce, Meter, metered
from dsparse.plan import tiles
from dsparse.run.exchange import spill, tasks

# Tasks here are so small that a user's chunk or a hub's row can exceed them.
pytestmark = pytest.mark.filterwarnings("ignore:The step .* cannot keep to its memory")


def task_memory(nbytes):
    return dask.config.set({"dsparse.task-memory": nbytes})


def has_p2p_barrier(tensor):
    return any(str(key).startswith("shuffle-barrier") for key in tensor.__dask_graph__())


def assert_equal(tensor, matrix):
    actual = tensor.to_scipy()
    assert actual.nnz == matrix.nnz and abs(actual - matrix).max() < 1e-12


@pytest.fixture(params=["threads", "p2p", "stages"])
def route(request, monkeypatch):
    """Stages are what is left when Dask's private classes have changed."""
    if request.param != "threads":
        request.getfixturevalue("client")
    if request.param == "stages":
        monkeypatch.setattr(tasks, "load_p2p", lambda: None)
    return request.param


@pytest.fixture
def always_exchanged(monkeypatch):
    """Tiles go through an exchange however few they are, unless they overlap or leave gaps."""

    def are_cuts(grid, spans, counts, machine):
        pairs = zip(spans, grid.shape, strict=True)
        return bool(grid.parts) and all([0, *x[:, 1]] == [*x[:, 0], size] for x, size in pairs)

    monkeypatch.setattr(tiles, "exchange_pays", are_cuts)


def test_this_version_of_dask_has_the_classes_that_p2p_needs():
    assert tasks.load_p2p() is not None


def test_changed_classes_of_dask_are_noticed(monkeypatch):
    from distributed.shuffle._core import ShuffleRun

    monkeypatch.setattr(ShuffleRun, "_receive", lambda self, data, more: None)
    monkeypatch.delitem(sys.modules, "dsparse.run.exchange.p2p", raising=False)
    assert tasks.load_p2p.__wrapped__() is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.usefixtures("always_exchanged")
def test_any_tensor_is_rechunked(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(8):
        shape = tuple(rng.integers(1, 9, rng.integers(1, 4)).tolist())
        dense, tensor = with_fill(rng, shape, dtype, chance=0.4)
        chunks = tuple(rng.integers(1, 5, len(shape)).tolist())
        assert_tensor(tensor.rechunk(chunks), dense)


@pytest.mark.parametrize("density", [0.02, 0.3, 1.0])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_picks_in_any_order(axis, density):
    rng = np.random.default_rng(axis)
    dense = random_dense(rng, np.roll((600, 9, 7), axis), density=density)
    for picks in (rng.permutation(600), rng.integers(0, 400, 900)):
        for added in (0, 2):
            with task_memory(20_000):
                source = ds.asarray(dense, chunks=np.roll((20, 5, -1), axis).tolist()) + added
                taken = source.rechunk(source.chunks).persist()[(slice(None),) * axis + (picks,)]
                assert_tensor(taken, np.take(dense + added, picks, axis))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXCHANGES)
def test_each_job_by_each_route(name, route, tmp_path):
    job = EXCHANGES[name]
    matrix = uniform(20_000, 20_000, 3) if name == "A @ A" else rmat(15, 5)
    with task_memory(300_000):
        with dask.config.set(scheduler="threads"):
            inputs = Inputs(matrix, tmp_path)
        result = job.make(inputs)
        assert has_p2p_barrier(result) == (route != "stages")
        result.write(tmp_path / "result.dsparse")
    expected = job.rows(inputs, np.arange(len(result)))
    assert_equal(ds.read(tmp_path / "result.dsparse"), expected)


@pytest.mark.slow
def test_a_pool_of_processes():
    matrix = uniform(3000, 3000, 4)
    with task_memory(100_000), dask.config.set(scheduler="processes", num_workers=2):
        a = ds.asarray(matrix, chunks=(300, -1))
        assert_equal(a.rechunk((-1, 300)), matrix)


@pytest.mark.slow
def test_two_exchanges_meet_in_one_task(route):
    matrix, picks = uniform(6000, 6000, 4), np.random.default_rng(0).permutation(6000)
    with task_memory(150_000):
        a = ds.asarray(matrix, chunks=(400, -1)).persist()
        assert_equal(a[picks] + a.T, matrix[picks] + matrix.T)


@pytest.mark.slow
def test_an_exchange_as_an_argument_of_a_delayed_function(route):
    import distributed  # noqa: F401 (with it, even a plan for threads has a P2P barrier)

    matrix, picks = uniform(3000, 3000, 4), np.random.default_rng(0).permutation(3000)
    with task_memory(150_000):
        taken = ds.asarray(matrix, chunks=(300, -1)).persist()[picks] * 2
        assert has_p2p_barrier(taken) == (route != "stages")
        alone = dask.delayed(ds.Tensor.to_scipy)(taken)
        as_array = dask.delayed(np.sum)(taken.to_dask()[:, :50], axis=0)
        alone, as_array, beside = dask.compute(alone, as_array, taken)
    assert (alone != 2 * matrix[picks]).nnz == 0
    np.testing.assert_allclose(as_array, 2 * matrix[:, :50].sum(axis=0))
    assert_equal(beside, 2 * matrix[picks])


@pytest.mark.slow
@pytest.mark.parametrize("name", EXCHANGES)
def test_tasks_grow_in_line_with_the_data(name, tmp_path):
    counts = []
    with task_memory(300_000):
        for side in (30_000, 300_000):
            (folder := tmp_path / str(side)).mkdir()
            counts.append(EXCHANGES[name].make(Inputs(uniform(side, side, 4), folder)).explain())
    assert counts[1].tasks <= 14 * counts[0].tasks
    assert counts[1].peak_bytes <= 2 * 300_000 or name == "from_coo"  # its chunks are the user's


def test_what_waits_is_spilled_and_leaves_no_file(tmp_path, monkeypatch):
    matrix, spilled, put = uniform(40_000, 40_000, 4), [], spill.Spill.put
    monkeypatch.setattr(spill.Spill, "put", lambda *x: spilled.append(x[1].nbytes) or put(*x))
    with task_memory(300_000), dask.config.set(temporary_directory=tmp_path):
        assert_equal(ds.asarray(matrix).rechunk((2000, -1)).rechunk((-1, 2000)), matrix)
    assert 12 * matrix.nnz < sum(spilled) < 2 * 16 * matrix.nnz
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["sorted.npz", "sorted.npy"])
def test_a_sorted_file_is_not_shuffled(name, tmp_path):
    matrix = uniform(40_000, 30, 4)
    sp.save_npz(tmp_path / "sorted.npz", matrix, compressed=False)
    np.save(tmp_path / "sorted.npy", matrix.toarray())
    with task_memory(600_000):
        tensor = ds.read(tmp_path / name)
        assert tensor.explain().tasks <= len(tensor.chunks[0]) + 1 > 8  # one task checks the file
        assert_equal(tensor, matrix)


def test_damage_is_found_in_a_file_that_is_read_in_spans(tmp_path):
    sp.save_npz(path := tmp_path / "a.npz", matrix := uniform(40_000, 30, 4), compressed=False)
    content = bytearray(path.read_bytes())
    content[content.index(matrix.data[100_000].tobytes())] ^= 1
    path.write_bytes(content)
    with task_memory(600_000), pytest.raises(ValueError, match="Bad CRC-32"):
        ds.read(path).compute()


def test_each_chunk_of_coordinates_is_made_a_bounded_number_of_times():
    rng, made = np.random.default_rng(0), []
    rows, columns = rng.integers(0, 10**5, (2, 200_000))

    def note(chunk, block_id=None):
        made.append(block_id)
        return chunk

    lazy = da.from_array(rows, chunks=5000).map_blocks(note, meta=rows[:0])
    with task_memory(400_000):
        tensor = ds.from_coo((lazy, columns), 1.0, (10**5, 10**5))
        assert_equal(tensor, sp.csr_array((np.ones(len(rows)), (rows, columns)), tensor.shape))
    assert len(set(made)) == 40 <= len(made) <= 44  # four are sampled


@pytest.mark.slow
@pytest.mark.parametrize("name", ["A + A.T", "A @ A"])
def test_bytes_and_tasks_are_as_predicted_and_a_worker_may_die(name, tmp_path):
    job, result = EXCHANGES[name], tmp_path / "result.dsparse"
    with task_memory(1_500_000):
        inputs = Inputs(uniform(100_000, 100_000, 4), tmp_path)
        expected = job.rows(inputs, np.arange(100_000))
        # Named, since Dask pickles its settings to restart a worker and a client cannot be pickled.
        with two_workers() as client, client.as_current(), dask.config.set(scheduler="distributed"):
            client.register_plugin(Meter())
            (tensor := job.make(inputs)).write(result)
            (run, sent), plan = metered(client), tensor.explain()
            assert 0.5 < plan.moved_bytes / sent < 2 and 0.5 < plan.tasks / run < 2
            client.register_plugin(DieOnce(tmp_path / "died", ("send", "serve"), 2))
            job.make(inputs).write(result, overwrite=True)
            client.wait_for_workers(2, timeout=120)
    assert (tmp_path / "died").exists()
    assert_equal(ds.read(result), expected)


def test_a_plan_that_cannot_keep_to_its_memory_says_so():
    dense = np.ones((1000, 1000))
    with task_memory(1_000_000):
        whole = ds.asarray(da.from_array(dense, chunks=(50, -1))).rechunk(-1) * 2
        assert "cannot keep to its memory" in whole.explain().warning
        assert "cannot keep to its memory" in str(whole.explain())
        with pytest.warns(RuntimeWarning, match="cannot keep to its memory"):
            assert_same(whole, dense * 2)
        with warnings.catch_warnings(action="error"):
            assert_same(ds.asarray(da.from_array(dense, chunks=(20, -1))) * 2, dense * 2)
            unknown = ds.asarray(ds.eye(10**5, chunks=(10**4, -1)).to_dask("scipy"))
            assert (unknown * 2).sum().compute() == 2 * 10**5  # its size is a guess, and too high
