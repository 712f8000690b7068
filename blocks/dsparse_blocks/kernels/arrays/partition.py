"""Grouping entries by the block that they go to, and moving runs of bytes."""

from dsparse_blocks.kernels.base.bisection import lower_bound
from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import copy_bytes


@kernel
def add_spans(inner_cuts: Array, table: Array, shift: int, coords: Array, out_cells: Array) -> None:
    """out_cells[p] = out_cells[p] * spans + s, where s of the inner cuts are <= coords[p].

    table[b] is how many of the cuts are <= b << shift, up to one bucket past every coordinate.
    """
    spans = len(inner_cuts) + 1
    for p in range(len(coords)):
        bucket = coords[p] >> shift
        span = lower_bound(inner_cuts, table[at(bucket)], table[at(bucket + 1)], coords[p] + 1)
        out_cells[p] = out_cells[p] * spans + span


@kernel
def order_by_cell(cells: Array, out_offsets: Array, out_order: Array) -> bool:
    """out_order[out_offsets[c]:out_offsets[c + 1]] = the p with cells[p] == c, ascending.

    `out_offsets` starts zeroed. If the cells ascend already, returns False and writes no order.
    """
    descents = 0
    for p in range(len(cells)):
        out_offsets[at(cells[p] + 1)] += 1
        descents += cells[p] < cells[at(max(p - 1, 0))]
    start = 0
    for c in range(1, len(out_offsets)):
        stop = start + out_offsets[c]
        out_offsets[c] = start if descents else stop
        start = stop
    for p in range(len(cells) if descents else 0):
        slot = at(cells[p] + 1)
        out_order[at(out_offsets[slot])] = p
        out_offsets[slot] += 1
    return descents > 0


@kernel
def copy_segments(source: Array, starts: Array, lengths: Array, targets: Array, out: Array) -> None:
    """Copy `lengths[s]` bytes from `starts[s]` of the source to `targets[s]` of `out`."""
    for s in range(len(starts)):
        copy_bytes(out, targets[s], source, starts[s], lengths[s])


@kernel
def find_segments(words: Array, out_starts: Array) -> int:
    """List the starts of segments whose first word is their length. Returns how many there are."""
    start = count = 0
    while start < len(words):
        out_starts[count] = start
        start += words[at(start)]
        count += 1
    return count


@kernel
def gather_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    places: Array,
    ids: Array,
    out_ids: Array,
    out_lengths: Array,
    out_indices: Array,
    out_values: Array,
    out_counts: Array,
) -> int:
    """Append the id, length and entries of each non-empty row at `places` (-1 for none) that fits.

    Returns how many places were done. out_counts[:, r] are the rows and entries before place r.
    """
    rows = stop = done = 0
    for r in range(min(len(places), out_counts.shape[1] - 1)):
        place = places[r]
        start = indptr[at(max(place, 0))]
        length = indptr[at(place + 1)] - start
        if stop + length > len(out_values):
            break
        for p in range(length):
            out_indices[at(stop + p)] = indices[at(start + p)]
            out_values[at(stop + p)] = values[at(start + p)]
        out_ids[at(rows)], out_lengths[at(rows)] = ids[r], length
        rows, stop, done = rows + (length > 0), stop + length, r + 1
        out_counts[0, at(done)], out_counts[1, at(done)] = rows, stop
    return done
