"""The rows of a matrix that others ask for: the request, the reply, and a block of the replies."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, Shape, as_bits, index_dtype
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.ids import distinct, locate, offsets
from dsparse_blocks.core.memory import allocate_entries
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, expand, row_lengths, take_rows
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.exchange.parcels import Batch, Field
from dsparse_blocks.kernels.arrays.partition import gather_rows

_ENTRIES_PER_PLACE = 4  # of a batch's room, so that its ids and counts take less than its entries


def reply_dtypes(shape: Shape, dtype: DType) -> list[DType]:
    """Of the fields: row ids, row lengths, columns and values."""
    return [index_dtype(shape[0]), index_dtype(shape[1]), index_dtype(shape[1]), dtype]


def used_rows(left: Block, semiring: Semiring) -> Array:
    """The positions that `left` uses along its last axis, in ascending order."""
    if left.format == "dense" or not semiring.is_fill_of(left):
        return np.arange(left.shape[-1])
    is_by_rows = left.is_compressed and left.order[-1] == left.ndim - 1
    return distinct(left.compressed[1] if is_by_rows else entries(left)[0][-1], left.shape[-1])


def request_rows(left: Block, cuts: Array, is_served: Array, semiring: Semiring) -> Batch:
    """The `used_rows` in each served stripe between `cuts`."""
    ids, size = used_rows(left, semiring), left.shape[-1]
    if not is_served.all():
        ids = ids[is_served.repeat(np.diff(np.searchsorted(ids, cuts)))]
    edges = np.searchsorted(ids, cuts)
    stripes = np.flatnonzero(np.diff(edges))
    field = Field(ids.astype(index_dtype(size), copy=False), np.append(edges[stripes], len(ids)))
    return Batch(stripes, [field])


def by_rows(stripe: Block, as_dense: bool) -> Block:
    """A stripe of a matrix as `reply_rows` takes it. Its fill must be the semiring's zero."""
    stripe = reorder(stripe, (0, 1))
    return stripe if as_dense else compress(stripe)


def reply_rows(
    stripe: Block, first_row: int, requests: Batch, as_dense: bool, max_entries: int
) -> Iterator[Batch]:
    """The requested rows that are stored, in batches of about `max_entries` or of one row.

    A row that everyone asks for is copied many times, so all the replies may far exceed the stripe.
    """
    ids, edges = requests.fields[0]
    places = ids - ids.dtype.type(first_row)
    places = places if stripe.row_ids is None else locate(stripe.row_ids, places)
    gather = partial(_dense_rows, stripe, max_entries)
    if not as_dense:
        room = max(max_entries, int(row_lengths(stripe).max(initial=0)))
        gather = partial(_sparse_rows, stripe, min(room, stripe.entries * len(requests.peers)))
    first = 0
    while first < len(ids):
        arrays, counts = gather(places[first:], ids[first:])
        bounds = (edges - first).clip(0, counts.shape[1] - 1)
        asking = np.flatnonzero(np.diff(counts[0, bounds]))
        row_runs, entry_runs = counts[:, np.append(bounds[asking], bounds[-1])]
        runs = row_runs, row_runs * (not as_dense), entry_runs * (not as_dense), entry_runs
        yield Batch(requests.peers[asking], [*map(Field, arrays, runs)])
        first += counts.shape[1] - 1
        del arrays, counts


def _sparse_rows(stripe: Block, room: int, places: Array, ids: Array) -> tuple[list[Array], Array]:
    """Fields for the first places, and (2, n + 1): the rows and the entries before each of them."""
    indptr, indices, values = stripe.compressed
    count = min(len(ids), room // _ENTRIES_PER_PLACE + 1)
    counts = np.zeros((2, count + 1), index_dtype(room))
    out_ids, lengths = np.empty(count, ids.dtype), np.empty(count, indices.dtype)
    columns, out = allocate_entries(room, indices.dtype, values.dtype, "A batch of rows")
    arguments = (as_bits(values), places, ids, out_ids, lengths, columns, as_bits(out), counts)
    done = gather_rows(indptr, indices, *arguments)
    return [out_ids, lengths, columns, out], counts[:, : done + 1]


def _dense_rows(stripe: Block, room: int, places: Array, ids: Array) -> tuple[list[Array], Array]:
    """As `_sparse_rows`, with no lengths or columns."""
    is_stored = places[: max(room // stripe.columns, 1)] >= 0
    kept, nothing = np.flatnonzero(is_stored), np.zeros(0, index_dtype(stripe.columns))
    values = expand(take_rows(stripe, places[kept]).replace(fill=stripe.fill)).values.ravel()
    return [ids[kept], nothing, nothing, values], np.outer((1, stripe.columns), offsets(is_stored))


def join_rows(replies: Batch, shape: Shape, as_dense: bool) -> Block:
    """A matrix with the rows of the replies, and no fill."""
    ids, lengths, columns, values = (field.values for field in replies.fields)
    if not len(ids):
        return Block.empty(shape, values.dtype)
    if as_dense:
        return Block(shape, (0, 1), values.reshape(-1, shape[1]), row_ids=ids)
    return Block(shape, (0, 1), values, offsets(lengths), columns, ids)
