"""Three ways to group the values of a reduction: by runs, by keys and along axes."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from dsparse_blocks.core.block import box_slices, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.threads import even_spans, map_spans, row_spans, span_count, sum_spans
from dsparse_blocks.kernels.arrays.groups import (
    add_tallies,
    common_of_runs,
    extreme_by_key,
    sum_by_key,
    sum_runs,
    tally_by_key,
)


@cache
def tally_dtype(dtype: DType) -> DType:
    """A record of some values: their sum, the value that all have (else NaN), and their count."""
    wide = np.result_type(dtype, float)
    return np.dtype([("total", wide), ("common", wide), ("count", float)], align=True)


def tallies_of(total: Array, common: Array, count: Array) -> Array:
    out = np.empty(total.shape, tally_dtype(total.dtype))
    out["total"], out["common"], out["count"] = total, common, count
    return out


class Groups(Protocol):
    def reduce(self, ufunc: np.ufunc, values: Array, dtype: DType | None = None) -> Array:
        """A flat array with a result for each group."""

    def spread(self, results: Array) -> Array:
        """Each group's result repeated for each of its values, or broadcastable to them."""

    def sizes(self) -> Array: ...

    def tally(self, values: Array) -> Array:
        """A flat array with a record of `tally_dtype` for each group."""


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

    def tally(self, values: Array) -> Array:
        total = self.reduce(np.add, values, np.result_type(values, float))
        common = np.full_like(total, np.nan)
        common_of_runs(self.indptr, values, common)
        return tallies_of(total, common, self.sizes())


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

            sum_spans(add, self._spans(), out)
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

    def tally(self, values: Array) -> Array:
        def of_span(start: int, stop: int) -> Array:
            tallies = np.zeros(self.count, tally_dtype(values.dtype))
            tally_by_key(self.keys[start:stop], values[start:stop], tallies)
            return tallies

        out, *others = map_spans(of_span, self._spans())
        for tallies in others:
            add_tallies(tallies, out)
        return out

    def _spans(self) -> Sequence[tuple[int, int]]:
        """Spans of the values for threads to share. Each needs a result for every group."""
        size = len(self.keys)
        return even_spans(size, min(span_count(size), size // (4 * self.count) + 1))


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

    def tally(self, values: Array) -> Array:
        total = self.reduce(np.add, values, np.result_type(values, float))
        start = box_slices(whole_box(self.kept_shape))
        first, last = values[start], np.asarray(np.flip(values, self.axes))[start]
        is_common = np.ravel(first == last)
        if is_common.any():  # else the two ends have settled it, with no pass over the rest
            is_common = self.reduce(np.logical_and, np.asarray(values == first))
        return tallies_of(total, np.where(is_common, first.ravel(), np.nan), self.sizes())
