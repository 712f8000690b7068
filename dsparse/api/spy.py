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
    """Draw the density of the non-zeros, and return the matplotlib `Axes`: `ax`, or a new one.

    The longer side has up to `bins` bins, counted where the blocks are. `axes` names the axes
    that run down and across, by default the two longest; the others are summed over.

    >>> import dsparse as ds
    >>> ds.spy(ds.random((10**9, 10**9), 1e-15, seed=0)).get_title()
    '1,000,000,000 x 1,000,000,000\\n1,000 non-zeros'
    """
    return draw_density(as_node(a), bins, axes, ax, progress)
