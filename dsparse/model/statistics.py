"""What is known or estimated about a planned tensor's entries, beyond their count."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dsparse.model.sample import Sample
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.core.survey import nonfinite_value


class SiteBoxes(NamedTuple):
    """A bound on an image's stored sites: they lie in a number of equal boxes, or in its border."""

    boxes: float  # how many boxes
    extents: Shape  # of each box, in sites
    border: Shape  # thickness at both ends of each spatial axis, where padding meets a fill

    def border_share(self, sizes: Shape) -> float:
        inner = math.prod(max(n - 2 * edge, 0) for n, edge in zip(sizes, self.border, strict=True))
        return (math.prod(sizes) - inner) / max(math.prod(sizes), 1)


GUESSED = "a guess"  # the `basis` of counts that nothing supports


@dataclass(frozen=True, eq=False)
class Statistics:
    """Derived by each node from those of its inputs. They affect plans, and at most rounding."""

    # How the entries were estimated, in the words that `explain` shows. Empty for an exact count.
    basis: str = ""
    # The mean entries of an occupied row, used until blocks exist that can be counted.
    expected_row_length: float = 1
    # A lower bound on the blocks' bytes. Memory checks call it when the estimate does not fit.
    min_bytes: Callable[[], float] | None = None
    # For a matrix like a mesh's adjacency, the mesh's dimension. Bounds the entries of its powers.
    mesh_dimension: float | None = None
    # For images, where the stored sites lie. It bounds the outputs of a chain of windows.
    site_boxes: SiteBoxes | None = None
    # For a stored matrix, count sketches of its rows and columns, to estimate products from.
    sketch: Array | None = None
    # A `Grid` with entries in about the same cells, which is sampled instead of this grid.
    proxy: Any = None
    # Where the entries of a file or a list lie, as seen before any block is made.
    sample: Sample | None = None
    has_fill: bool = False  # whether blocks are likely to have a non-zero fill
    # That fill, if it is likely to be infinite or NaN, and else 0. Such a fill absorbs what is
    # added to it, so that `a + row + column` is planned as sparse.
    nonfinite_fill: float = 0
    has_user_cuts: bool = False  # whether the cuts are the chunks of a user's dense Dask array

    def with_fill(self, fill: Array | None) -> "Statistics":
        """For a source that gives all its blocks this fill of one value."""
        if fill is None:
            return self
        return replace(self, has_fill=True, nonfinite_fill=nonfinite_value(fill))

    def transpose(self, axes: Order) -> "Statistics":
        if self.sketch is None and self.proxy is None and self.sample is None:
            return self
        sketch = None if self.sketch is None else self.sketch[list(axes)]
        sample = self.sample and Sample(self.sample.points[list(axes)], self.sample.weights)
        proxy = self.proxy and self.proxy.transpose(axes)
        return replace(self, sketch=sketch, proxy=proxy, sample=sample)
