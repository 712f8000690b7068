"""The direct method of convolution: which of its kernels suits an image, and their threads."""

import math

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, Shape, as_operand, is_finite
from dsparse_blocks.core.formats import convert
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.threads import even_spans, fine_span_count, map_spans
from dsparse_blocks.kernels.windows.channels import SITES_AT_ONCE
from dsparse_blocks.kernels.windows.gather import convolve_sites, convolve_taps
from dsparse_blocks.kernels.windows.lines import convolve_lines
from dsparse_blocks.windows.panels import Operands, panels_for, sorting_room
from dsparse_blocks.windows.scatter import can_scatter, scatter
from dsparse_blocks.windows.sites import neighbours, reached_sites
from dsparse_blocks.windows.window import Window

Counts = list[tuple[int, bool]]  # what each call of a kernel returned

# Sorting pairs by tap pays where each pair has much to multiply, and each tap has many pairs.
MANY_CHANNELS, _FEW_TAPS = 8, 128

# With few channels, the image is made dense once an output reads this many active sites on average:
# finding them costs more than multiplying zeros. Counting only a few taps bounds the memory.
_DENSE_FROM_READS, _MAX_COUNTED_TAPS = 1.2, 9

_SPAN_OVERHEAD = 4  # a span of outputs runs this many times the Python of most passes' spans

_WHAT = "A block of a convolution"


def convolve_directly(
    x: Block, weight: Array, bias: Array | None, window: Window, groups: int, targets: Array | None
) -> tuple[Block, bool]:
    """The result, and whether it holds a NaN."""
    x = convert(x, "rowsparse") if x.is_compressed else x
    by_taps = weight.shape[-2] >= MANY_CHANNELS and window.taps <= _FEW_TAPS
    reads = x.stored_rows * min(window.taps, _MAX_COUNTED_TAPS)
    if not by_taps and targets is None and reads >= _DENSE_FROM_READS * x.rows:
        x = convert(x, "dense")
    sites, sizes, filters = x.stored_row_ids(), x.shape[1:-1], weight.shape[-1]
    shape = (x.shape[0], *window.outputs(sizes), filters)
    scatters = targets is None and x.row_ids is not None and can_scatter(x.shape[0], sizes, window)
    by_lines = targets is None and x.row_ids is None and has_long_lines(sizes, window)
    weight = weight.reshape(window.taps, -1, filters)
    panels = panels_for(weight.shape, x.dtype, groups, 2 if by_taps or scatters or by_lines else 4)
    operands = (as_operand(x.values), *panels.operands(weight, bias))

    def gathered(reached: Array) -> tuple[Array, Counts]:
        out = allocate((len(reached), filters), x.dtype, _WHAT)
        return out, _gather(sites, reached, sizes, window, operands, by_taps, as_operand(out))

    reached = targets
    if scatters:
        reached, out, counts = scatter(sites, sizes, window, operands, filters, x.dtype)
    elif by_lines:
        out = allocate((math.prod(shape[:-1]), filters), x.dtype, _WHAT)
        counts, ends = _along_lines(x.shape[0], sizes, window, operands, as_operand(out))
        out[ends], counts[len(counts) :] = gathered(ends)
    elif reached is None and x.row_ids is None:
        out, counts = gathered(np.arange(math.prod(shape[:-1])))
    else:
        reached = reached_sites(sites, sizes, window) if reached is None else reached
        out, counts = gathered(reached)
    # The kernels count values that differ from the bias. Those are the entries if it is the fill.
    is_counted = bias is None or (targets is None and is_finite(bias))
    entries = sum(count for count, _ in counts) if is_counted else None
    fill = bias if targets is None else None
    y = Block(shape, tuple(range(x.ndim)), out, row_ids=reached, fill=fill, entries=entries)
    return y, any(has_nan for _, has_nan in counts)


def _gather(
    sites: Array,
    reached: Array,
    sizes: Shape,
    window: Window,
    operands: Operands,
    by_taps: bool,
    out: Array,
) -> Counts:
    def gather(first: int, stop: int) -> Counts:
        span, work = out[first:stop], sorting_room(window.taps * by_taps)
        return [
            convolve_taps(indptr, taps, sources, *operands, *work, span[rows])
            if by_taps
            else convolve_sites(indptr, taps, sources, *operands, span[rows])
            for rows, indptr, taps, sources in neighbours(sites, reached[first:stop], sizes, window)
        ]

    nanoseconds = len(reached) * (4 * window.taps + operands[1].nbytes * 0.001)
    spans = even_spans(len(reached), fine_span_count(nanoseconds / _SPAN_OVERHEAD))
    return [count for counts in map_spans(gather, spans) for count in counts]


def has_long_lines(sizes: Shape, window: Window) -> bool:
    """Whether a dense image goes by `convolve_lines`, but for the ends of its lines."""
    inner = len(range(*window.interior(-1, sizes[-1])))
    return inner >= SITES_AT_ONCE and 2 * inner >= window.outputs(sizes)[-1]


def _along_lines(
    images: int, sizes: Shape, window: Window, operands: Operands, out: Array
) -> tuple[Counts, Array]:
    """Fills the inner outputs of each line. Also returns the sites of all other outputs."""
    (*outputs, length), inner = window.outputs(sizes), range(*window.interior(-1, sizes[-1]))
    lines = np.arange(images, dtype=INT64)[:, None]  # that each line of outputs reads, by run
    for axis, count in enumerate(outputs):
        taps = window.offset(axis, 0) + np.arange(window.kernel[axis]) * window.dilation[axis]
        reads = (np.arange(count)[:, None] * window.stride[axis] + taps)[:, None]
        outer = lines[:, None, :, None]
        is_real = (outer >= 0) & (reads >= 0) & (reads < sizes[axis])
        lines = np.where(is_real, outer * sizes[axis] + reads, -1).reshape(len(lines) * count, -1)
    first_read = inner.start * window.stride[-1] + window.offset(-1, 0)
    starts = np.where(lines < 0, -1, lines * sizes[-1] + first_read)
    line = (length, inner.start, len(inner), window.stride[-1], window.dilation[-1])

    def convolve(first: int, stop: int) -> tuple[int, bool]:
        rows = out[first * length : stop * length]
        return convolve_lines(starts[first:stop], line, *operands, rows)

    spans = even_spans(len(starts), fine_span_count(len(out) * (4 + operands[1].nbytes * 0.004)))
    ends = np.array([*range(inner.start), *range(inner.stop, length)], INT64)
    return map_spans(convolve, spans), (np.arange(len(starts))[:, None] * length + ends).ravel()
