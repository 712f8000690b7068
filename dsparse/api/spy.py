"""A picture of where a tensor's non-zeros are."""

from collections.abc import Sequence
from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.display.spy import draw_density


def spy(
    a: Any,
    *,
    bins: int = 160,
    axes: Sequence[int] | None = None,
    ax: Any = None,
    progress: bool = False,
) -> Any:
    """Draw the density of the non-zeros of `a` now, and return the matplotlib `Axes`.

    bins: the most bins along the longer side. They are counted where the blocks are.
    axes: the two that run down and across, by default the longest. The others are summed over.
    ax, progress: the `Axes` to draw on, by default a new one; whether to show a progress bar.

    >>> ds.spy(ds.random((10**9, 10**9), 1e-15, seed=0)).get_title()
    '1,000,000,000 x 1,000,000,000\\n1,000 non-zeros'
    """
    return draw_density(as_node(a), bins, axes, ax, progress)
