"""Looking entries up in compressed rows."""

from dsparse_blocks.kernels.base.bisection import lower_bound
from dsparse_blocks.kernels.base.jit import Array, at, kernel


@kernel
def find_column(indptr: Array, indices: Array, column: int, out: Array) -> None:
    """out[i] = the position of row i's first entry at or after `column`."""
    for i in range(len(out)):
        out[i] = lower_bound(indices, indptr[i] + 0, indptr[i + 1] + 0, column)


@kernel
def find_cells(indptr: Array, indices: Array, rows: Array, columns: Array, out: Array) -> None:
    """out[p] = the position of the entry at (rows[p], columns[p]), or -1. A row of -1 has none."""
    for p in range(len(out)):
        out[p] = -1
        if rows[p] >= 0:
            stop = indptr[rows[p] + 1] + 0
            position = lower_bound(indices, indptr[rows[p]] + 0, stop, columns[p])
            if position < stop and indices[at(position)] == columns[p]:
                out[p] = position


@kernel
def sift(indices: Array, sieve: Array, out: Array) -> int:
    """List the positions p where sieve[indices[p] % len(sieve)] is set, and return how many.

    The sieve's length is a power of two, and `out` is as long as `indices`.
    """
    count, mask = 0, len(sieve) - 1
    for p in range(len(indices)):
        out[at(count)] = p
        count += sieve[at(indices[p] & mask)]
    return count
