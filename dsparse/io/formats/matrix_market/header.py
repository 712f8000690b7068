"""The banner and size line of a Matrix Market file."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from dsparse.io.text.batches import HEAD_BYTES, Text, decode, excerpt
from dsparse.io.text.numbers import FLOAT64, UINT64, Column
from dsparse_blocks.core.dtypes import INT64, MAX_EXTENT, DType

_WIDEN_REMEDY = "; dtype='uint64' or 'float64' reads what int64 cannot"
_VALUE_COLUMNS = {
    "real": (Column("value", FLOAT64),),
    "double": (Column("value", FLOAT64),),
    "integer": (Column("value", INT64, _WIDEN_REMEDY),),
    "unsigned-integer": (Column("value", UINT64),),
    "complex": (Column("real part", FLOAT64), Column("imaginary part", FLOAT64)),
    "pattern": (),
}
_INDEX_NAMES = {1: ("index",), 2: ("row index", "column index")}
_SIZE_NAMES = {"vector": ("length",), "matrix": ("rows", "columns")}
# SciPy and MATLAB refuse the `vector` object, so a vector is written as a column with this comment.
VECTOR_COMMENT = "% dsparse: this column is a vector"
BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(_VALUE_COLUMNS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}


@dataclass(frozen=True)
class Header:
    """What a file declares. `stored` counts its data lines; `dense` means the array format."""

    shape: tuple[int, ...]
    dense: bool
    field: str
    symmetry: str
    stored: int
    is_column_vector: bool = False

    @property
    def dtype(self) -> DType:
        if self.field == "complex":
            return np.dtype(np.complex128)
        return FLOAT64 if self.field == "pattern" else np.dtype(_VALUE_COLUMNS[self.field][0].dtype)

    @property
    def entries(self) -> int:
        """An upper bound on the entries after mirroring."""
        if self.dense:
            return math.prod(self.shape)
        return self.stored if self.symmetry == "general" else 2 * self.stored

    @property
    def columns(self) -> tuple[Column, ...]:
        """The fields of a data line."""
        indices = () if self.dense else _INDEX_NAMES[len(self.shape)]
        return (*(Column(name, INT64) for name in indices), *_VALUE_COLUMNS[self.field])


def read_header(text: Text) -> tuple[Header, Text]:
    """The header, and the text that follows it."""
    banner, offset, last, is_marked = None, text.start, text.start, False
    for batch in text.batches(text.start, None, HEAD_BYTES):
        for raw in batch.data.splitlines(keepends=True):
            last, offset, line = offset, offset + len(raw), decode(raw).strip()
            is_marked |= line == VECTOR_COMMENT
            try:
                if line and banner is None:
                    banner = _parse_banner(line)
                elif line and banner and not line.startswith("%"):
                    header = _parse_sizes(line, *banner)
                    _check_capacity(text, header)
                    is_vector = is_marked and header.shape[1:] == (1,)
                    return replace(header, is_column_vector=is_vector), replace(text, start=offset)
            except ValueError as error:
                raise text.error(last, 0, str(error)) from None
    missing = "size line" if banner else "%%MatrixMarket banner"
    raise text.error(last, 0, f"the file ends before its {missing}")


def _parse_banner(line: str) -> list[str]:
    mark, *words = line.lower().split()
    if mark not in ("%%matrixmarket", "%matrixmarket"):
        raise ValueError(f"expected the %%MatrixMarket banner, not {excerpt(line)}")
    if len(words) != len(BANNER_WORDS):
        expected, actual = ", ".join(BANNER_WORDS), excerpt(" ".join(words))
        raise ValueError(f"the banner needs four words ({expected}), not {actual}")
    for word, (role, known) in zip(words, BANNER_WORDS.items(), strict=True):
        if word not in known:
            raise ValueError(f"unknown {role} {excerpt(word)}; expected one of {', '.join(known)}")
    kind, layout, field, symmetry = words
    if (layout, field) == ("array", "pattern"):
        raise ValueError("an array lists values, so its field cannot be pattern")
    if (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise ValueError("unsigned integers have no negatives, so they cannot be skew-symmetric")
    if kind == "vector" and symmetry != "general":
        raise ValueError(f"a vector cannot be {symmetry}")
    return words


def _parse_sizes(line: str, kind: str, layout: str, field: str, symmetry: str) -> Header:
    dense = layout == "array"
    names = _SIZE_NAMES[kind] if dense else (*_SIZE_NAMES[kind], "entries")
    words = line.split()
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,99}", word) for word in words):
        expected = f"{len(names)} non-negative integer(s) ({', '.join(names)})"
        raise ValueError(f"the size line needs {expected}, not {excerpt(line)}")
    sizes = tuple(map(int, words))
    shape = sizes if dense else sizes[:-1]
    if max(shape) > MAX_EXTENT:
        raise ValueError(f"an axis of {max(shape)} is longer than the limit of 2**62")
    if symmetry != "general" and shape[0] != shape[1]:
        raise ValueError(f"a {symmetry} matrix must be square, not {shape[0]} x {shape[1]}")
    stored = array_lines(shape, symmetry) if dense else sizes[-1]
    return Header(shape, dense, field, symmetry, stored)


def array_lines(shape: tuple[int, ...], symmetry: str) -> int:
    if symmetry == "general":
        return math.prod(shape)
    side = shape[0] - 1 if symmetry == "skew-symmetric" else shape[0]
    return side * (side + 1) // 2


def _check_capacity(text: Text, header: Header) -> None:
    if header.stored * len(header.columns) > text.max_fields:
        raise ValueError(
            f"the header declares {header.stored} entries, more than a file of this size can "
            "hold; the file is truncated or the size line is wrong"
        )
