"""Entries as lines of text, which the workers format and compress."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.access.urls import bare_name
from dsparse.io.common.compression import COMPRESSIONS
from dsparse.io.streaming.pieces import Pieces, entries_of
from dsparse_blocks.core.block import Block, Box
from dsparse_blocks.core.dtypes import INT64, Array, DType

_TEXT = pa.large_string()
_EMPTY = pa.scalar("", _TEXT)


def compression_of(path: str) -> str | None:
    named = (name for name, kind in COMPRESSIONS.items() if bare_name(path).endswith(kind.ending))
    return next(named, None)


def check_real(dtype: DType, format: str) -> None:
    if dtype.kind == "c":
        raise TypeError(f"A {format} file cannot hold {dtype}; use .mtx, .npz or .dsparse")


def _as_text(values: Array) -> pa.Array:
    """The shortest text that reads back as the same kind of number, and as the same float64."""
    if values.dtype.kind != "f":
        return pa.array(values.view(np.uint8) if values.dtype.kind == "b" else values).cast(_TEXT)
    text = pa.array(values.astype(np.float64)).cast(_TEXT)
    with np.errstate(invalid="ignore"):
        is_whole = np.isfinite(values) & (values == np.rint(values))
    if not is_whole.any():
        return text
    needs_point = is_whole & ~np.asarray(pc.match_substring(text, "e"))
    return _joined([text, pc.if_else(needs_point, pa.scalar(".0", _TEXT), _EMPTY)], "")


def _joined(fields: Sequence[pa.Array], delimiter: str) -> pa.Array:
    return pc.binary_join_element_wise(*fields, pa.scalar(delimiter, _TEXT))


@dataclass(frozen=True)
class Lines:
    delimiter: str
    base: int
    has_values: bool
    compression: str | None
    labels: tuple[pa.Array | None, ...] = field(default=(), repr=False)  # each axis's, as text
    name: str = field(default_factory=lambda: uuid.uuid4().hex)  # for `labels`, in task keys

    def pack(self, text: bytes) -> bytes:
        return COMPRESSIONS[self.compression].compress(text) if self.compression else text

    def encode(self, coords: Sequence[Array], values: Array) -> bytes:
        if not len(values):
            return b""
        fields = [
            _as_text(np.add(axis, self.base, dtype=INT64)) if labels is None else labels.take(axis)
            for axis, labels in zip(coords, self.labels or [None] * len(coords), strict=True)
        ]
        if self.has_values:
            components = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
            fields += map(_as_text, components)
        lines = _joined([_joined(fields, self.delimiter), _EMPTY], "\n")
        whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _EMPTY)
        return self.pack(whole[0].as_buffer().to_pybytes())

    def write(self, pieces: Pieces, file: IO[bytes]) -> list[Array]:
        """Write the non-zeros in C order. Returns, for each piece, its max coordinates + 1."""
        min_bytes = pieces.nnz * 2 * (len(pieces.shape) + self.has_values)
        pieces.require_disk(0 if self.compression else min_bytes)
        file.write(self.pack(b""))
        extents = []
        for text, extent in pieces.map(_format, pieces.sparse_boxes(), self):
            file.write(text)
            extents.append(extent)
        return extents


def _format(block: Block, box: Box, lines: Lines) -> tuple[bytes, Array]:
    coords, values = entries_of(block, box)
    return lines.encode(coords, values), np.array([axis.max(initial=-1) + 1 for axis in coords])
