"""The calls of Dask and of its clients that take a collection."""

import asyncio
import gc
import sys
from concurrent.futures import CancelledError
from contextlib import suppress

import cloudpickle
import dask
import dask.array as da
import dask.graph_manipulation
import distributed
import numpy as np
import pytest
from clusters import DENSE, exchanged, has_barrier, stripes, wait_until
from distributed import Client, futures_of, wait
from reference import assert_same

import dsparse as ds

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

EXPRESSIONS = {
    "itself": (lambda a: a, DENSE),
    "transpose": (lambda a: a.T, DENSE.T),
    "slice": (lambda a: a[30:50], DENSE[30:50]),
    "vector": (lambda a: a.sum(axis=1), DENSE.sum(axis=1)),
    "chain": (lambda a: a @ a.T @ a[:, :3], DENSE @ DENSE.T @ DENSE[:, :3]),
    "exchange": (exchanged, DENSE + DENSE.T),
}
every_expression = pytest.mark.parametrize(
    ("make", "expected"), EXPRESSIONS.values(), ids=EXPRESSIONS
)


def held_back(event):
    """The stripes, by tasks that wait for the event of this name."""

    def after_event(values, *coords):
        assert distributed.Event(event).wait(30)
        return values

    return stripes().map_entries(after_event, float)


@every_expression
@pytest.mark.parametrize("way", ["method", "client", "dask"])
def test_calls_on_a_persisted_tensor(way, make, expected, default_client):
    client, lazy = default_client, make(stripes() * 1)
    persist = {
        "method": ds.Tensor.persist,
        "client": client.persist,
        "dask": lambda tensor: dask.persist(tensor)[0],
    }
    tensor = persist[way](lazy)
    done, pending = wait(tensor)
    assert done == set(futures_of(tensor)) != set() == pending
    client.rebalance(tensor)
    client.retry(tensor)
    client.replicate(tensor)
    assert {len(workers) for workers in client.who_has(tensor).values()} == {2}
    assert tensor.nnz == np.count_nonzero(expected)
    assert_same(client.compute(tensor).result(), expected)
    assert_same(client.persist(tensor), expected)
    assert_same(client.normalize_collection(lazy), expected)
    client.cancel(tensor)
    wait_until(lambda: not any(client.has_what().values()))
    with pytest.raises(CancelledError):
        tensor.compute()


@every_expression
def test_calls_on_an_expression_reach_its_persisted_input(make, expected, default_client):
    client, source = default_client, (stripes() * 1).persist()
    assert wait(make(source)).done == set(futures_of(source))
    client.replicate(make(source))
    client.rebalance(make(source))
    client.retry(make(source))
    tensor, array = client.gather(client.compute([make(source), da.ones(3)]))
    assert_same(tensor, expected)
    assert_same(array, np.ones(3))
    assert_same(dask.optimize(make(source))[0], expected)
    assert_same(dask.graph_manipulation.wait_on(make(source)), expected)
    client.cancel(make(source))
    assert all(future.cancelled() for future in futures_of(source))


def test_calls_on_a_tensor_with_nothing_persisted(default_client):
    assert has_barrier(exchanged(stripes()))
    for tensor in (stripes(), exchanged(stripes()), ds.zeros((3, 3)).persist()):
        assert wait(tensor) == (set(), set())
        default_client.cancel(tensor)
        default_client.retry(tensor)
        default_client.replicate(tensor)
        assert_same(default_client.compute(tensor).result(), tensor.to_numpy())


@every_expression
def test_no_call_waits_for_an_unfinished_tensor(make, expected, default_client, request):
    source = default_client.persist(held_back(request.node.name))
    with pytest.raises(TimeoutError):
        wait(source, timeout=0.05)
    persisted = default_client.persist(make(source))
    computed = default_client.compute(make(source))
    assert "Tensor" in repr(persisted) and not computed.done()
    distributed.Event(request.node.name).set()
    assert_same(computed.result(), expected)
    assert_same(persisted, expected)


