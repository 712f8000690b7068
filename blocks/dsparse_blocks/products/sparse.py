"""Compressed rows times compressed rows: joining, counting and allocating around the kernel."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from dsparse_blocks.core.appending import Workspaces, append_pieces
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, DType, as_operand, index_dtype
from dsparse_blocks.core.ids import compact, match, sieve_pays, table_pays
from dsparse_blocks.core.memory import (
    allocate_entries,
    available_bytes,
    fits_on_every_core,
    require,
    shrink,
)
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import (
    drop_empty_rows,
    kernel_operands,
    store_rows,
    stored_matrix,
    take_rows,
)
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.core.threads import map_spans, piece_count, row_spans, span_count, work_spans
from dsparse_blocks.kernels.base.machine import CACHED_BYTES
from dsparse_blocks.kernels.base.marks import MARK_FANOUT
from dsparse_blocks.kernels.base.ranking import RANK_LANES
from dsparse_blocks.kernels.products.listed import BATCH, GROUP
from dsparse_blocks.kernels.products.sparse import (
    count_cells,
    count_products,
    count_widest,
    multiply_compressed,
)
from dsparse_blocks.products.bundled import Workspace, by_bundles
from dsparse_blocks.products.diagonal import by_diagonals

# Ranking n products takes n * n / RANK_LANES steps, which beats an accumulator for short rows,
# and for longer ones that are scattered over an accumulator too large for the second-level cache.
# Where products collide in a few cells there is little to drain, so only the shortest are ranked.
_SHORT_ROW, _SHORT_ROW_IF_WIDE = 128, 256
_SHORT_ROW_IF_COLLIDING, _SHORT_ROW_IF_FEW = 8, 32  # the latter, if few products need no clearing

# Draining the accumulator may scan all marks, at the cost of one product per this many columns.
_DRAINED_COLUMNS = 1 << 16

# Clearing an accumulator just for short rows pays from this many products per column.
_CLEARED_FROM = 3

# With fewer entries per row than this, listing the occupied rows costs less than visiting all.
_MOSTLY_EMPTY = 0.5

# A result stored by rows is more useful, so it is preferred unless it costs this many times more.
_ROW_PREFERENCE = 4

_COUNTED_AT_ONCE = 2048  # entries, whose totals stay in the first cache

_REMEDY = "Multiply fewer rows at a time, or give the job a cluster with more memory."


def goes_by_columns(
    a_by_columns: bool, a_entries: float, b_by_columns: bool, b_entries: float
) -> bool:
    """Whether to take A @ B as (B.T @ A.T).T, because fewer entries then need reordering."""
    for_rows = a_by_columns * a_entries + b_by_columns * b_entries
    return _ROW_PREFERENCE * (a_entries + b_entries - for_rows) < for_rows


def join(a: Block, row_ids: Array) -> Block:
    """Renumber the columns of compressed rows by position in `row_ids`, dropping the others."""
    indptr, indices, values = a.compressed
    kept, positions = match(row_ids, indices)
    if kept is not None:
        indptr, values = np.searchsorted(kept, indptr), values[kept]
    return a.replace(shape=(a.rows, len(row_ids)), values=values, indptr=indptr, indices=positions)


def through_rows(a: Block, b: Block) -> tuple[Block, Block]:
    """Equivalent compressed operands in which `b` stores a row for each column of `a`."""
    if b.row_ids is None or (
        table_pays(b.rows, a.entries) and not sieve_pays(b.stored_rows, a.entries)
    ):
        return a, b if b.row_ids is None else store_rows(b)
    return join(a, b.row_ids), stored_matrix(b)


def compact_columns(matrix: Block) -> tuple[Block, Array]:
    """Compressed rows without their empty columns, and the ids of the columns that remain."""
    ids, positions = compact(matrix.compressed[1], matrix.columns)
    return matrix.replace(shape=(matrix.rows, len(ids)), indices=positions), ids


def sparse_times_sparse(a: Block, b: Block, semiring: Semiring = PLUS_TIMES) -> Block:
    """a @ b for compressed matrices, each stored by rows or by columns. The result has no fill."""
    if goes_by_columns(a.order == (1, 0), a.entries, b.order == (1, 0), b.entries):
        return _by_rows(b.transpose((1, 0)), a.transpose((1, 0)), semiring).transpose((1, 0))
    return _by_rows(a, b, semiring)


def _by_rows(a: Block, b: Block, semiring: Semiring) -> Block:
    shape = (a.shape[0], b.shape[1])
    a, b = reorder(a, (0, 1), keep_compressed=True), reorder(b, (0, 1), keep_compressed=True)
    if a.entries < _MOSTLY_EMPTY * a.stored_rows:
        a = drop_empty_rows(a)
    a, b = through_rows(a, b)
    offsets, max_cells, longest = products_before_rows(a, b)
    if not max_cells:
        return Block.empty(shape, a.dtype)

    index = index_dtype(b.columns)
    entry_bytes = index.itemsize + a.dtype.itemsize
    # Pages that the kernel never writes cost nothing, so a loose upper bound saves a counting pass.
    must_count = not fits_on_every_core(2 * max_cells * entry_bytes)
    what = f"A block of shape {shape} of a product"
    column_ids = None
    if must_count:
        require(count_widest(*a.compressed[:2], b.compressed[0]) * entry_bytes, what, _REMEDY)
    has_table = table_pays(b.columns * a.dtype.itemsize // 2, min(max_cells, b.entries))
    if not has_table and (longest > _SHORT_ROW_IF_WIDE or must_count):
        a, used = compact_columns(a)
        b, column_ids = compact_columns(take_rows(b, used))
        has_table = True
    if must_count:
        limit, seen = available_bytes() // entry_bytes, np.zeros(b.columns, INT64)
        max_cells = count_cells(*a.compressed[:2], *b.compressed[:2], limit, seen)
        require(max_cells * entry_bytes, what, _REMEDY)
        if max_cells > limit:  # memory was freed after the count stopped early
            max_cells = count_cells(*a.compressed[:2], *b.compressed[:2], 2**62, seen * 0)

    indptr, room = np.empty(a.stored_rows + 1, index_dtype(max_cells)), max_cells + GROUP
    if must_count:
        indices, values = allocate_entries(room, index_dtype(b.columns), a.dtype, what)
    else:
        indices, values = np.empty(room, index_dtype(b.columns)), np.empty(room, a.dtype)
    short = _short_rows(b, offsets[-1]) if has_table else (_SHORT_ROW_IF_WIDE,) * 2
    _multiply(a, b, offsets, short, longest, semiring, indptr, indices, values)
    indices, values = shrink(indices, indptr[-1]), shrink(values, indptr[-1])
    if column_ids is not None:
        indices = column_ids.astype(index)[indices]
    return Block(shape, (0, 1), values, indptr, indices, a.row_ids)


def entries_in_rows(indptr: Array, rows: Array) -> int:
    """The total length of these compressed rows, which may repeat."""
    ends, work = np.array((0, len(rows)), indptr.dtype), np.empty(_COUNTED_AT_ONCE, INT64)
    return count_products(ends, rows, indptr, 0, work, np.empty(1, INT64))[1]


def products_before_rows(a: Block, b: Block) -> tuple[Array, int, int]:
    """Before each row of a @ b and after the last; then as `count_products` returns."""
    (indptr, indices, _), offsets = a.compressed, np.empty(a.stored_rows + 1, INT64)
    b_indptr, offsets[0] = b.compressed[0], 0

    def count(first: int, stop: int) -> tuple[int, int]:
        work, out = np.empty(_COUNTED_AT_ONCE, INT64), offsets[first + 1 : stop + 1]
        return count_products(indptr[first : stop + 1], indices, b_indptr, b.columns, work, out)

    spans = row_spans(indptr, span_count(len(indices) + a.stored_rows))
    cells, longest = zip(*map_spans(count, spans), strict=True)
    for first, stop in spans[1:]:
        offsets[first + 1 : stop + 1] += offsets[first]
    return offsets, sum(cells), max(longest)


def _multiply(
    a: Block,
    b: Block,
    offsets: Array,
    short: tuple[int, int],
    longest: int,
    semiring: Semiring,
    indptr: Array,
    indices: Array,
    values: Array,
) -> None:
    """Fills the last three with a @ b, in pieces of rows if there are idle threads."""
    a_indptr, sides = a.compressed[0], (*kernel_operands(a)[1:], *kernel_operands(b))
    outs, products = (indices, as_operand(values)), int(offsets[-1])
    shortcut = None
    if not semiring.ring:
        shortcut = by_diagonals(a, b, products, longest)
        shortcut = shortcut or by_bundles(a, b, offsets, (indptr, *outs))
    kinds, accumulates = (b.compressed[1].dtype, b.dtype, semiring), longest > min(short)
    workspaces = _workspaces(b.columns, *kinds) if accumulates else _ranking_workspaces(*kinds)
    spans = work_spans(offsets, piece_count((1 if shortcut else 4) * products + 10 * a.entries))

    def make(piece: int, arrays: Sequence[Array]) -> int:
        first, stop = spans[piece]
        rows = slice(first, stop + 1)
        ends = np.empty(stop - first + 1, indptr.dtype) if piece else indptr[rows]
        if not (shortcut and shortcut(first, ends, arrays)):
            work = workspaces.take()
            rest: tuple[Any, ...] = (*short, *work, ends, arrays[0], arrays[1], semiring.ring)
            multiply_compressed(a_indptr[rows], *sides, offsets[rows], *rest)
            workspaces.give_back(work)
        if piece:
            indptr[first + 1 : stop + 1] = ends[1:]
        return int(ends[-1])

    room = min(max([offsets[stop] - offsets[first] for first, stop in spans]), len(indices))
    starts = append_pieces(make, len(spans), int(room) + GROUP, outs)
    for (first, stop), start in zip(spans[1:], starts[1:], strict=False):
        indptr[first + 1 : stop + 1] += start


def _short_rows(b: Block, products: int) -> tuple[int, int]:
    """The max products in a row that is ranked: if products collide, and if they do not."""
    floor = _SHORT_ROW_IF_COLLIDING if products >= _CLEARED_FROM * b.columns else _SHORT_ROW_IF_FEW
    if_colliding = min(max(b.columns // _DRAINED_COLUMNS, floor), _SHORT_ROW_IF_WIDE)
    is_cached = b.columns * b.dtype.itemsize <= 2 * CACHED_BYTES  # little else uses the cache
    return if_colliding, _SHORT_ROW if is_cached else _SHORT_ROW_IF_WIDE


def _workspaces(
    columns: int, index: DType, dtype: DType, semiring: Semiring
) -> Workspaces[Workspace]:
    def make() -> Workspace:
        groups = -(-columns // GROUP)
        leaves, twigs = (
            np.zeros(-(-groups // MARK_FANOUT**level) * MARK_FANOUT, np.uint8) for level in (1, 2)
        )
        lists = np.zeros((4, BATCH + RANK_LANES), index)
        terms = semiring.zeros((2, BATCH + RANK_LANES), dtype, "Some products")
        sums = semiring.aligned_zeros(groups * GROUP, dtype, "The sums of a row of a product")
        return lists, as_operand(terms), as_operand(sums), leaves, twigs

    return Workspaces(make)


# With no accumulator a workspace is small enough to keep, which small products notice.
_ranking_workspaces = cache(partial(_workspaces, 0))
