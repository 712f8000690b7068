"""A user's matrix as a graph: its checks, its edges, and its rows if they are in this process."""

import math
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import where
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.blame import blaming
from dsparse.common.callers import warn_caller
from dsparse.common.fill_values import FillValue, as_fill, as_fill_value, dtype_with_fill
from dsparse.engine.keeping import kept_for_passes
from dsparse.engine.planning import plan_node
from dsparse.interop.convert import as_array, lists_entries
from dsparse.interop.export import assembled
from dsparse.interop.from_dask import is_dask_array
from dsparse.model.node import bottom_up
from dsparse.nodes.sources.resident import InMemory
from dsparse.run.execute import may_bypass_dask
from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.build import check_range
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import fits, require
from dsparse_blocks.core.rows import compress

_BYTES_A_NODE = 128  # about what an algorithm holds in this process
_FEWER_IDS = (
    "To drop unused ids, take `_, ids = ds.compact(a != no_edge, axis=(0, 1))` and pass "
    "`a[ids][:, ids]`."
)
_FEW_LISTED = 0.05  # below this share of the cells, a tensor's zeros are its background


def kept(tensor: Tensor) -> Tensor:
    """As `persist()`, unless the tensor is too large for that."""
    return Tensor(kept_for_passes(tensor._node))


class Adjacency:
    """A square real matrix with no NaN, whose edges are the cells that differ from `no_edge`."""

    def __init__(self, a: Any, no_edge: FillValue, call: str) -> None:
        self.no_edge = _as_no_edge(no_edge)
        is_listed = lists_entries(a._meta if is_dask_array(a) else a)
        with blaming(f"{call}(a, no_edge={no_edge})"):
            matrix = asarray(a, fill_value=self.no_edge if is_listed else 0, copy=False)
            as_fill(self.no_edge, dtype_with_fill(matrix.dtype, None, self.no_edge), ())
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"{call} needs a square matrix, but a has shape {matrix.shape}")
        if matrix.dtype.kind == "c":
            raise TypeError(f"{call} needs real weights, not {matrix.dtype}")
        self.nodes: int = matrix.shape[0]
        what = f"Holding values for each of {self.nodes:,} nodes"
        require(_BYTES_A_NODE * self.nodes, what, _FEWER_IDS)
        self.block = self._block_here(matrix)
        if self.block is None:
            matrix = kept(matrix)
            self.block = self._block_here(matrix)
        self.matrix = matrix
        if self.block is None:
            self._warn_of_background(isinstance(a, Tensor))
        self.least_weight = self._least_weight()
        if np.isnan(self.least_weight):
            raise ValueError(
                f"{call} got a weight that is NaN. If NaN means no edge, pass no_edge=np.nan."
            )

    def _block_here(self, matrix: Tensor) -> Block | None:
        """Just the edges as compressed rows or columns, if they are at hand and Dask may idle."""
        nodes = bottom_up([matrix._node])
        source = nodes[0]
        is_here = type(source) is InMemory and all(node.op == "transpose" for node in nodes[1:])
        if not (is_here and self.nodes and may_bypass_dask({}) and fits(2 * source.local_bytes)):
            return None
        block = source.whole if type(source) is InMemory else None
        block = assembled(source)[0] if block is None else block
        for node in nodes[1:]:
            block = node.run(block)
        no_edge = np.asarray(self.no_edge, np.result_type(block.dtype, self.no_edge))
        return None if differs(fill_array(block), no_edge).any() else compress(block)

    def _least_weight(self) -> float:
        """Or 0 if that is less. NaN if any edge's weight is."""
        if self.matrix.dtype.kind in "bu" or not self.nodes:
            return 0
        if self.block is not None:
            return float(self.block.values.min(initial=0))
        return min(float(self.weights(0).min()), 0.0)

    @property
    def is_edge(self) -> Tensor:
        matrix = self.matrix
        return matrix == matrix if math.isnan(self.no_edge) else matrix != self.no_edge

    def weights(self, absent: float) -> Tensor:
        """In float64, with `absent` where there is no edge."""
        matrix = self.matrix.astype(np.float64)
        return matrix if absent == self.no_edge else where(self.is_edge, matrix, absent)

    def as_nodes(self, ids: Any, name: str) -> Array:
        """One node or a list of them, as sorted distinct ids."""
        is_unindexed = isinstance(ids, Set | Iterator)
        array = np.atleast_1d(as_array(list(ids) if is_unindexed else ids, name))
        if array.ndim > 1:
            raise ValueError(
                f"{name} must be a node or a list of nodes, not of shape {array.shape}"
            )
        return np.unique(check_range(array, self.nodes, name)).astype(INT64)

    def _warn_of_background(self, is_tensor: bool) -> None:
        """A tensor's `fill_value` and its `no_edge` are easily given one without the other."""
        grid = plan_node(self.matrix._node)
        background = grid.statistics.nonfinite_fill
        is_mostly_zero = not grid.statistics.has_fill and grid.entries < _FEW_LISTED * self.nodes**2
        if background != self.no_edge and (np.isinf(background) or (is_tensor and is_mostly_zero)):
            other = "" if background else f", or make the tensor with fill_value={self.no_edge}"
            message = (
                f"The unlisted cells of a hold {background}, and count as edges because no_edge is "
                f"{self.no_edge}. If they are not edges, pass no_edge={background}{other}."
            )
            warn_caller(message)


def _as_no_edge(no_edge: Any) -> float:
    try:
        value = np.asarray(as_fill_value(no_edge)).item()
    except TypeError:
        value = None
    if not isinstance(value, int | float):
        raise TypeError(f"no_edge must be one real number, such as 0 or np.inf, not {no_edge!r}")
    return value
