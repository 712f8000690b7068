"""The demo's check: a crop of a result, against the same crop worked out densely by NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dsparse.api.tensor import Tensor
from dsparse_blocks.core.dtypes import Array

# The error allowed, in machine epsilons of the crop's largest value.
_TOLERANCE_EPS = 32


class CheckError(ValueError):
    """A result differs from its reference, or the comparison would prove nothing."""


class Reference(NamedTuple):
    """The dense values that a result should have at some sorted indices along each axis."""

    indices: Sequence[Array]
    values: Array


def _crop(coords: Array, values: Array, indices: Sequence[Array]) -> Array:
    for axis, wanted in reversed(list(enumerate(indices))):
        kept = np.isin(coords[axis], wanted)
        coords, values = coords[:, kept], values[kept]
    dense = np.zeros([len(wanted) for wanted in indices], np.float64)
    dense[tuple(map(np.searchsorted, indices, coords))] = values
    return dense


def convolution_reference(
    coords: Array, values: Array, filters: Array, rows: Array, columns: Array
) -> Reference:
    """A run of rows and columns of one image under (K, 1, R, R) filters, with "same" padding."""
    size = filters.shape[-1]
    read = [np.arange(ids[0] - size // 2, ids[-1] + size // 2 + 1) for ids in (rows, columns)]
    windows = sliding_window_view(_crop(coords, values, read), (size, size))
    expected = np.einsum("pqrs,krs->kpq", windows, filters[:, 0])
    return Reference([np.arange(1), np.arange(len(filters)), rows, columns], expected[np.newaxis])


def square_reference(coords: Array, values: Array, rows: Array, columns: Array) -> Reference:
    """Some rows and columns of a matrix times itself."""
    inner = np.unique(coords[1, np.isin(coords[0], rows)])  # all other terms are zero
    left, right = _crop(coords, values, [rows, inner]), _crop(coords, values, [inner, columns])
    return Reference([rows, columns], left @ right)


def check(result: Tensor, reference: Reference) -> str:
    """Say how well `result` agrees with `reference`, or raise `CheckError`."""
    expected = reference.values
    crop = f"a {' x '.join(map(str, expected.shape))} crop"
    if not expected.any():
        raise CheckError(f"Check failed: {crop} holds only zeros, so it would show nothing")
    errors = np.abs(_crop(*result.to_coo(), reference.indices) - expected)
    allowed = _TOLERANCE_EPS * np.finfo(result.dtype).eps * np.abs(expected).max()
    if wrong := np.count_nonzero(~(errors <= allowed)):  # NaN is wrong too
        raise CheckError(
            f"Check failed: {wrong:,} values in {crop} differ from dense NumPy, "
            f"by up to {errors.max():.2g}"
        )
    return (
        f"{crop} with {np.count_nonzero(expected):,} non-zeros matches dense NumPy "
        f"(largest difference {errors.max():.2g})"
    )
