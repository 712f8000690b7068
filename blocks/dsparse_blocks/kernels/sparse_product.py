"""Compressed rows times compressed rows, with each result row sorted as it is made."""

from dsparse_blocks.kernels.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.lanes import below, count_bits, differing, load, no_lanes, store
from dsparse_blocks.kernels.machine import lowest_bit, multiply_add, prefetch, zero_of

RANK_LANES = 16
_RANK_WIDTH = (0,) * RANK_LANES

# Touched columns are marked in a tree of bytes, 64 to a node, so that a drain skips the rest.
MARK_BITS = 6
MARK_FANOUT = 1 << MARK_BITS
_MARK_WIDTH = (0,) * MARK_FANOUT

# How many entries of A ahead B's row pointers, and then its rows, are fetched.
_POINTERS_AHEAD = 24
_ROWS_AHEAD = 12
_LONG_ROWS_AHEAD = 4

# Where the last row had this many products to an entry, and its columns lay close together, as
# in a mesh, a product marks only its group of RANK_LANES sums, and the sums show which are filled.
_CROWDED, _GROUP_BITS = 4, 4


@kernel
def count_products(
    a_indptr: Array, a_indices: Array, b_indptr: Array, columns: int
) -> tuple[int, int, int]:
    """products[i] = sum of len(B[k]) over the entries (i, k) of A.

    Returns the least and the most cells of A @ B that can get a product, and max(products).
    """
    least = most = longest = 0
    for i in range(len(a_indptr) - 1):
        products = widest = 0
        for p in range(at(a_indptr[i]), at(a_indptr[i + 1])):
            k = at(a_indices[p])
            length = b_indptr[k + at(1)] - b_indptr[k]
            if length < 0:  # never, but a loop that can leave is not made into slow gathers
                break
            products += length
            widest = max(widest, length)
        least += widest
        most += min(products, columns)
        longest = max(longest, products)
    return least, most, longest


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
def _marked(marks: Array, node: int) -> int:
    """The marked children of `node` as the bits of a word. Clears them."""
    clear = no_lanes(marks, _MARK_WIDTH)
    bits: int = differing(load(marks, node << MARK_BITS, _MARK_WIDTH, MARK_FANOUT), clear)
    store(marks, node << MARK_BITS, clear, MARK_FANOUT)
    return bits


