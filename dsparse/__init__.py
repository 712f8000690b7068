"""Sparse tensors in dense, sparse and ultra-sparse blocks, on threads or on a Dask cluster.

Examples in docstrings assume `import dsparse as ds` and `import numpy as np`.
"""

from typing import TYPE_CHECKING, Any

from dsparse import graph, linalg
from dsparse import released_pickles as _released_pickles
from dsparse.api import methods as _methods
from dsparse.api.arrays import ufuncs as _ufuncs
from dsparse.api.arrays.bands import band, diagonal, tril, triu
from dsparse.api.arrays.concatenate import concatenate, pad, stack
from dsparse.api.arrays.elementwise import (
    astype,
    broadcast_to,
    clip,
    imag,
    nan_to_num,
    real,
    round,
    where,
)
from dsparse.api.arrays.indexing import compact, nonzero, take
from dsparse.api.arrays.mapping import map_blocks, map_entries
from dsparse.api.arrays.norms import normalize
from dsparse.api.arrays.reduction import (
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
from dsparse.api.arrays.reshape import expand_dims, ravel, reshape, squeeze
from dsparse.api.arrays.transpose import moveaxis, swapaxes, transpose
from dsparse.api.compute import compute
from dsparse.api.files import read, read_labels
from dsparse.api.products.contraction import dot, einsum, tensordot
from dsparse.api.products.group_sum import group_sum
from dsparse.api.products.kron import kron
from dsparse.api.products.matmul import matmul, top_k
from dsparse.api.sources.arrow import from_arrow
from dsparse.api.sources.asarray import asarray, from_delayed
from dsparse.api.sources.coordinates import from_coo, from_sites
from dsparse.api.sources.diagonals import diags, eye, zeros
from dsparse.api.sources.random import random
from dsparse.api.sources.voxelize import voxelize
from dsparse.api.spy import spy
from dsparse.api.tensor import Tensor
from dsparse.api.tensor import _load_pickle as _load_pickle
from dsparse.api.windows.conv import conv1d, conv2d, conv3d
from dsparse.api.windows.conv_gradients import (
    conv1d_grad_input,
    conv1d_grad_weight,
    conv2d_grad_input,
    conv2d_grad_weight,
    conv3d_grad_input,
    conv3d_grad_weight,
)
from dsparse.api.windows.conv_transpose import conv_transpose1d, conv_transpose2d, conv_transpose3d
from dsparse.api.windows.im2col import im2col, unfold
from dsparse.api.windows.layers import batch_norm, relu
from dsparse.api.windows.pool import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from dsparse.api.windows.signal import convolve, correlate
from dsparse_blocks.core.memory import TooLargeError

__version__ = "0.2.0"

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
    "conv1d_grad_input",
    "conv1d_grad_weight",
    "conv2d",
    "conv2d_grad_input",
    "conv2d_grad_weight",
    "conv3d",
    "conv3d_grad_input",
    "conv3d_grad_weight",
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
    "graph",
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
    "unfold",
    "var",
    "voxelize",
    "where",
    "zeros",
]  # fmt: skip

# exp, add and NumPy's other element-wise ufuncs.
globals().update(_ufuncs.FUNCTIONS)
__all__ += _ufuncs.NAMES

_methods.attach({name: globals()[name] for name in __all__})
_released_pickles.register()


def __dir__() -> list[str]:
    """Offer only the public names for completion, since the submodules are internal."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