@pytest.mark.parametrize("name", ["itself", "exchange"])
def test_retry_runs_what_failed(name, default_client, tmp_path):
    make, expected = EXPRESSIONS[name]

    def needs_file(values, *coords):
        return values * len((tmp_path / "one").read_text())

    tensor = default_client.persist(make(stripes().map_entries(needs_file, float)))
    assert "error" in {future.status for future in wait(tensor).done}
    with pytest.raises(FileNotFoundError):
        tensor.compute()
    (tmp_path / "one").write_text("1")
    # Dask retries a failed inner task, and then fails to find a future for it, as for its arrays.
    with suppress(KeyError):
        default_client.retry(tensor)
    wait_until(lambda: {future.status for future in futures_of(tensor)} == {"finished"})
    assert_same(tensor, expected)


@every_expression
def test_a_published_tensor_outlives_its_client(make, expected, cluster):
    with Client(cluster) as publisher:
        source = (stripes() * 1).persist()
        publisher.publish_dataset(lazy=make(source), persisted=make(source).persist())
        publisher.publish_dataset(local=make(stripes()))
    del source
    gc.collect()
    with Client(cluster, set_as_default=False) as reader, Client(cluster) as other:
        try:
            for name in ("lazy", "persisted", "local"):
                tensor = reader.get_dataset(name)
                assert all(future.client is reader for future in futures_of(tensor))
                assert_same(reader.compute(tensor).result(), expected)
                assert_same(other.get_dataset(name), expected)
                assert_same(tensor, expected)
        finally:
            for name in reader.list_datasets():
                reader.unpublish_dataset(name)


@every_expression
@pytest.mark.filterwarnings("error")
def test_an_asynchronous_client(make, expected, cluster):
    async def use():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            results = [await client.compute(make(stripes()))]
            source = client.persist(stripes() * 1)
            results.append(await client.compute(make(source)))
            assert "2 workers" in (ds.random((10**6, 10**6), 1e-4, seed=0) * 2).explain().runs_on
            assert (await source).nnz == np.count_nonzero(DENSE)
            tensor = client.persist(make(source))
            assert "Tensor" in repr(tensor) + repr(make(source))
            await wait(tensor)
            await client.rebalance(tensor)
            await client.replicate(tensor)
            await client.retry(tensor)
            await client.publish_dataset(tensor=tensor)
            results.append(await client.compute(await client.get_dataset("tensor")))
            await client.unpublish_dataset("tensor")
            results.append(await asyncio.to_thread(tensor.compute))
            await client.cancel(tensor)
            assert all(future.cancelled() for future in futures_of(tensor))
        return results

    for result in asyncio.run(use()):
        assert_same(result, expected)


@pytest.mark.filterwarnings("error")
def test_a_call_that_would_block_an_event_loop_says_what_to_await(cluster, tmp_path):
    async def use():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            tensor = client.persist(stripes() * 1)
            for call in (
                tensor.compute,
                stripes().persist,
                lambda: tensor.nnz,
                lambda: tensor.write(tmp_path / "a.npz"),
            ):
                with pytest.raises(RuntimeError, match=r"await client\.compute"):
                    call()
            assert_same(exchanged(stripes()), DENSE + DENSE.T)  # small work stays here
            assert_same((stripes() * 2).compute(scheduler="threads"), DENSE * 2)

    asyncio.run(use())
    assert not list(tmp_path.iterdir())


def test_an_asynchronous_client_takes_coordinates_that_would_be_sampled(cluster):
    rows, columns = np.random.default_rng(0).integers(0, 300, (2, 100_000))
    expected = np.zeros((300, 300))
    np.add.at(expected, (rows, columns), 1)

    async def use():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            coords = client.persist([da.from_array(x, chunks=10_000) for x in (rows, columns)])
            with dask.config.set({"dsparse.task-memory": "1 MB"}):
                return await client.compute(ds.from_coo(coords, 1.0, expected.shape))

    assert_same(asyncio.run(use()), expected)
