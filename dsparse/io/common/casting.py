"""Cast a file's values to the requested dtype. Rounding is allowed; other changes are errors."""

import numpy as np

from dsparse.common.blame import blaming
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.export import drop_fill_entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.memory import require


def summing_dtype(file_dtype: DType, wanted: DType) -> DType:
    """The dtype to add duplicates in, so that a wider `wanted` makes room for their sums."""
    both = np.result_type(file_dtype, wanted)
    return file_dtype if both.kind == "f" and "f" not in (file_dtype.kind, wanted.kind) else both


def _fits(values: Array, dtype: DType) -> Array:
    if values.dtype.kind == "c":
        component = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        imaginary = _fits(values.imag, component) if dtype.kind == "c" else values.imag == 0
        return np.asarray(_fits(values.real, component) & imaginary)
    if dtype.kind in "fc":
        return np.asarray(np.isfinite(values.astype(dtype)) | ~np.isfinite(values))
    limits = np.iinfo(dtype)
    # max + 1 is a power of two, so it is exact as a float even where max is not.
    fits = (values >= limits.min) & (values < limits.max + 1)
    if values.dtype.kind == "f":
        fits &= np.isfinite(values) & (values == np.rint(values))
    return np.asarray(fits)


def checked_cast(values: Array, dtype: DType) -> Array:
    """Like `astype`, but refuses values that would wrap, be truncated or become infinite."""
    if values.dtype != dtype:
        require(values.size * dtype.itemsize, f"A block as {dtype}")
    if dtype.kind == "b" or np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        fits = _fits(values, dtype)
    if not fits.all():
        raise ValueError(
            f"the value {values.flat[int(fits.argmin())]} does not fit dtype={dtype}; choose a "
            "dtype that holds it, or call astype() afterwards to cast as NumPy does"
        )
    return (values if dtype.kind == "c" else values.real).astype(dtype)


def checked_cast_block(block: Block, dtype: DType, path: str) -> Block:
    if block.dtype == dtype:
        return block
    with blaming(path):
        values = checked_cast(block.values, dtype)
        fill = None if block.fill is None else checked_cast(block.fill, dtype)
    block = block.replace(values=values, fill=fill, entries=None)
    return reformat(drop_fill_entries(block) if block.is_compressed else block)
