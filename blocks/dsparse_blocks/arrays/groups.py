"""Three ways to group the values of a reduction: by runs, by keys and along axes."""

import math
from typing import Any, Protocol

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.threads import even_spans, map_spans, row_spans, span_count, sum_spans
from dsparse_blocks.kernels.arrays.groups import extreme_by_key, sum_by_key, sum_runs


class Groups(Protocol):
    def reduce(self, ufunc: np.ufunc, values: Array, dtype: DType | None = None) -> Array:
        """A flat array with a result for each group."""

    def spread(self, results: Array) -> Array:
        """Each group's result repeated for each of its values, or broadcastable to them."""

    def sizes(self) -> Array: ...


class Runs:
    """Group g is values[indptr[g] : indptr[g + 1]]. Only sums allow empty groups."""

    def __init__(self, indptr: Array) -> None:
        self.indptr = indptr

    def reduce(self, ufunc: np.ufunc, values: Array, dtype: DType | None = None) -> Array:
        if len(self.indptr) == 2:  # NumPy adds pairwise, which rounds less over a long run
            return np.asarray(ufunc.reduce(values, dtype=dtype or values.dtype, keepdims=True))
        if ufunc is not np.add:
            return np.asarray(ufunc.reduceat(values, self.indptr[:-1], dtype=dtype or values.dtype))
        out = np.empty(len(self.indptr) - 1, dtype or values.dtype)

        def add(first: int, stop: int) -> None:
            sum_runs(self.indptr[first : stop + 1], values, out[first:stop])

        map_spans(add, row_spans(self.indptr, span_count(len(values) / 2)))
        return out

    def spread(self, results: Array) -> Array:
        return np.repeat(results, self.sizes())

    def sizes(self) -> Array:
        return np.subtract(self.indptr[1:], self.indptr[:-1], dtype=INT64)


def identity_of(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        limits: Any = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    else:
        infinity = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
        limits = (False, True) if dtype.kind == "b" else (-infinity, infinity)
    return limits[ufunc is np.minimum]


class Keys:
    """Group g is values[keys == g], for g in range(count)."""

    def __init__(self, keys: Array, count: int) -> None:
        self.keys, self.count = keys, count

    def reduce(self, ufunc: np.ufunc, values: Array, dtype: DType | None = None) -> Array:
        out = np.zeros(self.count, dtype or values.dtype)
        if ufunc is np.add:

            def add(start: int, stop: int, total: Array) -> None:
                sum_by_key(self.keys[start:stop], values[start:stop], total)

            count = min(span_count(len(values)), len(values) // (4 * self.count) + 1)
            sum_spans(add, even_spans(len(values), count), out)
            return out
        out.fill(identity_of(ufunc, out.dtype))
        if ufunc.identity is None and out.dtype.kind != "c":
            extreme_by_key(self.keys, values, ufunc is np.maximum, out)
            return out
        ufunc.at(out, self.keys, values.astype(out.dtype, copy=False))
        return out

    def spread(self, results: Array) -> Array:
        return results.take(self.keys)

    def sizes(self) -> Array:
        return self.reduce(np.add, np.ones(len(self.keys), bool), INT64)


class Axes:
    """The groups of an array of `shape` lie along `axes`."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
        self.shape, self.axes = shape, axes
        self.kept_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))

    def reduce(self, ufunc: np.ufunc, values: Array, dtype: DType | None = None) -> Array:
        return np.asarray(ufunc.reduce(values, self.axes, dtype or values.dtype)).ravel()

    def spread(self, results: Array) -> Array:
        return results.reshape(self.kept_shape)

    def sizes(self) -> Array:
        size = math.prod(self.shape[axis] for axis in self.axes)
        return np.full(math.prod(self.kept_shape), size, INT64)
