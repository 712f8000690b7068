"""The rows of a matrix that others ask for: the request, the reply, and a block of the replies."""

import itertools
from collections.abc import Iterator

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.ids import distinct, locate, offsets, run_starts
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, expand, take_rows
from dsparse_blocks.exchange.parcels import Batch, Field


def reply_dtypes(shape: Shape, dtype: DType) -> list[DType]:
    """Of the fields: row ids, row lengths, columns and values."""
    return [index_dtype(shape[0]), index_dtype(shape[1]), index_dtype(shape[1]), dtype]


def used_rows(left: Block) -> Array:
    """The positions that `left` uses along its last axis, in ascending order."""
    if left.fill is not None or left.format == "dense":
        return np.arange(left.shape[-1])
    is_by_rows = left.is_compressed and left.order[-1] == left.ndim - 1
    return distinct(left.compressed[1] if is_by_rows else entries(left)[0][-1], left.shape[-1])


def request_rows(left: Block, cuts: Array, is_served: Array) -> Batch:
    """The `used_rows` in each served stripe between `cuts`."""
    ids, size = used_rows(left), left.shape[-1]
    if not is_served.all():
        ids = ids[is_served.repeat(np.diff(np.searchsorted(ids, cuts)))]
    edges = np.searchsorted(ids, cuts)
    stripes = np.flatnonzero(np.diff(edges))
    field = Field(ids.astype(index_dtype(size), copy=False), np.append(edges[stripes], len(ids)))
    return Batch(stripes, [field])


def by_rows(stripe: Block, as_dense: bool) -> Block:
    """A stripe of a matrix as `reply_rows` takes it."""
    stripe = reorder(materialize_fill(stripe), (0, 1))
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
    if stripe.indptr is None:
        lengths = (places >= 0) * stripe.columns
    else:
        lengths = (stripe.indptr[places + 1] - stripe.indptr[places]) * (places >= 0)
    if len(kept := np.flatnonzero(lengths)) < len(ids):
        ids, places, lengths = ids[kept], places[kept], lengths[kept]
        edges = np.searchsorted(kept, edges)
    ends = offsets(np.full(len(ids), stripe.columns) if as_dense else lengths)
    firsts = run_starts(ends[:-1] // max_entries).tolist()
    for first, stop in itertools.pairwise([*firsts, len(ids)]):
        rows, clipped = take_rows(stripe, places[first:stop]), edges.clip(first, stop)
        asking = np.flatnonzero(np.diff(clipped))
        runs = np.append(clipped[asking], stop)
        row_runs, entry_runs = runs - first, ends[runs] - ends[first]
        index, no_runs = index_dtype(stripe.columns), np.zeros(len(runs), INT64)
        if as_dense:
            pattern, values = [Field(np.zeros(0, index), no_runs)] * 2, expand(rows).values.ravel()
        else:
            sizes, values = lengths[first:stop].astype(index, copy=False), rows.values
            pattern = [Field(sizes, row_runs), Field(rows.compressed[1], entry_runs)]
        fields = [Field(ids[first:stop], row_runs), *pattern, Field(values, entry_runs)]
        yield Batch(requests.peers[asking], fields)


def join_rows(replies: Batch, shape: Shape, as_dense: bool) -> Block:
    """A matrix with the rows of the replies, and zeros in all others."""
    ids, lengths, columns, values = (field.values for field in replies.fields)
    if not len(ids):
        return Block.empty(shape, values.dtype)
    if as_dense:
        return Block(shape, (0, 1), values.reshape(-1, shape[1]), row_ids=ids)
    return Block(shape, (0, 1), values, offsets(lengths), columns, ids)
