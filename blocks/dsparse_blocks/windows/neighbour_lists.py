"""The pairs of a window, kept, so that several layers and their gradients can walk them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.rows import store_rows
from dsparse_blocks.core.sorting import transpose_compressed
from dsparse_blocks.core.threads import Span, even_spans, map_spans, row_spans, span_count
from dsparse_blocks.windows.sites import neighbours
from dsparse_blocks.windows.window import Window

_TAP_NANOSECONDS = 5  # to look for one neighbour of one output


@dataclass(frozen=True, eq=False)
class NeighbourLists:
    """Compressed rows: for each output, each tap and the index of the input that it reads."""

    indptr: Array
    taps: Array
    sites: Array
    inputs: int  # how many there are

    @staticmethod
    def find(sites: Array, targets: Array, sizes: Shape, window: Window) -> "NeighbourLists":
        """For ascending input `sites` in images of `sizes`, and ascending output `targets`."""

        def find_span(first: int, stop: int) -> list[tuple[Array, ...]]:
            batches = neighbours(sites, targets[first:stop], sizes, window)
            return [(np.diff(x.indptr), x.taps.copy(), x.sites.copy()) for x in batches]

        spans = even_spans(len(targets), span_count(len(targets) * window.taps * _TAP_NANOSECONDS))
        found = [batch for batches in map_spans(find_span, spans) for batch in batches]
        require(sum(2 * taps.nbytes for _, taps, _ in found), "The neighbours of a layer's sites")
        lengths, taps, sources = map(np.concatenate, zip(*found, [np.zeros(0, INT64)] * 3))  # noqa: B905
        return NeighbourLists(offsets(lengths), taps, sources, len(sites))

    @staticmethod
    def of_runs(edges: Array) -> "NeighbourLists":
        """Output o reads all the inputs from edges[o] up to edges[o + 1]."""
        count = int(edges[-1])
        return NeighbourLists(edges, np.zeros(count, INT64), np.arange(count), count)

    @property
    def outputs(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def transposed(self) -> "NeighbourLists":
        """For each input, the outputs that read it."""
        if not len(self.sites):
            return NeighbourLists(
                np.zeros(self.inputs + 1, INT64), self.taps, self.sites, self.outputs
            )
        matrix = Block((self.outputs, self.inputs), (0, 1), self.taps, self.indptr, self.sites)
        indptr, sites, taps = store_rows(transpose_compressed(matrix)).compressed
        return NeighbourLists(indptr.astype(INT64), taps, sites.astype(INT64), self.outputs)

    def spans(self, count: int) -> list[Span]:
        """Spans of outputs, with about as many pairs each."""
        return list(dict.fromkeys(row_spans(self.indptr, count)))

    def rows(self, first: int, stop: int) -> tuple[Array, Array, Array]:
        return self.indptr[first : stop + 1], self.taps, self.sites
