"""Compressed rows times compressed rows, with each result row sorted as it is made.

Sums, products and zeros are those of the semiring `ring`.
"""

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import count_bits, counting
from dsparse_blocks.kernels.base.machine import lowest_bit, prefetch
from dsparse_blocks.kernels.base.marks import MARK_BITS, marked
from dsparse_blocks.kernels.base.semirings import Ring, ring_multiply_add
from dsparse_blocks.kernels.products.accumulator import add_four
from dsparse_blocks.kernels.products.listed import (
    BATCH,
    GROUP_BITS,
    GROUP_WIDTH,
    Rows,
    drain,
    rank_rows,
)

# Sums are drained into the result a group of columns at a time. A tree of marks lets the drain skip
# untouched groups: a leaf marks one group, and a twig marks one node of 64 leaves.
_TWIG_BITS = GROUP_BITS + MARK_BITS

# With one product per this many columns, scanning every group (or twig) beats marking them.
_EVERY_GROUP, _EVERY_TWIG = 2, 128

_ROWS_AHEAD = 4  # the prefetch distance, in entries of A

# Above this many products per result entry, products "collide": they lie close, as in a mesh.
_COLLIDING = 1.5


@kernel
def count_products(
    a_indptr: Array, a_indices: Array, b_indptr: Array, columns: int, work: Array, out: Array
) -> tuple[int, int]:
    """out[i] = sum of len(B[k]) over the entries (h, k) of A, for all rows h up to i.

    Returns an upper bound on the cells of A @ B that get a product, and the most products in a row.
    Running totals pass through `work`, so that no loop ends with a row, which is hard to predict.
    """
    max_cells = max_products = total = before = i = 0
    first, last = a_indptr[0] + 0, a_indptr[len(out)] + 0
    while i < len(out):
        stop = min(first + len(work) - 1, last)
        work[0] = total
        for p in range(at(first), at(stop)):
            k = at(a_indices[p])
            total += b_indptr[k + at(1)] - b_indptr[k]
            work[p - at(first) + at(1)] = total
        while i < len(out) and a_indptr[at(i + 1)] <= stop:
            out[at(i)] = after = work[at(a_indptr[at(i + 1)] - first)]
            max_cells += min(after - before, columns)
            max_products = max(max_products, after - before)
            before, i = after, i + 1
        first = stop
    return max_cells, max_products


@kernel
def count_widest(a_indptr: Array, a_indices: Array, b_indptr: Array) -> int:
    """The sum over i of the longest B[k] with an entry (i, k) in A: the fewest cells of A @ B."""
    cells = 0
    for i in range(len(a_indptr) - 1):
        widest = 0
        for p in range(at(a_indptr[i]), at(a_indptr[i + 1])):
            k = at(a_indices[p])
            widest = max(widest, b_indptr[k + at(1)] - b_indptr[k])
        cells += widest
    return cells


@kernel
def count_cells(
    a_indptr: Array,
    a_indices: Array,
    b_indptr: Array,
    b_indices: Array,
    limit: int,
    work_seen: Array,
) -> int:
    """The number of cells of A @ B that get a product, counted until it passes `limit`.

    `work_seen` holds an int64 zero for each column of B.
    """
    cells = 0
    for i in range(len(a_indptr) - 1):
        for p in range(a_indptr[i], a_indptr[i + 1]):
            k = a_indices[at(p)]
            for q in range(b_indptr[at(k)], b_indptr[at(k + 1)]):
                j = at(b_indices[at(q)])
                cells += work_seen[j] != i + 1
                work_seen[j] = i + 1
        if cells > limit:
            break
    return cells


@inlined
def _drain_group(sums: Array, group: int, c: Rows, count: int, ring: Ring) -> int:
    """Returns the new count of C's entries."""
    first = group << GROUP_BITS
    columns = counting(c[1], first, 1, GROUP_WIDTH)
    return count + count_bits(drain(sums, first, columns, c, count, ring))  # type: ignore[no-any-return]


@inlined
def _mark(j: int, leaves: Array, twigs: Array, marks_groups: bool, marks_twigs: bool) -> None:
    if marks_groups:
        leaves[j >> at(GROUP_BITS)] = 1
        if marks_twigs:
            twigs[j >> at(_TWIG_BITS)] = 1