@kernel
def multiply_compressed(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    short: int,
    work_columns: Array,
    work_products: Array,
    work_sums: Array,
    work_leaves: Array,
    work_twigs: Array,
    work_branches: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> int:
    """C[i, j] = sum over k of A[i, k] * B[k, j]. Returns the number of entries of C.

    Rows of C come out sorted and without zeros; the outputs need one spare place. A row of up to
    `short` products is listed in `work_columns` and `work_products`, which hold `2 * short +
    RANK_LANES` zeros, and sorted by rank. A longer one is added up in `work_sums`, a zero for each
    leaf. The three levels of marks are zero bytes in whole nodes: a leaf for each column, a twig
    for each node of leaves, a branch for each node of twigs.
    """
    zero = zero_of(a_values)
    last = len(a_indices) - 1
    ranked = short + RANK_LANES  # where the ranked copy of a listed row starts
    count, is_crowded = 0, False
    out_indptr[0] = 0
    for i in range(len(a_indptr) - 1):
        start, stop = a_indptr[at(i)], a_indptr[at(i + 1)]
        products = 0
        for p in range(start, stop):
            prefetch(b_indptr, a_indices[at(min(p + _POINTERS_AHEAD, last))])
            ahead = b_indptr[at(a_indices[at(min(p + _ROWS_AHEAD, last))])]
            prefetch(b_indices, ahead)
            prefetch(b_values, ahead)
            k = a_indices[at(p)]
            products += b_indptr[at(k + 1)] - b_indptr[at(k)]
            if products > short:
                break

        if products <= short:
            n = 0
            for p in range(start, stop):
                k, a = a_indices[at(p)], a_values[at(p)]
                q, q_stop = b_indptr[at(k)] + 0, b_indptr[at(k + 1)]
                while q < q_stop:
                    work_columns[at(n)] = b_indices[at(q)]
                    work_products[at(n)] = multiply_add(zero, a, b_values[at(q)])
                    n += 1
                    q += 1
            # A product's place is the number of smaller columns, so equal columns meet.
            whole = n & -RANK_LANES
            tail = load(work_columns, whole, _RANK_WIDTH, RANK_LANES)
            in_tail = (1 << (n - whole)) - 1
            for t in range(n):
                j = work_columns[at(t)]
                place = ranked + count_bits(below(tail, j) & in_tail)
                chunk = 0
                while chunk < whole:
                    place += count_bits(
                        below(load(work_columns, chunk, _RANK_WIDTH, RANK_LANES), j)
                    )
                    chunk += RANK_LANES
                work_columns[at(place)] = j
                work_products[at(place)] += work_products[at(t)]
            for place in range(ranked, ranked + n):
                total = work_products[at(place)]
                work_products[at(place)] = zero
                out_indices[at(count)] = work_columns[at(place)]
                out_values[at(count)] = total
                count += total != zero
            out_indptr[at(i + 1)] = count
            continue

        products, low, high = 0, len(work_sums), 0
        for p in range(start, stop):
            k, a = a_indices[at(p)], a_values[at(p)]
            first, final = at(b_indptr[at(k)]), at(b_indptr[at(k + 1)])
            if first == final:
                continue
            products += b_indptr[at(k + 1)] - b_indptr[at(k)]
            low, high = min(low, b_indices[first]), max(high, b_indices[final - at(1)])
            if is_crowded:
                for r in range(first, final):
                    column = at(b_indices[r])
                    work_sums[column] = multiply_add(work_sums[column], a, b_values[r])
                    work_leaves[column >> at(_GROUP_BITS)] = 1
            else:
                ahead = b_indptr[at(a_indices[at(min(p + _LONG_ROWS_AHEAD, last))])]
                prefetch(b_indices, ahead)
                prefetch(b_values, ahead)
                for r in range(first, final):
                    column = at(b_indices[r])
                    work_sums[column] = multiply_add(work_sums[column], a, b_values[r])
                    work_leaves[column] = 1
                    work_twigs[column >> at(MARK_BITS)] = 1
                    work_branches[column >> at(2 * MARK_BITS)] = 1
        nodes = range(low >> (_GROUP_BITS + MARK_BITS), (high >> (_GROUP_BITS + MARK_BITS)) + 1)
        if is_crowded:
            zeros = no_lanes(work_sums, _RANK_WIDTH)
            for node in nodes:
                groups = _marked(work_leaves, node)
                while groups:
                    group = ((node << MARK_BITS) + lowest_bit(groups)) << _GROUP_BITS
                    groups &= groups - 1
                    filled = differing(load(work_sums, group, _RANK_WIDTH, RANK_LANES), zeros)
                    while filled:
                        leaf = group + lowest_bit(filled)
                        filled &= filled - 1
                        out_indices[at(count)] = leaf
                        out_values[at(count)] = work_sums[at(leaf)]
                        count += 1
                    store(work_sums, group, zeros, RANK_LANES)
        else:
            for root in range(len(work_branches) >> MARK_BITS):
                branches = _marked(work_branches, root)
                while branches:
                    branch = (root << MARK_BITS) + lowest_bit(branches)
                    branches &= branches - 1
                    twigs = _marked(work_twigs, branch)
                    while twigs:
                        twig = (branch << MARK_BITS) + lowest_bit(twigs)
                        twigs &= twigs - 1
                        leaves = _marked(work_leaves, twig)
                        while leaves:
                            leaf = (twig << MARK_BITS) + lowest_bit(leaves)
                            leaves &= leaves - 1
                            total = work_sums[at(leaf)]
                            work_sums[at(leaf)] = zero
                            out_indices[at(count)] = leaf
                            out_values[at(count)] = total
                            count += total != zero
        is_crowded = products > _CROWDED * max(count - out_indptr[at(i)], 2 * len(nodes))
        out_indptr[at(i + 1)] = count
    return count
