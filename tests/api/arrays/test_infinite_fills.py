"""A matrix whose other cells are infinite equals its dense array, and costs only its entries."""

import pickle

import dask.array as da
import numpy as np
import pytest
from reference import assert_same, assert_tensor, peak_of

import dsparse as ds
from dsparse.run import room
from dsparse_blocks.core import memory

INF, HUGE = np.inf, 10**7
_rng = np.random.default_rng(0)
CELLS = _rng.choice(400, 40, replace=False)
COORDS, VALUES = np.array(np.divmod(CELLS, 20)), _rng.integers(0, 4, 40) * 1.0
ORDER = _rng.permutation(20)

# Each works on a tensor and on NumPy's array, and gives the same in the first 20 indices of each
# axis for any size from 40 up.
OPERATIONS = {
    "transpose": lambda a: a.T,
    "slice": lambda a: a[3:, ::2],
    "reversed twice": lambda a: (a[::-1] + 1)[::-1],
    "row": lambda a: a[COORDS[0, 0]],
    "rows": lambda a: a[ORDER],
    "columns": lambda a: a[:, ORDER],
    "cells": lambda a: a[ORDER, ORDER[::-1]],
    "concatenate": lambda a: np.concatenate([a[:7], a.T]),
    "pad": lambda a: np.pad(a, (2, 3), constant_values=INF),
    "stack": lambda a: np.stack([a, a.T], axis=-1),
    "reshape": lambda a: a.T.reshape(a.shape[0], -1, 4),
    "flatten": lambda a: a.reshape(-1),
    "astype": lambda a: a.astype("f4"),
    "minimum": lambda a: np.minimum(a, a.T),
    "add": lambda a: a + 1,
    "chain": lambda a: np.exp2(-np.minimum(a + 1, 2 * a.T)),
    "where": lambda a: np.where(a < 2, a, INF),
    "back to zeros": lambda a: np.where(np.isfinite(a), a, 0),
    "not equal": lambda a: a != INF,
    "compare": lambda a: a <= a.T,
    "two vectors": lambda a: a + a.min(axis=1, keepdims=True) + a.min(axis=0),
    "relax": lambda a: np.minimum(a, a[:, 5:6] + a[5]),
    "diagonal": lambda a: np.diagonal(a, 1),
    **{
        f"{name} {axis}": lambda a, name=name, axis=axis: getattr(a, name)(axis, keepdims=True)
        for name in ("min", "max", "sum", "argmin")
        for axis in (0, 1)
    },
}


