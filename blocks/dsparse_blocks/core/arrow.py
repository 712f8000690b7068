"""A block as an Arrow record batch and back, without copying a buffer.

The batch has one row, and a `large_list` column for each buffer that the block has. Booleans are
bytes and complex values are pairs of reals, since Arrow packs bits and has no complex type.
The schema's metadata gives the shape, the order, the dtype and the shape of any fill.
"""

import json
import operator
from typing import Any

import numpy as np
import pyarrow as pa

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.build import check_compressed, check_range, copy_shared
from dsparse_blocks.core.dtypes import INT32, INT64, Array, value_dtype
from dsparse_blocks.core.export import drop_fill_entries
from dsparse_blocks.kernels.arrays.structure import CANONICAL, row_order

_METADATA_KEY = b"dsparse.block"


def _as_arrow(flat: Array) -> Array:
    return flat.view(np.uint8 if flat.dtype.kind == "b" else flat.real.dtype)


def _column(buffer: Array) -> pa.Array:
    flat = _as_arrow(buffer.reshape(-1))
    arrow_type = pa.from_numpy_dtype(flat.dtype)
    items = pa.Array.from_buffers(arrow_type, len(flat), [None, pa.py_buffer(flat)])
    ends = pa.py_buffer(np.array([0, len(flat)], INT64))
    return pa.Array.from_buffers(pa.large_list(arrow_type), 1, [None, ends], children=[items])


def to_record_batch(block: Block) -> pa.RecordBatch:
    description = {
        "shape": block.shape,
        "order": block.order,
        "dtype": block.dtype.name,
        "fill_shape": None if block.fill is None else block.fill.shape,
    }
    columns = {name: _column(buffer) for name, buffer in block.buffers().items()}
    return pa.RecordBatch.from_pydict(columns, metadata={_METADATA_KEY: json.dumps(description)})


def from_record_batch(batch: pa.RecordBatch, check: bool = True) -> Block:
    """The inverse of `to_record_batch`. `check` reads every index, and raises on a wrong one."""
    if check:
        batch.validate(full=True)
    description = json.loads((batch.schema.metadata or {})[_METADATA_KEY])
    shape, order = (tuple(map(operator.index, description[name])) for name in ("shape", "order"))
    dtype = value_dtype(description["dtype"])
    _expect(batch.num_rows == 1 and sorted(order) == list(range(len(shape))), "its layout")
    _expect(all(pa.types.is_large_list(kind) for kind in batch.schema.types), "its columns")
    names = batch.schema.names
    buffers = {name: batch[name].flatten().to_numpy(zero_copy_only=True) for name in names}
    for name, buffer in buffers.items():
        holds_values = name in ("values", "fill")
        allowed = [_as_arrow(np.zeros(0, dtype)).dtype] if holds_values else [INT32, INT64]
        _expect(buffer.dtype in allowed, f"the type of its {name}")
        buffers[name] = buffer.view(dtype) if holds_values else buffer
    if "indptr" not in buffers:
        buffers["values"] = buffers["values"].reshape(-1, shape[order[-1]] if order else 1)
    if "fill" in buffers:
        buffers["fill"] = buffers["fill"].reshape(description["fill_shape"])
    block = Block(shape, order, **buffers)
    if check:
        _check(block, buffers)
    return block


def _expect(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"a block is wrong in {what}")


def _check(block: Block, buffers: dict[str, Array]) -> None:
    """Validate the block. `buffers` are as read, before `Block` narrowed any index dtype."""
    if block.row_ids is not None:
        check_range(block.row_ids, block.rows, "row_ids")
        _expect((block.row_ids[1:] > block.row_ids[:-1]).all(), "the order of its row_ids")
    if block.fill is not None:
        lengths = zip(block.fill.shape, block.shape, strict=True)
        broadcasts = all(length in (1, size) for length, size in lengths)
        _expect(broadcasts and block.fill.size == max(block.fill.shape, default=1), "its fill")
    if block.dtype.kind == "b":
        _expect(block.values.view(np.uint8).max(initial=0) <= 1, "its booleans")
    if block.indptr is None:
        _expect(len(block.values) == block.stored_rows and block.indices is None, "its rows")
        return
    indptr, indices = buffers["indptr"], buffers["indices"]
    check_compressed(block.stored_rows, block.columns, indptr, indices, block.values)
    is_sorted = indptr[-1] == len(indices) and row_order(*block.compressed[:2]) == CANONICAL
    _expect(is_sorted, "the order of its indices")
    _expect(drop_fill_entries(block).entries == block.entries, "storing its fill")


def copy_arrow_buffers(block: Block) -> Block:
    """The block with a copy of any buffer whose memory Arrow owns, such as a mapped file."""
    borrowed = []
    for buffer in block.buffers().values():
        owner: Any = buffer
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        if type(owner).__module__.startswith("pyarrow"):
            borrowed.append(buffer)
    return copy_shared(block, borrowed) if borrowed else block
