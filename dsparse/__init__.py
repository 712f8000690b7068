"""Sparse tensors in dense, sparse and ultra-sparse blocks, on threads or on a Dask cluster."""

from typing import TYPE_CHECKING, Any

from dsparse import linalg
from dsparse.display.spy import spy
from dsparse.io.read import read, read_labels
from dsparse.ops import rewrites as _rules  # noqa: F401  (importing registers them)
from dsparse.ops import ufuncs as _ufuncs
from dsparse.ops.arrow import from_arrow
from dsparse.ops.asarray import asarray
from dsparse.ops.bands import band, diagonal, tril, triu
from dsparse.ops.contraction import dot, einsum, tensordot
from dsparse.ops.conv import conv1d, conv2d, conv3d
from dsparse.ops.conv_gradients import conv2d_grad_input, conv2d_grad_weight
from dsparse.ops.conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from dsparse.ops.coordinates import from_coo, from_sites
from dsparse.ops.diagonals import diags, eye, zeros
from dsparse.ops.elementwise import astype, broadcast_to, clip, imag, nan_to_num, real, round, where
from dsparse.ops.group_sum import group_sum
from dsparse.ops.im2col import im2col
from dsparse.ops.indexing import compact, nonzero, take
from dsparse.ops.kron import kron
from dsparse.ops.layers import batch_norm, relu
from dsparse.ops.mapping import from_delayed, map_blocks, map_entries
from dsparse.ops.matmul import matmul, top_k
from dsparse.ops.norms import normalize
from dsparse.ops.pool import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from dsparse.ops.random import random
from dsparse.ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from dsparse.ops.shapes import (
    concatenate,
    expand_dims,
    moveaxis,
    pad,
    ravel,
    reshape,
    squeeze,
    stack,
    swapaxes,
)
from dsparse.ops.signal import convolve, correlate
from dsparse.tensor import Tensor, compute, transpose
from dsparse_blocks.memory import TooLargeError

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "TooLargeError",
    "all",
    "any",
    "argmax",
    "argmin",
    "asarray",
    "astype",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "band",
    "batch_norm",
    "broadcast_to",
    "clip",
    "compact",
    "compute",
    "concatenate",
    "conv1d",
    "conv2d",
    "conv2d_grad_input",
    "conv2d_grad_weight",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convolve",
    "correlate",
    "count_nonzero",
    "diagonal",
    "diags",
    "dot",
    "einsum",
    "expand_dims",
    "eye",
    "from_arrow",
    "from_coo",
    "from_delayed",
    "from_sites",
    "group_sum",
    "im2col",
    "imag",
    "kron",
    "linalg",
    "map_blocks",
    "map_entries",
    "matmul",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mean",
    "min",
    "moveaxis",
    "nan_to_num",
    "nonzero",
    "normalize",
    "pad",
    "prod",
    "random",
    "ravel",
    "read",
    "read_labels",
    "real",
    "relu",
    "reshape",
    "round",
    "spy",
    "squeeze",
    "stack",
    "std",
    "sum",
    "swapaxes",
    "take",
    "tensordot",
    "top_k",
    "transpose",
    "tril",
    "triu",
    "var",
    "where",
    "zeros",
]

# exp, add and NumPy's other element-wise ufuncs.
globals().update(_ufuncs.FUNCTIONS)
__all__ += _ufuncs.NAMES


def __dir__() -> list[str]:
    """Completion offers the public names alone, since the submodules are internal."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
