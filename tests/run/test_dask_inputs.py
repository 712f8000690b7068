"""Every way in for a Dask collection whose chunks are on a cluster."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from clusters import DENSE, exchanged, stripes
from distributed import Client, futures_of, wait
from reference import assert_same

import dsparse as ds

ROWS, COLUMNS = np.nonzero(DENSE)


def persisted(client, array, chunks=60):
    return client.persist(da.from_array(array, chunks=chunks) * array.dtype.type(1))


def from_coordinates(client):
    rows, columns, values = (persisted(client, x, 999) for x in (ROWS, COLUMNS, DENSE[DENSE > 0]))
    return ds.from_coo([rows, columns], values, DENSE.shape)


def from_sites(client):
    sites = persisted(client, np.arange(240)[None])
    return ds.from_sites(sites, persisted(client, DENSE), DENSE.shape)


def delayed_of(future):
    return dask.delayed(np.copy)(future)


WAYS_IN = {
    "array": lambda c: ds.asarray(persisted(c, DENSE)),
    "one chunk": lambda c: ds.asarray(persisted(c, DENSE, -1)),
    "rechunked": lambda c: ds.asarray(persisted(c, DENSE), chunks=(100, -1)),
    "lazy on persisted": lambda c: ds.asarray((persisted(c, DENSE.T) + 0).T.rechunk(100)),
    "sparse chunks": lambda c: ds.asarray(
        c.persist(da.from_array(DENSE, 60).map_blocks(sp.csr_array))
    ),
    "round trip": lambda c: ds.asarray(c.persist(stripes().to_dask("scipy"))),
    "lazy round trip": lambda c: ds.asarray(c.persist(stripes() * 1).to_dask()),
    "operand": lambda c: ds.zeros(DENSE.shape) + persisted(c, DENSE),
    "factor": lambda c: ds.eye(240) @ persisted(c, DENSE),
    "coordinates": from_coordinates,
    "future": lambda c: ds.from_delayed(c.submit(np.copy, DENSE), DENSE.shape, float),
    "scattered": lambda c: ds.from_delayed(c.scatter(DENSE, hash=False), DENSE.shape, float),
    "delayed": lambda c: ds.from_delayed(c.persist(delayed_of(DENSE)), DENSE.shape, float),
    "delayed call": lambda c: ds.from_delayed(
        delayed_of(c.submit(np.copy, DENSE)), DENSE.shape, float
    ),
    "array of a future": lambda c: ds.asarray(
        da.from_delayed(c.submit(np.copy, DENSE), DENSE.shape, float) + 0
    ),
    "future as an argument": lambda c: ds.asarray(
        da.from_array(DENSE, 60).map_blocks(np.multiply, c.submit(float, 1), dtype=float)
    ),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_persisted_input(way, default_client, tmp_path):
    tensor = WAYS_IN[way](default_client)
    assert tensor.explain().tasks and wait(tensor).done == set(futures_of(tensor)) != set()
    assert_same(tensor, DENSE)
    assert_same(exchanged(tensor).persist(), DENSE + DENSE.T)
    assert_same(default_client.compute(tensor[70:]).result(), DENSE[70:])
    assert_same(tensor.to_dask().compute(), DENSE)
    assert_same(tensor.compute(scheduler="threads"), DENSE)
    tensor.write(tmp_path / "a.npz")
    assert_same(sp.load_npz(tmp_path / "a.npz").toarray(), DENSE)


@pytest.mark.parametrize("way", WAYS_IN)
def test_an_input_brings_its_own_client(way, cluster):
    with Client(cluster, set_as_default=False) as client:
        tensor = WAYS_IN[way](client)
        assert_same(tensor, DENSE)
        assert "persisted" in repr(tensor.persist())


def test_a_persisted_index_or_site(default_client):
    assert_same(from_sites(default_client), DENSE)
    assert_same(stripes()[persisted(default_client, ROWS[:99])], DENSE[ROWS[:99]])
    mask = persisted(default_client, DENSE > 4)
    assert_same(stripes()[mask], DENSE[DENSE > 4])
    assert_same(ds.where(mask, stripes(), 0), np.where(DENSE > 4, DENSE, 0))
