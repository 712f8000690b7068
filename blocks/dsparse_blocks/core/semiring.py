"""A semiring in one dtype, and blocks whose unstored cells hold its zero."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.cells import Cells, fill_array
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.fills import checked_refill, materialize_fill
from dsparse_blocks.core.memory import aligned, allocate
from dsparse_blocks.core.rows import compress
from dsparse_blocks.kernels.base.semirings import NAMES as NAMES
from dsparse_blocks.kernels.base.semirings import Ring, ring_for


class Semiring(NamedTuple):
    name: str
    ring: Ring  # as kernels take it; empty for plus_times
    zero: Any  # a NumPy scalar, or None if it is the number 0

    @property
    def remedy(self) -> str:
        return (
            f"The zero of {self.name} is {self.zero or 0}, and an operand's other cells hold "
            f"something else. If they stand for no entry, make it with fill_value={self.zero or 0}."
        )

    def fill(self, ndim: int) -> Array | None:
        return None if self.zero is None else np.full((1,) * ndim, self.zero)

    def empty(self, shape: Shape, dtype: DType) -> Block:
        return Block.empty(shape, dtype, self.fill(len(shape)))

    def zeros(self, shape: int | Shape, dtype: DType, what: str) -> Array:
        array = allocate(shape, dtype, what, zeros=self.zero is None)
        if self.zero is not None:
            array[...] = self.zero
        return array

    def aligned_zeros(self, length: int, dtype: DType, what: str) -> Array:
        array = aligned(length, dtype, what, zeros=self.zero is None)
        if self.zero is not None:
            array[...] = self.zero
        return array

    def is_fill_of(self, block: Block) -> bool:
        """Whether the unstored cells hold the zero, as it is in the block's own dtype."""
        if self.zero is None and block.fill is None:
            return True
        zero = (
            self.fill(0) if self._keeps_numbers(block.dtype) else _zero_of(self.name, block.dtype)
        )
        return not differs(fill_array(block), zero).any()

    def with_fill(self, stored: Block) -> Block:
        """The block, which has no fill, with the zero in its unstored cells."""
        if self.zero is None:
            return stored
        return stored.replace(fill=self.fill(stored.ndim), entries=stored.known_entries)

    def without_fill(self, block: Block) -> Block:
        """The inverse of `with_fill`, for steps that only move stored values."""
        if self.zero is None:
            return block
        block = compress(block) if block.format == "rowsparse" else block
        return block.replace(fill=None, entries=block.known_entries)

    def operand(self, block: Block, dtype: DType) -> Block:
        """The same values in `dtype`, with the zero as their fill."""
        block, fill = self._cast(block, dtype), self.fill(block.ndim)
        if not self.ring:
            return materialize_fill(block)
        if self.is_fill_of(block):
            return block.replace(fill=fill, entries=block.known_entries)
        return checked_refill(
            block, fill, f"Storing every cell of a {block.shape} block", self.remedy
        )

    def _keeps_numbers(self, dtype: DType) -> bool:
        """Whether values of `dtype` are cast as plain numbers, since none stands for infinity."""
        return dtype.kind == "b" or self.name.endswith("times") or not _zero_of(self.name, dtype)

    def _cast(self, block: Block, dtype: DType) -> Block:
        """A cell with no entry stays one, though its number may change with the dtype."""
        if block.dtype == dtype or self._keeps_numbers(block.dtype):
            return cast(block, dtype)
        zero = _zero_of(self.name, block.dtype)

        @np.errstate(all="ignore")
        def converted(values: Array) -> Array:
            result = np.where(values == zero, _zero_of(self.name, dtype), values.astype(dtype))
            for infinity, extreme in zip((-np.inf, np.inf), _extremes(dtype), strict=True):
                if block.dtype.kind == "f" != dtype.kind:
                    result[values == infinity] = extreme
            return result

        return Cells(block).filled(converted(block.values), converted(fill_array(block)))

    def add(self, left: Array, right: Array) -> Array:
        """For any semiring but plus_times."""
        total = (np.minimum if self.name.startswith("min") else np.maximum)(left, right)
        if self.name == "max_times":  # zero stands for no term, so even a negative one beats it
            return np.where(left == 0, right, np.where(right == 0, left, total))
        return np.asarray(total)


PLUS_TIMES = Semiring("plus_times", (), None)


def _extremes(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@cache
def _zero_of(name: str, dtype: DType) -> Any:
    return dtype.type(0 if name.endswith("times") else _extremes(dtype)[name.startswith("min")])


@cache
def semiring_of(name: str, dtype: DType) -> Semiring:
    """For a real `dtype`, unless the name is plus_times."""
    if name == PLUS_TIMES.name:
        return PLUS_TIMES
    # Booleans saturate at once, so their sum is their maximum.
    ring = ring_for(
        "min_max" if (name, dtype.kind) == ("min_plus", "b") else name, dtype.kind == "i"
    )
    return Semiring(name, ring, _zero_of(name, dtype) or None)
