"""Counting a tensor's non-zeros in bins, and drawing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.common.arguments import integer, is_sequence
from dsparse.common.extras import optional_module
from dsparse.display.words import counted, format_shape
from dsparse.engine.planning import placed, plan_node
from dsparse.model.node import Node
from dsparse.model.part import new_task, opaque_part
from dsparse.plan.tree import tree_reduce
from dsparse.run.execute import evaluate, summary_task
from dsparse.run.progress import progress_bar
from dsparse_blocks.arrays.histogram import Bins, add_histograms, histogram
from dsparse_blocks.core.dtypes import Array, Shape

_MAX_BINS = 4096
_FAN_IN = 16
_MAX_ELONGATED = 4  # a longer picture is stretched to this ratio of its sides


def draw_density(node: Node, bins: int, axes: Sequence[int] | None, ax: Any, progress: bool) -> Any:
    if integer(bins, "bins", 1) > _MAX_BINS:
        raise ValueError(f"bins may be at most {_MAX_BINS}, not {bins}")
    sides = _sides(node.shape, _shown_axes(node.shape, axes), int(bins))
    if not isinstance(ax, optional_module("matplotlib.axes", "spy()", "plot").Axes | None):
        raise TypeError(f"ax must be a matplotlib Axes, not {ax!r}")
    with progress_bar("spy", progress), placed([node], {}):
        counts, nnz = _binned(node, sides)
    if ax is None:
        ax = optional_module("matplotlib.pyplot", "spy()").subplots(layout="compressed")[1]
    _draw(ax, node.shape, sides, counts)
    ax.set_title(f"{format_shape(node.shape)}\n{counted(nnz, 'non-zero')}", size="medium")
    return ax


def _shown_axes(shape: Shape, axes: Sequence[int] | None) -> list[int | None]:
    ndim = len(shape)
    if axes is None:
        chosen = sorted(sorted(range(ndim), key=shape.__getitem__)[-2:])
    else:
        named = [integer(axis, "Each of axes") for axis in (axes if is_sequence(axes) else [axes])]
        chosen = [axis % ndim for axis in named if -ndim <= axis < ndim]
        if len(named) not in (1, 2) or len(set(chosen)) < len(named):
            raise ValueError(f"axes={axes!r} must name one or two different axes of shape {shape}")
    return [None, None, *chosen][-2:]


def _extents(shape: Shape, axes: Sequence[int | None]) -> list[int]:
    return [1 if axis is None else max(shape[axis], 1) for axis in axes]


def _side_lengths(extents: Sequence[int]) -> list[float]:
    """The picture's height and width, as fractions of its longer side."""
    return [max(extent / max(extents), 1 / _MAX_ELONGATED) for extent in extents]


def _sides(shape: Shape, axes: Sequence[int | None], bins: int) -> tuple[Bins, ...]:
    """Bins of a whole number of indices each; uneven ones would draw stripes that are not there."""
    extents = _extents(shape, axes)
    widths = [
        -(-extent // math.ceil(bins * length))
        for extent, length in zip(extents, _side_lengths(extents), strict=True)
    ]
    return tuple(
        Bins(axis, width, -(-extent // width))
        for axis, width, extent in zip(axes, widths, extents, strict=True)
    )


def _binned(node: Node, sides: tuple[Bins, ...]) -> tuple[Array, int]:
    """The count of non-zeros in each bin, and their total."""
    grid, counts = plan_node(node), np.zeros([side.number for side in sides])
    terms = [
        summary_task("spy", histogram, part.inlined(), tuple(origin), sides)
        for part, origin in zip(grid.parts.values(), grid.boxes[:, :, 0].tolist(), strict=True)
    ]
    if not terms:
        return counts, 0
    root = tree_reduce(
        terms,
        lambda _: _FAN_IN,
        lambda group: opaque_part(new_task("spy-sum", add_histograms, group)),
    )
    (total,) = evaluate([root], {})
    counts.flat[total.ids] = total.counts
    return counts, total.nnz


def _draw(ax: Any, shape: Shape, sides: Sequence[Bins], counts: Array) -> None:
    import matplotlib as mpl
    import matplotlib.ticker

    shown = [side.axis for side in sides]
    extents = _extents(shape, shown)
    depth = math.prod(max(size, 1) for axis, size in enumerate(shape) if axis not in shown)
    heights, widths = (
        np.minimum(extent - np.arange(side.number) * side.width, side.width).astype(float)
        for side, extent in zip(sides, extents, strict=True)
    )
    density = np.ma.masked_equal(counts / np.outer(heights, widths) / float(depth), 0)
    vmax = float(density.max()) if counts.any() else 1.0
    vmin = min(float(density.min()) if counts.any() else 1.0, vmax / 10)

    # The pale end of the map is left out, since every colour must show against an empty bin.
    colours = mpl.colors.ListedColormap(mpl.colormaps["viridis_r"](np.linspace(0.25, 1, 256)))
    bottom, right = (float(side.width * side.number) - 0.5 for side in sides)
    image = ax.imshow(
        density,
        cmap=colours.with_extremes(bad="white"),
        norm=mpl.colors.LogNorm(vmin, vmax),
        extent=(-0.5, right, bottom, -0.5),
        origin="upper",
        aspect="auto",
        # With fewer pixels than bins, "nearest" would leave some bins out.
        interpolation="nearest" if max(counts.shape) <= 0.7 * min(ax.bbox.size) else "auto",
    )
    ax.set(ylim=(extents[0] - 0.5, -0.5), xlim=(-0.5, extents[1] - 0.5))
    height, width = _side_lengths(extents)
    ax.set_box_aspect(height / width)
    for ruler, axis in zip((ax.yaxis, ax.xaxis), shown, strict=True):
        if axis is None or not shape[axis]:
            ruler.set_ticks([])
        else:
            ruler.set_major_locator(
                mpl.ticker.MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
            )
            if shape[axis] < 10**15:  # SI prefixes beyond tera are unfamiliar
                ruler.set_major_formatter(mpl.ticker.EngFormatter(sep=""))
        ruler.set_label_text("" if axis is None else f"axis {axis}")
    if counts.any() and (depth > 1 or max(side.width for side in sides) > 1):
        ax.figure.colorbar(image, ax=ax, label="density")
