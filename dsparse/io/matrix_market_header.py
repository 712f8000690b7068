"""The banner and size line of a Matrix Market file."""

import math
import re
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from dsparse.io.text import excerpt, line_error, most_fields, open_text, read_line
from dsparse.io.text_columns import Column

_LONGEST_AXIS = 2**62

_FLOAT64 = np.dtype(np.float64)
_INT64 = np.dtype(np.int64)
_VALUE_COLUMNS = {
    "real": (Column("value", _FLOAT64),),
    "double": (Column("value", _FLOAT64),),
    "integer": (Column("value", _INT64),),
    "unsigned-integer": (Column("value", np.dtype(np.uint64)),),
    "complex": (Column("real part", _FLOAT64), Column("imaginary part", _FLOAT64)),
    "pattern": (),
}
_INDEX_NAMES = {1: ("index",), 2: ("row index", "column index")}
_SIZE_NAMES = {"vector": ("length",), "matrix": ("rows", "columns")}
_BANNER_WORDS = {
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

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.field == "complex":
            return np.dtype(np.complex128)
        return _FLOAT64 if self.field == "pattern" else _VALUE_COLUMNS[self.field][0].dtype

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
        return (*(Column(name, _INT64) for name in indices), *_VALUE_COLUMNS[self.field])


def read_header(path: str) -> Header:
    """Read only the head of a local file, plain or compressed with gzip or bz2."""
    with open_text(path) as text:
        return parse_header(path, text)[0]


def parse_header(path: str, text: TextIO) -> tuple[Header, int]:
    """The header and the number of its last line, with `text` left at the line after."""
    banner = None
    number = 0
    while line := read_line(text):
        number += 1
        if line.isspace():
            continue
        try:
            if banner is None:
                banner = _parse_banner(line.strip())
            elif not line.lstrip().startswith("%"):
                header = _parse_sizes(line.strip(), *banner)
                _check_capacity(path, header)
                return header, number
        except ValueError as error:
            raise line_error(path, number, str(error)) from None
    missing = "size line" if banner else "%%MatrixMarket banner"
    raise line_error(path, max(number, 1), f"the file ends before its {missing}")


def _parse_banner(line: str) -> list[str]:
    mark, *words = line.lower().split()
    if mark not in ("%%matrixmarket", "%matrixmarket"):
        raise ValueError(f"expected the %%MatrixMarket banner, not {excerpt(line)}")
    if len(words) != len(_BANNER_WORDS):
        expected = ", ".join(_BANNER_WORDS)
        raise ValueError(
            f"the banner needs four words ({expected}), not {excerpt(' '.join(words))}"
        )
    for word, (role, known) in zip(words, _BANNER_WORDS.items(), strict=True):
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
    if max(shape) > _LONGEST_AXIS:
        raise ValueError(f"an axis of {max(shape)} is longer than the limit of 2**62")
    if symmetry != "general" and shape[0] != shape[1]:
        raise ValueError(f"a {symmetry} matrix must be square, not {shape[0]} x {shape[1]}")
    stored = _array_lines(shape, symmetry) if dense else sizes[-1]
    return Header(shape, dense, field, symmetry, stored)


def _array_lines(shape: tuple[int, ...], symmetry: str) -> int:
    if symmetry == "general":
        return math.prod(shape)
    side = shape[0] - 1 if symmetry == "skew-symmetric" else shape[0]
    return side * (side + 1) // 2


def _check_capacity(path: str, header: Header) -> None:
    if header.stored * len(header.columns) > most_fields(path):
        raise ValueError(
            f"the header declares {header.stored} entries, more than a file of this size can "
            "hold; the file is truncated or the size line is wrong"
        )
