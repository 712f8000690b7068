"""Random tensors with every kind of fill, each with its dense array."""

import numpy as np
from reference import any_tensor, random_chunks, random_dense

import dsparse as ds

SHAPES = [(1,), (23,), (9, 14), (40, 3), (1, 12), (4, 5, 6), (3, 1, 11)]


def any_filled(rng, shape=None, dtype=float, non_finite=None):
    """The fill is zero, a number, NaN, infinity, or a vector along one axis."""
    shape = SHAPES[rng.integers(len(SHAPES))] if shape is None else shape
    non_finite = rng.random() < 0.4 if non_finite is None else non_finite
    entries = random_dense(rng, shape, dtype, rng.choice([0, 0.05, 0.2, 0.3, 1]), non_finite)
    kind, axis = rng.choice(["zero", "number", "vector"]), rng.integers(max(len(shape), 1))
    sizes = [size if x == axis and kind == "vector" else 1 for x, size in enumerate(shape)]
    fill = random_dense(rng, sizes, dtype, float(kind != "zero"), non_finite)
    if non_finite and kind == "number" and fill.dtype.kind in "fc":
        fill[...] = rng.choice([np.nan, np.inf, 2])
    source = any_tensor(rng, entries)
    if not fill.any():
        return source, entries
    tensor = ds.where(source != 0, source, fill)
    if rng.random() < 0.5:
        tensor = tensor.compute() if shape else tensor.persist()
        tensor = tensor.rechunk(random_chunks(rng, shape)) if rng.random() < 0.5 else tensor
    return tensor, np.where(entries != 0, entries, fill)


def any_axes(rng, ndim):
    """None, one axis, or several."""
    several = tuple(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist())
    return [None, int(rng.integers(-ndim, ndim)), several][rng.integers(3)]


def assert_close(tensor, expected):
    expected = np.asarray(expected)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    tolerance = 1e-5 if expected.dtype in ("f4", "c8") else 1e-12
    np.testing.assert_allclose(tensor.to_numpy(), expected, tolerance, tolerance)
