"""What is known or estimated about a planned tensor's entries, beyond their count."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import Array, Shape


class SiteBoxes(NamedTuple):
    """Sites in so many boxes of these extents, and in a rim so thick along each axis's two ends."""

    boxes: float
    extents: Shape
    border: Shape

    def border_share(self, sizes: Shape) -> float:
        inner = math.prod(
            max(size - 2 * own, 0) for size, own in zip(sizes, self.border, strict=True)
        )
        return (math.prod(sizes) - inner) / max(math.prod(sizes), 1)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each node derives one for its grid from its inputs'. They guide plans, and never answers."""

    # What the count of entries rests on, as `explain` words it. Empty if the count is exact.
    basis: str = ""
    # The mean entries of an occupied row, used until blocks exist that can be counted.
    expected_row_length: float = 1
    # Bytes that the blocks certainly take. Memory checks call it when the estimate does not fit.
    min_bytes: Callable[[], float] | None = None
    # For a matrix like a mesh's adjacency, that mesh's dimension. It bounds its powers' entries.
    mesh_dimension: float | None = None
    # For images, where the stored sites lie. It bounds the outputs of a chain of windows.
    site_boxes: SiteBoxes | None = None
    # For a stored matrix, count sketches of its rows and columns, to estimate products from.
    sketch: Array | None = None
    # A `Grid` with entries in about the same cells, which is sampled in this one's place.
    proxy: Any = None
    has_fill: bool = False  # whether blocks are likely to have a non-zero fill
    has_given_cuts: bool = False  # whether the cuts are the chunks of a user's dense Dask array

    def transpose(self, axes: Order) -> "Statistics":
        if self.sketch is None and self.proxy is None:
            return self
        sketch = None if self.sketch is None else self.sketch[list(axes)]
        return replace(self, sketch=sketch, proxy=self.proxy and self.proxy.transpose(axes))
