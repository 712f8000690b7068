"""Applying an element-wise function in runs, so that its temporaries stay in the cache."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dsparse_blocks.core.block import boxes, count_values, inverse, slab_shape, whole_box
from dsparse_blocks.core.cells import Reader
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.threads import even_spans, fine_span_count, map_spans

FEW_VALUES = 1 << 14  # no function takes long enough on these to share
_RUN_VALUES = 1 << 16  # of eight bytes
_WHAT = "The values of an element-wise operation"


class Function(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def nanoseconds(self) -> float:
        """For one value."""

    @property
    def itemsize(self) -> int:
        """Of the widest values that it makes, on the way or as its result."""

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        """The result, which is `out` if that is given and the function can write to it."""


def evaluate_in_runs(
    function: Function, operands: Sequence[Array | Reader], shape: Shape
) -> tuple[Array, int | None]:
    """The values, to be broadcast to `shape`, and perhaps their non-zeros. Readers are 1-d."""
    size = math.prod(shape)
    count = fine_span_count(size * function.nanoseconds) if size > FEW_VALUES else 1
    if count == 1 and size <= 2 * _RUN_VALUES:
        return function(*[x(slice(0, size)) if callable(x) else x for x in operands]), None
    result = allocate(shape, function.dtype, _WHAT)
    # Long runs hand Python's lock to other threads less often. Gathered operands are temporaries.
    itemsize = 8 if any(map(callable, operands)) else function.itemsize
    run_values = _RUN_VALUES * max(8 // itemsize, 1)
    run_count = math.ceil(size / run_values / count) * count
    runs = list(boxes(whole_box(shape), slab_shape(shape, -(-size // run_count))))

    def evaluate_span(first: int, stop: int) -> int:
        nonzeros = 0
        for box in runs[first:stop]:
            run = tuple([slice(*span) for span in box])
            out = result[run]
            values = function(*[_run_of(operand, run) for operand in operands], out=out)
            if values is not out:
                out[...] = values
            nonzeros += count_values(out.reshape(-1))
        return nonzeros

    return result, sum(map_spans(evaluate_span, even_spans(len(runs), count)))


def _run_of(operand: Array | Reader, run: tuple[slice, ...]) -> Array:
    if callable(operand):
        return operand(run[0])
    spans = zip(run[len(run) - operand.ndim :], operand.shape, strict=True)
    return operand[tuple([span if size > 1 else slice(None) for span, size in spans])]


def of_arrays(function: Function, *arrays: Array) -> Array:
    """function(*arrays), with its axes in memory in the order of the largest array's."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if math.prod(shape) <= FEW_VALUES:
        return function(*arrays)
    arrays = tuple(array[(None,) * (len(shape) - array.ndim)] for array in arrays)
    largest, order = max(arrays, key=np.size), tuple(range(len(shape)))
    if largest.shape == shape and not largest.flags.c_contiguous:
        order = tuple(sorted(order, key=lambda axis: -largest.strides[axis]))
    stored_shape = tuple(shape[axis] for axis in order)
    values, _ = evaluate_in_runs(function, [x.transpose(order) for x in arrays], stored_shape)
    return values.transpose(inverse(order))