@inlined
def _accumulate_row(
    a: Rows,
    b: Rows,
    i: int,
    products: int,
    sums: Array,
    leaves: Array,
    twigs: Array,
    c: Rows,
    ring: Ring,
) -> None:
    """Row `i` of C, by adding its products up by column and draining the sums in order."""
    (a_indptr, a_indices, a_values), (b_indptr, b_indices, b_values) = a, b
    start, stop, last = a_indptr[at(i)], a_indptr[at(i + 1)], len(a_indices) - 1
    low, high = len(sums), 0
    for p in range(start, stop):
        k = at(a_indices[at(p)])
        first, end = at(b_indptr[k]), at(b_indptr[k + at(1)])
        if first > end:  # never true, but an early exit stops LLVM emitting slow gathers
            break
        if first < end:
            low, high = min(low, b_indices[first]), max(high, b_indices[end - at(1)])
    marks_groups, marks_twigs = (
        high - low >= _EVERY_GROUP * products,
        high - low >= _EVERY_TWIG * products,
    )
    for p in range(start, stop):
        ahead = b_indptr[at(a_indices[at(min(p + _ROWS_AHEAD, last))])]
        prefetch(b_indices, ahead)
        prefetch(b_values, ahead)
        k, factor = at(a_indices[at(p)]), a_values[at(p)]
        q, end = at(b_indptr[k]), at(b_indptr[k + at(1)])
        while q + at(4) <= end:
            for j in add_four(sums, factor, b_indices, b_values, q, ring):
                _mark(j, leaves, twigs, marks_groups, marks_twigs)
            q += at(4)
        while q < end:
            j = at(b_indices[q])
            sums[j] = ring_multiply_add(sums[j], factor, b_values[q], ring)
            _mark(j, leaves, twigs, marks_groups, marks_twigs)
            q += at(1)

    indptr = c[0]
    count = indptr[at(i)] + 0
    if not marks_groups:
        for group in range(low >> GROUP_BITS, (high >> GROUP_BITS) + 1):
            count = _drain_group(sums, group, c, count, ring)
    else:
        low, high = low >> _TWIG_BITS, high >> _TWIG_BITS
        if not marks_twigs:
            for twig in range(low, high + 1):
                twigs[at(twig)] = 1
        for root in range(low >> MARK_BITS, (high >> MARK_BITS) + 1):
            nodes = marked(twigs, root)
            while nodes:
                node = (root << MARK_BITS) + lowest_bit(nodes)
                nodes &= nodes - 1
                groups = marked(leaves, node)
                while groups:
                    group = (node << MARK_BITS) + lowest_bit(groups)
                    groups &= groups - 1
                    count = _drain_group(sums, group, c, count, ring)
    indptr[at(i + 1)] = count


@kernel
def multiply_compressed(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    offsets: Array,
    short_if_colliding: int,
    short: int,
    work_lists: Array,
    work_terms: Array,
    work_sums: Array,
    work_leaves: Array,
    work_twigs: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
    ring: Ring,
) -> None:
    """C[i, j] = sum over k of A[i, k] * B[k, j], with offsets[i] products before row i.

    Rows of C come out sorted and without zeros; its entries need GROUP spare slots. A row of up to
    `short` products (`short_if_colliding` if the last rows' products collided) is ranked in the 4
    `work_lists` and 2 `work_terms`, which hold BATCH + RANK_LANES zeros each. A longer row is added
    up in `work_sums`, which is zeroed and padded to whole groups. `work_leaves` and `work_twigs`
    are zeroed marks, padded to whole nodes.
    """
    a, b = (a_indptr, a_indices, a_values), (b_indptr, b_indices, b_values)
    c = (out_indptr, out_indices, out_values)
    rows, top, longest = len(a_indptr) - 1, 0, short
    out_indptr[0] = 0
    while top < rows:
        bottom, base = top, offsets[at(top)]
        while bottom < rows:
            end = offsets[at(bottom + 1)]
            if end - offsets[at(bottom)] > longest or end - base > BATCH:
                break
            bottom += 1
        if bottom > top:
            rank_rows(a, b, offsets, top, bottom, work_lists, work_terms, c, ring)
        else:
            bottom, products = top + 1, offsets[at(top + 1)] - base
            _accumulate_row(a, b, top, products, work_sums, work_leaves, work_twigs, c, ring)
        entries = out_indptr[at(bottom)] - out_indptr[at(top)]
        longest = short_if_colliding if offsets[at(bottom)] - base > _COLLIDING * entries else short
        top = bottom
