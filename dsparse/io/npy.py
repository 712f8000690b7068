"""NumPy's .npy files. Nothing is ever unpickled."""

import math
import os
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from dsparse_blocks.dtypes import Array, DType, Shape


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType
    offset: int


def read_header(path: str) -> Header:
    with open(path, "rb") as file:
        try:
            is_first = npy_format.read_magic(file) == (1, 0)
            parse = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            header = Header(*parse(file), file.tell())
        except Exception as error:  # NumPy passes on whatever Python's own parser raises
            raise ValueError(f"{path} is not a readable .npy file: {error}") from error
    if header.dtype.kind not in "biufc":
        raise TypeError(f"{path} holds dtype {header.dtype}, where numbers are needed")
    needed, held = math.prod(header.shape) * header.dtype.itemsize, os.path.getsize(path)
    if min(header.shape, default=0) < 0 or needed > held - header.offset:
        raise ValueError(
            f"{path} is cut short: shape {header.shape} of {header.dtype} takes {needed:,} "
            f"bytes, and {held - header.offset:,} follow the header"
        )
    return header


def map_values(path: str, header: Header) -> Array:
    if read_header(path) != header:
        raise ValueError(f"{path} has changed since its header was read")
    mapped = np.memmap(path, header.dtype, "r", header.offset, (math.prod(header.shape),))
    return np.asarray(mapped).reshape(header.shape, order="F" if header.fortran_order else "C")
