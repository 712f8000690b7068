"""A second copy of a large scattered matrix, in tiles, made once a loop keeps multiplying vectors.

By rows, each entry waits for a read from anywhere in the vector. The copy lasts as long as the
matrix's buffers. Only a caller that owns the process's threads makes one, so no worker holds
memory that Dask does not know of.
"""

import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, as_operand
from dsparse_blocks.core.memory import allocate_entries, fits
from dsparse_blocks.core.rows import kernel_operands
from dsparse_blocks.core.threads import even_spans, idle_threads, map_spans, span_count
from dsparse_blocks.kernels.base.machine import CACHE_LINE
from dsparse_blocks.kernels.products.tiled import (
    PANEL_BITS,
    STRIPE_BITS,
    gather_stripe,
    scatter_panels,
    sort_into_tiles,
)

_MIN_VECTOR_BYTES = 16 << 20  # a shorter one mostly stays in the last cache
_USES_BEFORE_TILING = 4  # making the copy takes as long as a few
_MIN_TILE_ENTRIES = 64
_SAMPLED_ENTRIES = 1 << 16
_ROOM = 3  # copies that must fit in the available memory


class Tiles(NamedTuple):
    starts: Array  # (stripes, panels + 1)
    cells: Array
    values: Array

    def multiply(self, vector: Array, gathers: bool, out: Array) -> None:
        """out += A @ vector if it `gathers`, else vector @ A, where A is the stored matrix."""

        def gather(stripe: int, following: int) -> None:
            rows = out[stripe << STRIPE_BITS : following << STRIPE_BITS]
            gather_stripe(self.starts[stripe], self.cells, self.values, vector, rows)

        def scatter(low: int, high: int) -> None:
            scatter_panels(*self, vector, low, high, out)

        stripes, panels = len(self.starts), self.starts.shape[1] - 1
        if gathers:
            map_spans(gather, even_spans(stripes, stripes))
        else:
            map_spans(scatter, even_spans(panels, min(span_count(len(self.cells)), panels)))


@dataclass
class _History:
    pattern: tuple[Array | None, Array | None]  # other blocks may share the values alone
    uses: int = 0
    tiles: Tiles | None = None


_histories: dict[int, _History] = {}  # by the id of a matrix's values


def tiles_for_use(matrix: Block) -> Tiles | None:
    """Counts a product of this csr matrix with a vector, and gives its tiles if it has any."""
    if matrix.columns * matrix.dtype.itemsize < _MIN_VECTOR_BYTES or idle_threads() == 1:
        return None
    if (history := _histories.get(key := id(matrix.values))) is None:
        history = _histories[key] = _History((matrix.indptr, matrix.indices))
        weakref.finalize(matrix.values, _histories.pop, key, None)
    if history.pattern[0] is not matrix.indptr or history.pattern[1] is not matrix.indices:
        return None
    history.uses += 1
    if history.uses == _USES_BEFORE_TILING + 1 and _tiling_pays(matrix):
        history.tiles = _tiled(matrix)
    return history.tiles


def _tile_counts(matrix: Block) -> tuple[int, int]:
    return -(-matrix.rows >> STRIPE_BITS), -(-matrix.columns >> PANEL_BITS)


def _tiling_pays(matrix: Block) -> bool:
    """Not if neighbouring rows read the same lines of the vector, as in a mesh."""
    (stripes, panels), middle = _tile_counts(matrix), matrix.entries // 2
    if matrix.entries < _MIN_TILE_ENTRIES * stripes * panels or not fits(_ROOM * matrix.nbytes):
        return False
    sample = matrix.compressed[1][middle : middle + _SAMPLED_ENTRIES]
    return 2 * len(np.unique(sample // (CACHE_LINE // matrix.dtype.itemsize))) > len(sample)


def _tiled(matrix: Block) -> Tiles:
    (indptr, indices, values), (stripes, panels) = kernel_operands(matrix), _tile_counts(matrix)
    cells, moved = allocate_entries(len(values), np.dtype(np.uint32), matrix.dtype, "Tiles")
    tiles = Tiles(np.zeros((stripes, panels + 1), INT64), cells, as_operand(moved))

    def sort(stripe: int, following: int) -> None:
        rows = indptr[stripe << STRIPE_BITS : (following << STRIPE_BITS) + 1]
        sort_into_tiles(rows, indices, values, tiles.starts[stripe], cells, tiles.values)

    map_spans(sort, even_spans(stripes, stripes))
    return tiles
