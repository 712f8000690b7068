"""Torch's views, joins and conversions."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.api.arrays import concatenate as joining
from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.arrays.indexing import along
from dsparse.api.arrays.reshape import expand_dims
from dsparse.api.arrays.reshape import reshape as reshape_cells
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.arithmetic import numpy_dtype
from dsparse.api.torch_function.coverage import OPERATIONS, View, covers
from dsparse.common.arguments import as_axes, as_axis, as_reduced_axes, integer, is_sequence
from dsparse.interop.convert import is_a


def _listed(first: Any, rest: Sequence[Any]) -> tuple[Any, ...]:
    """Sizes or axes, which torch takes one by one or as a sequence."""
    return tuple(first) if is_sequence(first) and not rest else (first, *rest)


@covers("reshape view", OPERATIONS)
def reshape(input: Tensor, shape: Any, *sizes: int) -> View:
    old, new = input.shape, _listed(shape, sizes)
    return View(lambda x: reshape_cells(x, new), lambda y: reshape_cells(y, old), is_reshape=True)


@covers("reshape_as view_as", OPERATIONS)
def reshape_as(input: Tensor, other: Any) -> View:
    return reshape(input, other.shape)


@covers("contiguous", OPERATIONS)
def contiguous(input: Tensor, memory_format: Any = None) -> View:
    return reshape(input, input.shape)


@covers("flatten", OPERATIONS)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> View:
    shape = input.shape or (1,)
    first, last = as_axis(start_dim, len(shape)), as_axis(end_dim, len(shape))
    if first > last:
        raise ValueError(f"flatten's start_dim={start_dim} comes after its end_dim={end_dim}")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@covers("unflatten", OPERATIONS)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> View:
    axis = as_axis(dim, input.ndim)
    return reshape(input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :]))


@covers("squeeze", OPERATIONS)
def squeeze(input: Tensor, dim: Any = None) -> View:
    axes = as_reduced_axes(dim, input.ndim)
    return reshape(input, [n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])


@covers("unsqueeze", OPERATIONS)
def unsqueeze(input: Tensor, dim: int) -> View:
    return reshape(input, expand_dims(input, dim).shape)


@covers("permute", OPERATIONS)
def permute(input: Tensor, dims: Any, *more: int) -> View:
    order = as_axes(_listed(dims, more), input.ndim)
    return View(lambda x: x.transpose(order), lambda y: y.transpose(np.argsort(order)))


@covers("transpose", OPERATIONS)
def transpose(input: Tensor, dim0: int, dim1: int) -> View:
    order = [*range(input.ndim)]
    first, second = as_axis(dim0, input.ndim), as_axis(dim1, input.ndim)
    order[first], order[second] = second, first
    return permute(input, order)


@covers("expand", OPERATIONS)
def expand(input: Tensor, size: Any, *sizes: int) -> View:
    wanted = _listed(size, sizes)
    own = (-1,) * (len(wanted) - input.ndim) + input.shape
    shape = [old if new == -1 else new for old, new in zip(own, wanted, strict=False)]
    return View(lambda x: broadcast_to(x, shape))


@covers("expand_as", OPERATIONS)
def expand_as(input: Tensor, other: Any) -> View:
    return expand(input, other.shape)


def getitem(input: Tensor, index: Any) -> View | Tensor:
    items = index if isinstance(index, tuple) else (index,)
    if all(item is None or item is ... or isinstance(item, int | slice) for item in items):
        return View(lambda x: x[index])
    return input[index]


@covers("narrow", OPERATIONS)
def narrow(input: Tensor, dim: int, start: int, length: int) -> View:
    axis = as_axis(dim, input.ndim)
    first = start + input.shape[axis] * (start < 0)
    if not 0 <= first <= first + length <= input.shape[axis]:
        raise ValueError(f"{length} cells from {start} do not lie in axis {dim} of {input.shape}")
    return View(lambda x: x[along(axis, slice(first, first + length))])


@covers("split", OPERATIONS)
def split(input: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[View, ...]:
    size, lengths = input.shape[as_axis(dim, input.ndim)], split_size_or_sections
    if not is_sequence(lengths):
        step = integer(lengths, "The size of a split", 1)
        lengths = [min(step, size - start) for start in range(0, max(size, 1), step)]
    if sum(lengths) != size:
        raise ValueError(f"split's sizes {lengths} do not add up to axis {dim} of {input.shape}")
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(narrow(input, dim, *span) for span in zip(starts, lengths, strict=False))


@covers("chunk", OPERATIONS)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[View, ...]:
    size = input.shape[as_axis(dim, input.ndim)]
    return split(input, max(-(-size // integer(chunks, "chunks", 1)), 1), dim)


@covers("cat concat concatenate", OPERATIONS)
def cat(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    return joining.concatenate(tensors, dim)


@covers("stack", OPERATIONS)
def stack(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    return joining.stack(tensors, dim)


@covers("clone", OPERATIONS)
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    return asarray(input)


@covers("zeros_like", OPERATIONS)
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return zeros(input.shape, dtype=input.dtype if dtype is None else numpy_dtype(dtype))


@covers("to type_as", OPERATIONS)
def to(input: Tensor, *targets: Any, device: Any = None, dtype: Any = None) -> Tensor:
    """Each target is a device, a dtype, or a tensor that has both."""
    for target in targets:
        if isinstance(target, str) or is_a(target, "torch", "device"):
            device = target
        else:
            device, dtype = getattr(target, "device", device), getattr(target, "dtype", target)
    if device is not None and sys.modules["torch"].device(device).type != "cpu":
        raise TypeError(f"Tensor.to cannot move a dsparse.Tensor from the CPU to {device}")
    wanted = input.dtype if dtype is None else numpy_dtype(dtype)
    return input if wanted == input.dtype else input.astype(wanted)


OPERATIONS |= {
    "float": lambda input: to(input, dtype=np.float32),
    "double": lambda input: to(input, dtype=np.float64),
    "cpu": lambda input: input,
    "detach": lambda input: input,
    "numpy": lambda input: np.asarray(input),
    "dim": lambda input: input.ndim,
    "numel": lambda input: math.prod(input.shape),
    "is_floating_point": lambda input: input.dtype.kind == "f",
}
