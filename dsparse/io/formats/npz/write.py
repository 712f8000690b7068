"""Write .npz files as `scipy.sparse.save_npz` does, a piece at a time."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dsparse.io.atomic.drafts import new_file
from dsparse.io.common.compression import DEFLATE_RATIO
from dsparse.io.common.options import as_flag
from dsparse.io.formats.npy import write_header
from dsparse.io.streaming.pieces import Pieces, entries_of, row_pointers
from dsparse.model.node import Node
from dsparse_blocks.core.block import Block, Box
from dsparse_blocks.core.dtypes import Array, DType, Shape, index_dtype
from dsparse_blocks.core.ids import table_pays

_POINTERS_AT_ONCE = 1 << 20


def _field(block: Block, box: Box, place: int) -> Array:
    coords, values = entries_of(block, box)
    return [*coords, values][place]


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    compressed: bool = True,
) -> None:
    method = zipfile.ZIP_DEFLATED if as_flag(compressed, "compressed", True) else zipfile.ZIP_STORED
    shape, ndim = node.shape, len(node.shape)
    if not shape:
        raise ValueError("An npz file cannot hold shape (); use .npy or .dsparse")
    with (
        new_file(path, overwrite, storage_options) as file,
        Pieces(node, file) as pieces,
        zipfile.ZipFile(file, "w", method, compresslevel=1) as archive,
    ):

        def add(name: str, sizes: Shape, dtype: DType, arrays: Iterable[Array]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_header(member, sizes, dtype)
                for array in arrays:
                    member.write(array.astype(dtype, copy=False).tobytes())

        def fields(*places: int) -> Iterator[Array]:
            for place in places:
                yield from pieces.map(_field, pieces.sparse_boxes(), place)

        nnz = pieces.nnz
        index = index_dtype(max(*shape, nnz))
        nbytes = nnz * (index.itemsize + node.dtype.itemsize)
        pieces.require_disk(nbytes // (DEFLATE_RATIO if compressed else 1))
        # Pointers for rows that are nearly all empty would outweigh the entries.
        is_csr = ndim == 2 and (table_pays(shape[0], nnz) or shape[0] <= _POINTERS_AT_ONCE)
        metadata = {"format": np.array(b"csr" if is_csr else b"coo"), "shape": np.array(shape)}
        for name, array in {**metadata, "_is_array": np.array(True)}.items():
            add(name, array.shape, array.dtype, [array])
        add("data", (nnz,), node.dtype, fields(ndim))
        if is_csr:
            add("indices", (nnz,), index, fields(1))
            pointers = row_pointers(fields(0), shape[0], _POINTERS_AT_ONCE)
            add("indptr", (shape[0] + 1,), index, pointers)
        elif ndim == 2:
            add("row", (nnz,), index, fields(0))
            add("col", (nnz,), index, fields(1))
        else:
            add("coords", (ndim, nnz), index, fields(*range(ndim)))
