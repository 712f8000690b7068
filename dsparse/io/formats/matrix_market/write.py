"""Write Matrix Market files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dsparse.common.arguments import one_of
from dsparse.io.atomic.drafts import new_file
from dsparse.io.formats.matrix_market.header import BANNER_WORDS, VECTOR_COMMENT, array_lines
from dsparse.io.streaming.pieces import Pieces, dense_of, entries_of
from dsparse.io.text.write import Lines, compression_of
from dsparse.model.node import Node
from dsparse.nodes.arrays.reshape import reshaped
from dsparse_blocks.core.block import Block, Box
from dsparse_blocks.core.dtypes import DType

_FIELDS = {
    "integer": np.int64,
    "unsigned-integer": np.uint64,
    "real": np.float64,
    "complex": np.complex128,
}


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    layout: str = "coordinate",
    field: str | None = None,
    symmetry: str = "general",
) -> None:
    one_of(layout, "layout", BANNER_WORDS["format"])
    one_of(symmetry, "symmetry", BANNER_WORDS["symmetry"])
    shape = node.shape
    if len(shape) not in (1, 2):
        other = ".tns" if shape else ".npy"
        raise ValueError(f"An mtx file holds a matrix or a vector, not shape {shape}; use {other}")
    if symmetry != "general" and shape != (shape[0], shape[0]):
        raise ValueError(f"symmetry={symmetry!r} needs a square matrix, not shape {shape}")
    field = _field(node.dtype, field, layout, symmetry)
    banner = f"%%MatrixMarket matrix {layout} {field} {symmetry}"
    if len(shape) == 1:
        node, banner = reshaped(node, shape := (*shape, 1)), f"{banner}\n{VECTOR_COMMENT}"
    dtype = np.dtype(_FIELDS.get(field, node.dtype))
    lines = Lines(" ", 1, field != "pattern", compression_of(path))
    with new_file(path, overwrite, storage_options) as file, Pieces(node, file) as pieces:
        count = pieces.nnz if symmetry == "general" else _count_triangle(pieces, symmetry)
        sizes = shape if layout == "array" else (*shape, count)
        file.write(lines.pack(f"{banner}\n{' '.join(map(str, sizes))}\n".encode()))
        style = lines, dtype, symmetry
        if layout == "array":
            count, axes = array_lines(shape, symmetry), range(len(shape))[::-1]
            boxes = pieces.dense_boxes(as_text=True, reverse=True)
            texts = pieces.map(_array_text, boxes, *style, grids=[pieces.grid.transpose(axes)])
        else:
            texts = pieces.map(_coordinate_text, pieces.sparse_boxes(), *style)
        pieces.require_disk(0 if lines.compression else 2 * count)
        for text in texts:
            file.write(text)


def _field(dtype: DType, requested: str | None, layout: str, symmetry: str) -> str:
    fitting = [name for name, stored in _FIELDS.items() if np.can_cast(dtype, stored)]
    if symmetry == "skew-symmetric" and dtype.kind in "bu":
        raise ValueError(f"symmetry='skew-symmetric' needs values with a sign, not {dtype}")
    if symmetry == "hermitian":
        fitting = ["complex"]
    if layout == "coordinate" and symmetry in ("general", "symmetric"):
        fitting.append("pattern")
    if requested is not None:
        one_of(requested, f"For {dtype} in a {symmetry} {layout} file, field", fitting)
    return requested or fitting[0]


def _coordinate_text(block: Block, box: Box, lines: Lines, dtype: DType, symmetry: str) -> bytes:
    coords, values = entries_of(block, box)
    kept = slice(None) if symmetry == "general" else coords[0] >= coords[1]
    return lines.encode([axis[kept] for axis in coords], values[kept].astype(dtype))


def _array_text(block: Block, box: Box, lines: Lines, dtype: DType, symmetry: str) -> bytes:
    """The block is of the transpose, since an array runs down its columns."""
    values = dense_of(block).astype(dtype)
    if symmetry != "general":
        columns, rows = (np.arange(*span) for span in box)
        values = values[rows >= columns[:, None] + (symmetry == "skew-symmetric")]
    return lines.encode([], values.ravel())


def _count_triangle(pieces: Pieces, symmetry: str) -> int:
    grids = [pieces.grid, pieces.grid.transpose((1, 0))]
    return sum(pieces.map(_count_mirrored, pieces.sparse_boxes(), symmetry, grids=grids))


def _count_mirrored(block: Block, flipped: Block, box: Box, symmetry: str) -> int:
    """Count the entries on and below the diagonal, checking them against the transpose's block."""
    (coords, values), (others, mirrored) = entries_of(block, box), entries_of(flipped, box)
    if symmetry != "symmetric":
        mirrored = mirrored.conj() if symmetry == "hermitian" else -mirrored
    count = min(len(values), len(mirrored))
    here, there = np.stack(coords), np.stack(others)
    actual, wanted = values[:count], mirrored[:count]
    differs = (actual != wanted) & ((actual == actual) | (wanted == wanted))
    differs |= (here[:, :count] != there[:, :count]).any(axis=0)
    if symmetry == "skew-symmetric":  # NaN and the minimum integer would pass as their negatives
        differs |= here[0, :count] == here[1, :count]
        differs |= actual.dtype.kind == "i" and actual == np.iinfo(actual.dtype).min
    if differs.any() or len(values) != len(mirrored):
        at = int(np.append(differs, True).argmax())
        i, j = min(tuple(side[:, at].tolist()) for side in (here, there) if at < side.shape[1])
        raise ValueError(f"The matrix is not {symmetry}: see ({i}, {j}) and ({j}, {i})")
    return int(np.count_nonzero(coords[0] >= coords[1]))
