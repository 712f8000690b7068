"""Products in which each stripe of A gets only the rows of B that it names."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from reference import peak_of

import dsparse as ds
from bench.inputs import uniform

SIDE, TASK_BYTES = 30_000, 400_000

# A hub's row of the result exceeds such a task.
pytestmark = pytest.mark.filterwarnings("ignore:The step .* cannot keep to its memory")


@pytest.fixture(autouse=True)
def small_tasks():
    with dask.config.set({"dsparse.task-memory": TASK_BYTES}):
        yield


def whole_numbers(matrix):
    return sp.csr_array((np.ceil(matrix.data * 9), matrix.indices, matrix.indptr), matrix.shape)


def with_hubs():
    """Row 7 names half of all rows, and many rows name row 3, which is long."""
    rng, matrix = np.random.default_rng(0), whole_numbers(uniform(SIDE, SIDE, 3)).tolil()
    matrix[7, ::2], matrix[3, ::100], matrix[rng.integers(0, SIDE, 600), 3] = 1, 2, 3
    return matrix.tocsr()


def stored(matrix, path):
    ds.asarray(matrix).write(path)
    return ds.read(path)


def best_of_each_row(matrix, count):
    listed = matrix.tocoo()
    order = np.lexsort((listed.col, -listed.data, listed.row))
    kept = order[np.arange(len(order)) - matrix.indptr[listed.row[order]] < count]
    return sp.csr_array((listed.data[kept], (listed.row[kept], listed.col[kept])), matrix.shape)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["none", "mask", "threshold", "top_k"])
def test_hub_rows_under_each_kind_of_pruning(option, anywhere, tmp_path):
    matrix = with_hubs()
    a, square = stored(matrix, tmp_path / "a.dsparse"), matrix @ matrix
    mask = matrix + matrix.T
    options, expected = {
        "none": ({}, square),
        "mask": ({"mask": mask}, square * (mask != 0)),
        "threshold": ({"threshold": 30}, square * (square >= 30)),
        "top_k": ({"top_k": 2}, best_of_each_row(square, 2)),
    }[option]
    product = ds.matmul(a, a, split="fetch", **options)
    assert product.explain().steps[-1].split == "fetch"
    assert (product.to_scipy() != expected).nnz == 0


@pytest.mark.parametrize("shape", [(SIDE,), (SIDE, 8)])
def test_dense_rows_are_fetched(shape, anywhere):
    matrix, dense = with_hubs(), np.random.default_rng(0).integers(0, 5, shape) * 1.0
    product = ds.matmul(matrix, dense, split="fetch")
    assert product.explain().steps[-1].split == "fetch"
    np.testing.assert_array_equal(product.to_numpy(), matrix @ dense)


@pytest.mark.parametrize("rows", [SIDE, 5])
def test_lazy_operands_wait_in_an_exchange_and_are_made_once(rows, anywhere, tmp_path):
    matrix = whole_numbers(uniform(SIDE, SIDE, 3))
    listed = matrix.tocoo()

    def doubled(chunk):
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
        return chunk * 2

    values = da.from_array(listed.data, chunks=10_000).map_blocks(doubled, meta=listed.data[:0])
    b = ds.from_coo(listed.coords, values, matrix.shape) * 3
    product = ds.matmul(b[:rows], b, split="fetch")
    assert (product.to_scipy() != 36 * (matrix[:rows] @ matrix)).nnz == 0
    assert len((tmp_path / "calls").read_text()) == values.npartitions


@pytest.mark.slow
def test_the_planner_fetches_when_b_fits_no_task(tmp_path):
    matrix = uniform(10 * SIDE, 10 * SIDE, 4)
    with dask.config.set({"dsparse.task-memory": 2_000_000, "scheduler": "sync"}):
        a = stored(matrix, tmp_path / "a.dsparse")
        plan = (a @ a).explain()
        _, peak = peak_of(lambda: (a @ a).write(tmp_path / "c.dsparse", overwrite=True))
    assert plan.steps[-1].split == "fetch" and plan.peak_bytes <= 2_000_000
    assert peak < 12 * matrix.nnz / 2
    assert abs(ds.read(tmp_path / "c.dsparse").to_scipy() - matrix @ matrix).max() < 1e-12


@pytest.mark.parametrize("empty", ["a", "b", "ab"])
def test_an_operand_whose_blocks_hold_nothing(empty):
    none = da.zeros(0, dtype=int)
    nothing, ones = ds.from_coo((none, none), 1.0, (20, 20)), ds.asarray(np.ones((20, 20)))
    a, b = (nothing if side in empty else ones for side in "ab")
    product = ds.matmul(a, b, split="fetch")
    np.testing.assert_array_equal(product.to_numpy(), np.zeros((20, 20)))