def matrix(side, layout):
    values = da.from_array(VALUES, 15) if layout == "lazy" else VALUES
    chunks = -1 if layout == "one block" else ((8, side // 2 - 8, side // 2), (11, side - 11))
    return ds.from_coo(COORDS, values, (side, side), fill_value=INF, chunks=chunks)


def dense(side):
    array = np.full((side, side), INF)
    array[*COORDS] = VALUES
    return array


def corner(array):
    return array[tuple(slice(min(size, 10)) for size in array.shape)]


def assert_small(tensor, expected):
    """The plan and the result have about the size of the entries, and the corner is right."""
    plan = tensor.explain()
    assert plan.tasks < 200 and not any(step.stores_fill for step in plan.steps)
    assert "chunks=unknown" not in repr(tensor)
    result = tensor.persist()
    assert result.nbytes < 10_000
    assert_same(corner(result), corner(expected))


layouts = pytest.mark.parametrize("layout", ["one block", "chunks", "lazy"])


@layouts
@pytest.mark.parametrize("name", OPERATIONS)
def test_operations(name, layout):
    operation, expected = OPERATIONS[name], OPERATIONS[name](dense(40))
    assert_same(operation(matrix(40, layout)), expected)
    assert_tensor(operation(matrix(40, layout)), expected)
    assert_small(operation(matrix(HUGE, layout)), expected)
    _, peak = peak_of(lambda: operation(matrix(HUGE, layout)).compute())
    assert peak < HUGE / 4  # far less than a byte for each row


def test_operations_on_a_cluster(client):
    persisted = matrix(HUGE, "lazy").persist()
    for operation in OPERATIONS.values():
        assert_small(operation(persisted), operation(dense(40)))


def copies(a, path):
    a.write(path)
    stripes = a.rechunk((a.shape[0] // 20, -1)).persist()
    moved = [stripes.rechunk((-1, a.shape[0] // 20)), a.rechunk(-1), a.rechunk(10**4)]
    return [a, a.persist(), pickle.loads(pickle.dumps(a)), ds.read(path), *moved]


@layouts
def test_copies_keep_the_fill(tmp_path, anywhere, layout):
    ascending = np.argsort(CELLS)
    for copy in copies(matrix(HUGE, layout), tmp_path / "a.dsparse"):
        assert copy.persist().nbytes < 10_000
        coords, values = copy.to_coo(fill_value=INF)
        assert_same(coords, COORDS[:, ascending])
        assert_same(values, VALUES[ascending])


@layouts
def test_potentials_are_added_at_the_entries(tmp_path, anywhere, layout):
    side = 10**5
    potentials = np.arange(side) % 7 - 3.0
    expected = 2 * dense(20).T + potentials[:20, None] - potentials[:20]
    for copy in copies(matrix(side, layout), tmp_path / "a.dsparse"):
        assert_small((2 * copy).T + potentials[:, None] - potentials, expected)


def test_a_formula_that_makes_the_fill_finite_is_still_planned_as_dense():
    vector = np.arange(1.0, 10**5 + 1)
    steps = (ds.exp(-matrix(10**5, "chunks")) + vector[:, None] - vector).explain().steps
    assert steps[-1].stores_fill


@pytest.mark.parametrize("chunks", [-1, 4 * 10**4, (5000, -1)])
def test_a_permutation_of_all_nodes(chunks):
    side, rng = 10**5, np.random.default_rng(1)
    coords, order = rng.integers(0, side, (2, 300)), rng.permutation(side)
    a = ds.from_coo(coords, 0.0, (side, side), fill_value=INF, chunks=chunks)
    permuted = a[order][:, order].persist()
    assert permuted.nbytes < 20_000
    moved, values = permuted.to_coo(fill_value=INF)
    assert_same(moved, np.unique(np.argsort(order)[coords], axis=1))
    assert not values.any()


def test_two_backgrounds_are_refused_when_huge():
    assert_tensor(ds.triu(matrix(40, "chunks")), np.triu(dense(40)))
    with pytest.raises(ds.TooLargeError, match="fill_value="):
        ds.triu(matrix(HUGE, "chunks")).compute()


@pytest.mark.parametrize("call", [ds.triu, ds.tril, lambda a: a.map_entries(lambda v, *_: -v)])
def test_a_stored_fill_is_counted_before_its_blocks_pile_up(call, monkeypatch):
    """Each block of 2 MB fits, and only their sum does not."""
    for module in (memory, room):
        monkeypatch.setattr(module, "available_bytes", lambda: 30 * 10**6)
    stack = (ds.random((40, 500, 500), 1e-3, seed=0, chunks=(1, -1, -1)) + 1).persist()
    with pytest.raises(ds.TooLargeError, match=r"A result of shape \(40, 500, 500\)"):
        call(stack).compute()


@layouts
@pytest.mark.parametrize("axis", [0, 1])
def test_a_minimum_with_a_vector_of_minima_stores_only_that_vector(layout, axis):
    side, expected = 10**5, np.minimum(dense(40), dense(40).min(axis, keepdims=True))
    a = matrix(side, layout)
    least = ds.minimum(a, a.min(axis, keepdims=True)).compute()
    assert least.nbytes < 4 * side * 8
    assert_same(least[:40, :40], expected)
