"""Sparse tensors in dense, sparse and ultra-sparse blocks, on threads or on a Dask cluster.

Examples in docstrings assume `import dsparse as ds` and `import numpy as np`.
"""

from typing import TYPE_CHECKING, Any

from dsparse import graph, linalg
from dsparse import released_pickles as _released_pickles
from dsparse.api import methods as _methods
from dsparse.api import standard as _standard
from dsparse.api.arrays import ufuncs as _ufuncs
from dsparse.api.arrays.bands import band, diagonal, trace, tril, triu
from dsparse.api.arrays.broadcasting import broadcast_arrays, meshgrid
from dsparse.api.arrays.comparison import allclose, array_equal, isclose
from dsparse.api.arrays.concatenate import concatenate, stack
from dsparse.api.arrays.creation import (
    arange,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros_like,
)
from dsparse.api.arrays.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from dsparse.api.arrays.dtypes import can_cast, finfo, iinfo, isdtype, result_type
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
from dsparse.api.arrays.indexing import argwhere, compact, nonzero, take
from dsparse.api.arrays.mapping import map_blocks, map_entries
from dsparse.api.arrays.nan_reductions import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from dsparse.api.arrays.norms import normalize
from dsparse.api.arrays.padding import pad
from dsparse.api.arrays.quantiles import (
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from dsparse.api.arrays.rearranging import flip, repeat, roll, tile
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
from dsparse.api.arrays.sorting import argsort, isin, searchsorted, sort
from dsparse.api.arrays.stacking import block_diag, diag, hstack, unstack, vstack
from dsparse.api.arrays.take_along import take_along_axis
from dsparse.api.arrays.transpose import matrix_transpose, moveaxis, swapaxes, transpose
from dsparse.api.arrays.unique import (
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from dsparse.api.compute import compute
from dsparse.api.files import read, read_labels
from dsparse.api.products.contraction import dot, einsum, tensordot
from dsparse.api.products.group_sum import group_sum
from dsparse.api.products.kron import kron
from dsparse.api.products.matmul import matmul, top_k
from dsparse.api.products.vectors import outer, vecdot
from dsparse.api.sources.arrow import from_arrow
from dsparse.api.sources.asarray import asarray, from_delayed
from dsparse.api.sources.coordinates import from_coo, from_sites
from dsparse.api.sources.diagonals import diags, eye, zeros
from dsparse.api.sources.frame import from_frame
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
    "Tensor", "TooLargeError", "all", "any", "argmax", "argmin", "asarray", "astype", "avg_pool1d",
    "avg_pool2d", "avg_pool3d", "band", "batch_norm", "broadcast_to", "clip", "compact", "compute",
    "concatenate", "conv1d", "conv1d_grad_input", "conv1d_grad_weight", "conv2d",
    "conv2d_grad_input", "conv2d_grad_weight", "conv3d", "conv3d_grad_input", "conv3d_grad_weight",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolve", "correlate",
    "count_nonzero", "diagonal", "diags", "dot", "einsum", "expand_dims", "eye", "from_arrow",
    "from_coo", "from_delayed", "from_frame", "from_sites", "graph", "group_sum", "im2col", "imag",
    "kron", "linalg", "map_blocks", "map_entries", "matmul", "max", "max_pool1d", "max_pool2d",
    "max_pool3d", "mean", "min", "moveaxis", "nan_to_num", "nonzero", "normalize", "pad", "prod",
    "random", "ravel", "read", "read_labels", "real", "relu", "reshape", "round", "spy", "squeeze",
    "stack", "std", "sum", "swapaxes", "take", "tensordot", "top_k", "transpose", "tril", "triu",
    "unfold", "var", "voxelize", "where", "zeros",
]  # fmt: skip

# The array API's names, and others from NumPy and SciPy.
concat, permute_dims = concatenate, transpose
__all__ += [
    "allclose", "arange", "argsort", "argwhere", "array_equal", "block_diag", "broadcast_arrays",
    "can_cast", "concat", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diag", "diff",
    "empty", "empty_like", "finfo", "flip", "from_dlpack", "full", "full_like", "hstack", "iinfo",
    "isclose", "isdtype", "isin", "linspace", "matrix_transpose", "median", "meshgrid", "nanargmax",
    "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ones", "ones_like",
    "outer", "percentile", "permute_dims", "quantile", "repeat", "result_type", "roll",
    "searchsorted", "sort", "take_along_axis", "tile", "trace", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "vecdot", "vstack", "zeros_like",
]  # fmt: skip
# These stay out of `__all__`, so that `import *` does not replace Python's `bool`.
globals().update(_standard.CONSTANTS)
__array_api_version__, __array_namespace_info__ = _standard.VERSION, _standard.NamespaceInfo

# exp, add and NumPy's other element-wise ufuncs.
globals().update(_ufuncs.FUNCTIONS)
__all__ += _ufuncs.NAMES

_methods.attach({name: globals()[name] for name in __all__})
_released_pickles.register()


def __dir__() -> list[str]:
    """Offer only the public names for completion, since the submodules are internal."""
    return [*__all__, *_standard.CONSTANTS, *(name for name in globals() if name.startswith("__"))]


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
