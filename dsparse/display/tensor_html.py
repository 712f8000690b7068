"""A tensor in a notebook: a table of what is known, and its blocks coloured by format."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dsparse.display import facts
from dsparse.display.facts import BlockCounts, Counts
from dsparse.display.markup import FAINT, FONT, RULE, Markup, cell, table, tag
from dsparse.display.words import format_shape, hedged
from dsparse.model.grid import Grid
from dsparse.model.node import Node
from dsparse.model.statistics import GUESSED
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.memory import format_bytes

_UNKNOWN, _EMPTY = "not computed", "empty"

# From Okabe and Ito's palette, which stays distinct for the colour-blind.
COLOURS = {
    "dense": "#d55e00",
    "rowsparse": "#e69f00",
    "csr": "#0072b2",
    "hypersparse": "#56b4e9",
    _UNKNOWN: "#a0a0a0",
    _EMPTY: "transparent",
}

_LONG_SIDE, _MIN_SIDE = 160, 24  # pixels
_MAX_DRAWN = 24  # blocks drawn along an axis; beyond that, neighbours merge
_EVEN_SHARE = 0.4  # this share of a side is divided evenly, so that the thinnest block shows


def tensor_html(node: Node) -> str:
    grid = facts.planned_grid(node)
    blocks = [facts.known_counts(part) for part in grid.parts.values()] if grid else []
    counts = facts.total_counts(grid, blocks) if grid else None
    rows = [
        [cell(name, heading=True), cell(value, wrap=True)]
        for name, value in _described(node, grid, counts)
    ]
    title = tag("div", tag("b", "dsparse.Tensor "), tag("span", facts.state_of(node), style=FAINT))
    sides = [table(*rows)]
    if grid and min(grid.shape, default=0):
        sides.append(_picture(grid, blocks))
    if values := facts.values_text(node, grid):
        sides.append(tag("pre", values))
    layout = "display:flex;flex-wrap:wrap;gap:8px 24px;align-items:flex-start;margin-top:4px"
    return str(tag("div", title, tag("div", *sides, style=layout), style=FONT))


def _described(node: Node, grid: Grid | None, counts: Counts | None) -> list[tuple[str, str]]:
    cells = math.prod(node.shape)
    rows = [
        ("Shape", format_shape(node.shape)),
        ("Dtype", str(node.dtype)),
        ("Chunks", facts.format_chunks(grid.chunks) if grid else "unknown"),
    ]
    if counts:
        density = f" (density {counts.nnz / cells:.3g})" if cells else ""
        rows.append(("Non-zeros", f"{counts.nnz:,}{density}"))
        rows.append(("Stored", format_bytes(counts.nbytes)))
    elif grid and grid.statistics.basis not in ("", GUESSED):
        # Not the non-zeros, since a fill such as that of x + 1 is not stored.
        rows.append(("Stored entries", hedged(round(grid.entries), grid.statistics.basis)[0]))
    return [*rows, ("If dense", format_bytes(cells * node.dtype.itemsize))]


def _drawn_axes(grid: Grid) -> list[int | None]:
    """The axes down and across: those with the most blocks, then the longest."""
    ranked = sorted(range(len(grid.shape)), key=lambda a: (len(grid.cuts[a]), grid.shape[a], a))
    return [None, None, *sorted(ranked[-2:])][-2:]


def _bands(cuts: Sequence[int], pixels: float) -> tuple[Array, Array]:
    """The cuts to draw, as indices into `cuts`, and their positions in pixels."""
    kept = np.linspace(0, len(cuts) - 1, min(len(cuts), _MAX_DRAWN + 1)).round().astype(int)
    exact = np.array([cuts[place] / cuts[-1] for place in kept])
    return kept, pixels * ((1 - _EVEN_SHARE) * exact + _EVEN_SHARE * np.linspace(0, 1, len(kept)))


def _picture(grid: Grid, blocks: Sequence[BlockCounts | None]) -> Markup:
    axes = _drawn_axes(grid)
    cuts = [(0, 1) if axis is None else grid.cuts[axis] for axis in axes]
    longest = max(edges[-1] for edges in cuts)
    height, width = (
        max(_LONG_SIDE * edges[-1] / longest, _MIN_SIDE, 5 * min(len(edges) - 1, _MAX_DRAWN))
        for edges in cuts
    )
    (rows, tops), (columns, lefts) = _bands(cuts[0], height), _bands(cuts[1], width)

    kinds = [block.format if block else _UNKNOWN for block in blocks]
    drawn: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for index, kind in zip(grid.parts, kinds, strict=True):
        down, across = (0 if axis is None else index[axis] for axis in axes)
        place = bisect_right(rows, down) - 1, bisect_right(columns, across) - 1
        drawn[place][kind] += 1

    shapes = []
    for (row, column), kind_counts in drawn.items():
        spans = (
            f"{cuts[0][rows[row]]:,}:{cuts[0][rows[row + 1]]:,}",
            f"{cuts[1][columns[column]]:,}:{cuts[1][columns[column + 1]]:,}",
        )
        where = ", ".join(span for span, axis in zip(spans, axes, strict=True) if axis is not None)
        shapes.append(
            tag(
                "rect",
                tag("title", f"[{where}] {facts.format_formats(kind_counts)}"),
                x=f"{lefts[column]:.1f}",
                y=f"{tops[row]:.1f}",
                width=f"{lefts[column + 1] - lefts[column]:.1f}",
                height=f"{tops[row + 1] - tops[row]:.1f}",
                fill=COLOURS[kind_counts.most_common(1)[0][0]],
            )
        )
    lines = [f"M0 {top:.1f}H{width:.1f}" for top in tops]
    lines += [f"M{left:.1f} 0V{height:.1f}" for left in lefts]
    shapes.append(tag("path", d="".join(lines), stroke="currentColor", stroke_opacity=0.4))

    totals = Counter(kinds) + Counter({_EMPTY: grid.cells - len(kinds)})
    svg = tag(
        "svg",
        tag("g", *shapes, transform="translate(1 1)"),
        width=round(width) + 2,
        height=round(height) + 2,
        role="img",
        aria_label=f"Blocks: {facts.format_formats(totals)}",
        style="flex:none",
    )
    notes = [] if len(grid.shape) <= 2 else [f"axis {axes[0]} down, {axes[1]} across"]
    if grid.fine_cuts:
        notes.append("a block holds many chunks")
    if (len(rows) - 1) * (len(columns) - 1) < grid.cells:
        notes.append("a cell stands for several blocks")
    legend = [_legend_line(kind, totals[kind]) for kind in COLOURS if kind in totals]
    key = tag("div", *legend, *(tag("div", note, style=FAINT) for note in notes))
    return tag("div", svg, key, style="display:flex;gap:12px;align-items:flex-start;padding:4px 0")


def _legend_line(kind: str, count: int) -> Markup:
    swatch = (
        f"display:inline-block;width:10px;height:10px;margin-right:6px;border:{RULE};"
        f"background:{COLOURS[kind]}"
    )
    return tag("div", tag("span", style=swatch), f"{count:,} {kind}")
