"""The methods of Tensor: exports, chunks, computing, and Dask's protocol."""

import json
import pickle
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_chunks, random_dense

import dsparse as ds
from dsparse.engine.planning import plan_node

DENSE = np.array([[0, 1.5, 0, 0], [0, 0, 0, 0], [-2, 0, 0, 3]])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exports_are_right_and_safe_to_modify(dtype):
    rng = np.random.default_rng(dtype.num)
    for _ in range(15):
        shape = tuple(map(int, rng.choice([0, 1, 2, 5, 5, 9, 9], rng.integers(0, 4))))
        dense = random_dense(rng, shape, dtype, non_finite=True)
        tensor = any_tensor(rng, dense)
        coords, values = tensor.to_coo()
        assert_same(coords, np.argwhere(dense).T)
        assert_same(values, dense[dense != 0])
        returned = [coords, values, tensor.to_numpy()]
        if dense.ndim:
            sites, features = tensor.to_sites()
            assert_same(sites, np.argwhere((dense != 0).any(axis=-1)).T)
            assert_same(features, dense[(dense != 0).any(axis=-1)])
            returned += [sites, features]
        if dense.ndim == 2:
            matrix = tensor.to_scipy()
            assert (
                type(matrix) is sp.csr_array and matrix.indices.dtype == matrix.indptr.dtype == "i4"
            )
            rebuilt = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)
            assert rebuilt.has_canonical_format and matrix.nnz == np.count_nonzero(dense)
            assert_same(matrix.toarray(), dense)
            returned += [matrix.data, matrix.indices, matrix.indptr]
        assert_same(np.asarray(tensor.to_dask().compute()), dense)
        for array in returned:
            array[...] = 1
        assert_tensor(tensor.rechunk(random_chunks(rng, shape)), dense)
        assert tensor.persist().nnz == np.count_nonzero(dense)


@pytest.mark.parametrize("chunk_type", ["scipy", "sparse"])
def test_to_dask_with_sparse_chunks(chunk_type, anywhere):
    lazy = ds.asarray(DENSE.T, chunks=(2, 1)).T.to_dask(chunk_type)
    assert lazy.chunks == ((1, 1, 1), (2, 2))
    assert type(lazy.blocks[0, 0].compute()).__module__.startswith(chunk_type)
    assert_same(lazy.compute().todense(), DENSE)
    assert_same(ds.asarray(lazy), DENSE)


def test_to_dask_keeps_dense_chunks_small():
    lazy = ds.eye(100_000).to_dask()
    assert np.prod(lazy.chunksize) * 8 <= 128 * 2**20
    assert_same(lazy[50_000:50_003, 50_000:50_003].compute(), np.eye(3))


def test_to_arrow():
    table = ds.asarray(DENSE).to_arrow()
    assert table.to_pydict() == {"i0": [0, 2, 2], "i1": [1, 0, 3], "value": [1.5, -2, 3]}
    assert table.schema.field("i0").type == "int64"
    assert json.loads(table.schema.metadata[b"shape"]) == [3, 4]
    assert ds.asarray(DENSE).to_arrow(["cell", "gene"]).column_names == ["cell", "gene", "value"]
    assert ds.asarray([0, 2j]).to_arrow()["value"].to_pylist() == [{"real": 0, "imag": 2}]
    with pytest.raises(ValueError, match="one name"):
        ds.asarray(DENSE).to_arrow(["value", "gene"])


@pytest.mark.parametrize(
    "chunks", [2, -1, (2, 3), (-1, 1), (None, 3), ((1, 2), (4,)), {1: 3}, {-2: 1}, [5, 5]]
)
def test_chunks_are_spelled_as_in_dask(chunks):
    assert ds.asarray(DENSE, chunks=chunks).chunks == da.from_array(DENSE).rechunk(chunks).chunks
    again = ds.asarray(DENSE, chunks=1).rechunk(chunks)
    assert again.chunks == da.from_array(DENSE, chunks=1).rechunk(chunks).chunks
    assert_tensor(again, DENSE)


def test_automatic_chunks_follow_the_stored_bytes():
    rng = np.random.default_rng(0)
    coords = (rng.random((2, 40_000)) ** 4 * 10**9).astype(int)
    assert ds.from_coo(coords, 1.0, (10**9,) * 2).chunks == ((10**9,),) * 2
    tensor = ds.from_coo(coords, 1.0, (10**9,) * 2, chunks="100 kB")
    sizes = [part.nbytes for part in plan_node(tensor._node).parts.values()]
    assert len(sizes) > 5 and max(sizes) < 150_000


def test_the_format_is_chosen_per_block():
    dense = np.zeros((200, 200))
    dense[:100, :100], dense[100:, 100:], dense[7, 100:], dense[150, 3] = 1, np.eye(100), 1, 1
    expected = {"dense": 1, "csr": 1, "rowsparse": 1, "hypersparse": 1}
    assert ds.asarray(dense, chunks=100).formats == expected
    assert ds.matmul(ds.eye(200), dense).rechunk(100).compute().formats == expected


