"""Moving the entries of compressed rows. No kernel here depends on their values."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.transpose import STRIP, transpose_strip

UNSORTED, REPEATED, CANONICAL = range(3)


@kernel
def row_order(indptr: Array, indices: Array) -> int:
    """CANONICAL if columns ascend in every row, REPEATED if some also repeat, else UNSORTED."""
    descents = repeats = 0
    for p in range(1, len(indices)):
        descents += indices[at(p)] < indices[at(p - 1)]
        repeats += indices[at(p)] == indices[at(p - 1)]
    # Discount the pairs that straddle two rows.
    for i in range(1, len(indptr) - 1):
        start = indptr[at(i)]
        if indptr[at(i - 1)] < start < len(indices):
            descents -= indices[at(start)] < indices[at(start - 1)]
            repeats -= indices[at(start)] == indices[at(start - 1)]
    return UNSORTED if descents else REPEATED if repeats else CANONICAL


@kernel
def copy_runs(
    indices: Array,
    values: Array,
    starts: Array,
    lengths: Array,
    targets: Array,
    shifts: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Copy `lengths[r]` entries from `starts[r]` to `targets[r]`, adding `shifts[r]` to columns.

    A single shift serves all the runs.
    """
    step = len(shifts) > 1
    for r in range(len(starts)):
        start, target, shift = starts[r], targets[r], shifts[at(r * step)]
        for p in range(lengths[r]):
            out_indices[at(target + p)] = indices[at(start + p)] + shift
            out_values[at(target + p)] = values[at(start + p)]


@kernel
def place_entries(indptr: Array, indices: Array, values: Array, out: Array) -> None:
    """out[i, j] = A[i, j], for each entry of A."""
    for i in range(len(out)):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            out[i, at(indices[p])] = values[p]


@kernel
def keep_marked(
    indptr: Array,
    indices: Array,
    values: Array,
    kept: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Copy the entries p for which kept[p] is true. The outputs need one spare slot."""
    count = 0
    out_indptr[0] = 0
    for i in range(len(indptr) - 1):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            out_indices[at(count)], out_values[at(count)] = indices[p], values[p]
            count += kept[p]
        out_indptr[i + 1] = count


@kernel
def rename_columns(
    indptr: Array,
    indices: Array,
    values: Array,
    new_columns: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> int:
    """Column j becomes new_columns[j], or is dropped if that is -1. Returns the entries kept."""
    count = 0
    out_indptr[0] = 0
    for i in range(len(indptr) - 1):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            column = new_columns[at(indices[p])]
            out_indices[at(count)], out_values[at(count)] = column, values[p]
            count += column >= 0
        out_indptr[i + 1] = count
    return count


@kernel
def repeat_by_rows(indptr: Array, per_row: Array, out: Array) -> None:
    """out[p] = per_row[i], for each entry p of row i."""
    for i in range(len(indptr) - 1):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            out[p] = per_row[i]


@kernel
def transpose_columns(dense: Array, columns: int, picked: Array, out: Array) -> None:
    """out[j, i] = dense[i, picked[j]], for flat matrices. `picked` strictly ascends."""
    rows = len(dense) // columns
    for first in range(0, len(picked), STRIP):
        transpose_strip(dense, columns, picked[first : first + STRIP], out, first * rows)
