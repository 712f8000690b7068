"""A block as an Arrow record batch and back, without copying a buffer.

The batch has one row, and a `large_list` column for each buffer that the block has. Booleans are
bytes and complex values are pairs of reals, since Arrow would pack the one and lacks the other.
The schema's metadata gives the shape, the order, the dtype and the shape of any fill.
"""

import json

import numpy as np
import pyarrow as pa

from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import Array, value_dtype

_METADATA_KEY = b"dsparse.block"


def _column(buffer: Array) -> pa.Array:
    flat = buffer.reshape(-1)
    if flat.dtype.kind in "bc":
        flat = flat.view(np.uint8 if flat.dtype.kind == "b" else flat.real.dtype)
    kind = pa.from_numpy_dtype(flat.dtype)
    items = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(flat)])
    return pa.LargeListArray.from_arrays(pa.array([0, len(flat)], pa.int64()), items)


def to_record_batch(block: Block) -> pa.RecordBatch:
    description = {
        "shape": block.shape,
        "order": block.order,
        "dtype": block.dtype.name,
        "fill_shape": None if block.fill is None else block.fill.shape,
    }
    return pa.RecordBatch.from_pydict(
        {name: _column(buffer) for name, buffer in block.buffers().items()},
        metadata={_METADATA_KEY: json.dumps(description)},
    )


def from_record_batch(batch: pa.RecordBatch) -> Block:
    """The inverse of `to_record_batch`. The batch is trusted."""
    description = json.loads(batch.schema.metadata[_METADATA_KEY])
    shape, order = tuple(description["shape"]), tuple(description["order"])
    dtype = value_dtype(description["dtype"])
    buffers = {
        name: batch.column(name).flatten().to_numpy(zero_copy_only=True)
        for name in batch.schema.names
    }
    buffers["values"] = buffers["values"].view(dtype)
    if "indptr" not in buffers:
        buffers["values"] = buffers["values"].reshape(-1, shape[order[-1]] if order else 1)
    if "fill" in buffers:
        buffers["fill"] = buffers["fill"].view(dtype).reshape(description["fill_shape"])
    return Block(shape, order, **buffers)
