"""Short rows of a sparse product, whose products are listed first and then put in order.

A list is made with vector copies and read in flat loops, so few branches depend on the data.
Sums, products and zeros are those of the semiring `ring`.
"""

from typing import Any

from dsparse_blocks.kernels.base.jit import Array, at, inlined
from dsparse_blocks.kernels.base.lanes import (
    count_bits,
    differing,
    load,
    store,
)
from dsparse_blocks.kernels.base.machine import prefetch
from dsparse_blocks.kernels.base.packing import store_chosen
from dsparse_blocks.kernels.base.ranking import rank
from dsparse_blocks.kernels.base.semirings import Ring, ring_add, ring_add_scaled, ring_zeros

Rows = tuple[Array, Array, Array]  # indptr, indices and values

# Short rows go in batches of this many products, so that few loop exits are mispredicted.
BATCH = 512

GROUP_BITS = 3
GROUP = 1 << GROUP_BITS  # how many columns are copied or drained at once
GROUP_WIDTH = (0,) * GROUP

# Prefetch distances, in entries of A: for B's row pointers, and for its rows.
_POINTERS_AHEAD, _ROWS_AHEAD = 24, 12


@inlined
def _list_products(
    a: Rows, b: Rows, top: int, bottom: int, columns: Array, terms: Array, ring: Ring
) -> None:
    """List the column and value of each product of A[top:bottom]. Needs GROUP spare slots."""
    (a_indptr, a_indices, a_values), (b_indptr, b_indices, b_values) = a, b
    n, last, zeros = 0, len(a_indices) - 1, ring_zeros(b_values, GROUP_WIDTH, ring)
    for p in range(a_indptr[at(top)] + 0, a_indptr[at(bottom)] + 0):
        prefetch(b_indptr, a_indices[at(min(p + _POINTERS_AHEAD, last))])
        ahead = b_indptr[at(a_indices[at(min(p + _ROWS_AHEAD, last))])]
        prefetch(b_indices, ahead)
        prefetch(b_values, ahead)
        prefetch(b_values, ahead + GROUP - 1)
        k, factor = at(a_indices[at(p)]), a_values[at(p)]
        q, stop = b_indptr[k] + 0, b_indptr[k + at(1)] + 0
        shift, n = n - q, n + stop - q
        while q < stop:
            count = min(len(b_indices) - q, GROUP)
            store(columns, q + shift, load(b_indices, q, GROUP_WIDTH, count), GROUP)
            scaled = ring_add_scaled(zeros, factor, load(b_values, q, GROUP_WIDTH, count), ring)
            store(terms, q + shift, scaled, GROUP)
            q += GROUP


@inlined
def drain(sums: Array, first: int, columns: Any, c: Rows, count: int, ring: Ring) -> int:
    """Move the non-zeros of a group of sums to C's entries from `count` on, with their columns.

    Returns a word with a bit set for each.
    """
    totals, zeros = load(sums, first, GROUP_WIDTH, GROUP), ring_zeros(sums, GROUP_WIDTH, ring)
    store(sums, first, zeros, GROUP)
    nonzero: int = differing(totals, zeros)
    store_chosen(c[1], count, columns, nonzero)
    store_chosen(c[2], count, totals, nonzero)
    return nonzero


@inlined
def rank_rows(
    a: Rows,
    b: Rows,
    offsets: Array,
    top: int,
    bottom: int,
    lists: Array,
    terms: Array,
    c: Rows,
    ring: Ring,
) -> None:
    """Rows `top` to `bottom` of C, by listing their products and ranking them by column."""
    columns, keys, ranks, ranked = lists[0], lists[1], lists[2], lists[3]
    products, totals, indptr = terms[0], terms[1], c[0]
    base, start, kept = offsets[at(top)], indptr[at(top)], 0
    listed = offsets[at(bottom)] - base
    _list_products(a, b, top, bottom, columns, products, ring)
    for i in range(top, bottom):
        rank(columns, offsets[at(i)] - base, offsets[at(i + 1)] - offsets[at(i)], keys, ranks)
    for t in range(listed):  # equal columns have equal ranks, so they add up
        slot = at(ranks[t])
        ranked[slot] = columns[t]
        totals[slot] = ring_add(totals[slot], products[t], ring)
    kept_before, kept_bits = keys, ranks
    for group in range((listed >> GROUP_BITS) + 1):
        first = group << GROUP_BITS
        bits = drain(totals, first, load(ranked, first, GROUP_WIDTH, GROUP), c, start + kept, ring)
        kept_before[at(group)], kept_bits[at(group)] = kept, bits
        kept += count_bits(bits)
    for i in range(top + 1, bottom + 1):
        end = offsets[at(i)] - base
        group, below = at(end >> GROUP_BITS), (1 << (end & (GROUP - 1))) - 1
        indptr[at(i)] = start + kept_before[group] + count_bits(kept_bits[group] & below)
