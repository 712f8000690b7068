"""Sparse tensors in dense, sparse and ultra-sparse blocks, on threads or on a Dask cluster."""

from dsparse.display.spy import spy
from dsparse.io.read import read, read_labels
from dsparse.ops.arrow import from_arrow
from dsparse.ops.asarray import asarray
from dsparse.ops.conv import conv2d
from dsparse.ops.coordinates import from_coo, from_sites
from dsparse.ops.diagonals import diags, eye, zeros
from dsparse.ops.im2col import im2col
from dsparse.ops.matmul import matmul
from dsparse.ops.random import random
from dsparse.tensor import Tensor, compute, transpose
from dsparse_blocks.memory import TooLargeError

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "TooLargeError",
    "asarray",
    "compute",
    "conv2d",
    "diags",
    "eye",
    "from_arrow",
    "from_coo",
    "from_sites",
    "im2col",
    "matmul",
    "random",
    "read",
    "read_labels",
    "spy",
    "transpose",
    "zeros",
]