def test_no_property_computes():
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        lazy = ds.random((3000, 3000), 0.1) @ ds.eye(3000)
        assert (lazy.shape, lazy.ndim, lazy.dtype) == ((3000, 3000), 2, np.float64)
        assert sum(lazy.T.chunks[0]) == 3000 and "lazy" in repr(lazy) and lazy.explain().tasks
        for name in ("nnz", "nbytes", "formats"):
            with pytest.raises(AttributeError, match=r"persist\(\)"):
                getattr(lazy, name)


def test_persist_and_compute_know_their_counts(anywhere):
    product = ds.asarray(DENSE, chunks=2) @ DENSE.T
    for computed in (
        product.persist(),
        product.compute(),
        *dask.persist(product),
        *dask.compute(product),
    ):
        assert (
            computed.nnz == computed.T.nnz == 2
            and computed.nbytes > 0
            and computed.chunks == product.chunks
        )
        assert computed.explain().tasks == 0
        assert_same(computed @ DENSE, DENSE @ DENSE.T @ DENSE)


def test_work_runs_on_the_workers_and_stays_there(client):
    import distributed

    persisted = ds.random((900, 900), 0.2, seed=0, chunks=(300, -1)).T.persist()
    assert len(distributed.futures_of(persisted)) == 3 and all(client.who_has(persisted).values())
    expected = ds.random((900, 900), 0.2, seed=0).compute(scheduler="threads").to_numpy().T
    assert_same(persisted, expected)
    assert_same(persisted.compute(scheduler="sync"), expected)
    assert_same(client.compute(persisted).result(), expected)


def test_dask_treats_a_tensor_as_a_collection(anywhere):
    a = ds.asarray(DENSE, chunks=2)
    first, other, second, zero = dask.compute(a @ a.T, da.ones(2), a.T, ds.zeros(3))
    assert_same(first, DENSE @ DENSE.T)
    assert_same(other, np.ones(2))
    assert_same(second, DENSE.T)
    assert_same(zero, np.zeros(3))
    assert_same(dask.optimize((a @ a.T).T)[0] @ a, DENSE @ DENSE.T @ DENSE)
    assert dask.delayed(lambda t: t.nnz)(a @ a.T).compute() == 2
    assert (
        dask.tokenize.tokenize(a @ a.T)
        == dask.tokenize.tokenize(a @ a.T)
        != dask.tokenize.tokenize(a.T @ a)
    )


def test_compute_shares_work():
    calls = []
    source = da.ones((2, 2)).map_blocks(
        lambda block: calls.append(1) or block, meta=np.zeros((0, 0))
    )
    a = ds.asarray(source)
    square, cube = ds.compute(a @ a, a @ a @ a)
    assert (len(calls), square.to_numpy()[0, 0], cube.to_numpy()[0, 0]) == (1, 2, 4)


def test_different_computations_never_share_a_key():
    x, w = ds.asarray(np.arange(16.0).reshape(1, 1, 4, 4)), ds.asarray(np.ones((1, 1, 2, 2)))
    tensors = [
        *(ds.conv2d(x, w, padding=pads) for pads in (((1, 0), (0, 0)), ((0, 1), (0, 0)))),
        ds.conv2d(x.mT, w),
        ds.conv2d(x, w),
        x @ x,
        x @ x.mT,
        ds.matmul(x, x, dtype="i1"),
        *(ds.diags(np.append(np.ones(2000), [last, *np.ones(9)])) for last in (2, 3)),
    ]
    keys = [key for tensor in tensors for key in tensor.__dask_keys__()]
    assert len(set(keys)) == len(tensors)


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
@pytest.mark.slow
def test_local_schedulers(scheduler):
    product = ds.matmul(DENSE, DENSE.T, split="inner")
    assert_same(product.compute(scheduler=scheduler, num_workers=2), DENSE @ DENSE.T)


def test_a_tensor_pickles():
    product = ds.eye(3) @ DENSE @ DENSE.T
    for _ in ("before it is planned", "after"):
        assert_same(pickle.loads(pickle.dumps(product)), DENSE @ DENSE.T)
        assert dask.is_dask_collection(product)


def test_nothing_converts_to_dense_unasked():
    assert_same(np.asarray(ds.asarray(DENSE), "f4"), DENSE.astype("f4"))
    with pytest.raises(ds.TooLargeError, match=r"to_numpy\(\)"):
        np.asarray(ds.zeros((2**25 + 1,)))
    with pytest.raises(TypeError):
        np.partition(ds.eye(2), 1)


def test_an_error_waits_for_the_tasks_beside_it():
    started, finished = threading.Event(), []

    def fail_or_linger(values, i):
        if i[0] == 0:
            started.wait()
            raise KeyError("wrong")
        started.set()
        time.sleep(0.1)
        finished.append(True)
        return values

    with pytest.raises(KeyError, match="wrong"):
        ds.asarray([1, 2], chunks=1).map_entries(fail_or_linger, int).compute(num_workers=2)
    assert finished
