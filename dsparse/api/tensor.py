"""The public class. Each method hands over to the module that does the work."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import dask.threaded

from dsparse.api.array_like import ArrayLike
from dsparse.common.arguments import as_axes
from dsparse.display.explain import explain
from dsparse.display.facts import tensor_text
from dsparse.display.plan import Plan
from dsparse.display.tensor_html import tensor_html
from dsparse.engine.compute import compute_nodes, persist_node
from dsparse.engine.planning import plan_node
from dsparse.interop import export, pickling
from dsparse.io.write import write
from dsparse.model.grid import Grid
from dsparse.model.node import Node, bottom_up
from dsparse.model.settings import rewrites_are_on
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.nodes.sources.resident import GridTemplate
from dsparse.plan.chunks import KEEP, Chunks, parse_chunks
from dsparse.run.graph import Graph, build_graph
from dsparse.run.progress import progress_bar
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, Shape


class Tensor(ArrayLike):
    """A lazy, immutable N-dimensional array in dense, sparse and ultra-sparse blocks.

    Make one with `asarray`, `from_coo`, `read` and the like. It is a Dask collection.

    >>> import dsparse as ds
    >>> a = ds.asarray([[1, 0], [2, 3]])
    >>> (a @ a.T).to_numpy()
    array([[ 1,  2],
           [ 2, 13]])
    """

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError(f"To make a tensor from a {type(node).__name__}, use dsparse.asarray()")
        self._node = node
        self._graph: tuple[Grid, bool, Graph] | None = None

    @property
    def shape(self) -> Shape:
        """The length of each axis.

        >>> import dsparse as ds
        >>> (ds.zeros((10**9, 5)) @ ds.eye(5, 3)).shape
        (1000000000, 3)
        """
        return self._node.shape

    @property
    def ndim(self) -> int:
        """How many axes the tensor has.

        >>> import dsparse as ds
        >>> ds.eye(3).sum(axis=0).ndim
        1
        """
        return len(self._node.shape)

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the values.

        >>> import dsparse as ds
        >>> (ds.eye(3) > 0).dtype
        dtype('bool')
        """
        return self._node.dtype

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The lengths of the blocks along each axis, as `dask.array` gives them.

        >>> import dsparse as ds
        >>> ds.eye(5, chunks=(2, -1)).chunks
        ((2, 2, 1), (5,))
        """
        return plan_node(self._node).chunks

    def _resident(self, name: str) -> Grid:
        if not self._node.is_resident:
            raise AttributeError(
                f"{name} is not known for a lazy tensor; call persist() or compute() first"
            )
        return plan_node(self._node)

    @property
    def nnz(self) -> int:
        """How many values are not zero. The tensor must be in memory or persisted.

        >>> import dsparse as ds
        >>> (2 * ds.eye(3)).persist().nnz
        3
        """
        return sum(part.nnz for part in self._resident("nnz").parts.values())

    @property
    def nbytes(self) -> int:
        """The bytes stored. The tensor must be in memory or persisted.

        >>> import dsparse as ds
        >>> ds.from_coo([[5], [7]], 1.0, shape=(10**9, 10**9)).nbytes < 100
        True
        """
        return int(self._resident("nbytes").nbytes)

    @property
    def formats(self) -> dict[str, int]:
        """How many blocks have each format. The tensor must be in memory or persisted.

        The formats are "dense", "rowsparse", "csr" and "hypersparse", which an empty block has.

        >>> import dsparse as ds
        >>> ds.asarray([[1.0, 2.0], [0.0, 0.0]], chunks=(1, 2)).formats
        {'dense': 1, 'hypersparse': 1}
        """
        grid = self._resident("formats")
        counts = Counter[str]((p.summary or p.source.value).format for p in grid.parts.values())
        counts["hypersparse"] += grid.cells - len(grid.parts)
        return dict(+counts)

    @property
    def T(self) -> "Tensor":
        """The tensor with its axes reversed.

        >>> import dsparse as ds
        >>> ds.zeros((2, 3, 4)).T.shape
        (4, 3, 2)
        """
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        """The tensor with its last two axes swapped.

        >>> import dsparse as ds
        >>> ds.zeros((2, 3, 4)).mT.shape
        (2, 4, 3)
        """
        if self.ndim < 2:
            raise ValueError(f"mT needs two axes or more, but the tensor has shape {self.shape}")
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: Any) -> "Tensor":
        """Permute the axes, as `ndarray.transpose` does. No value is moved until one must be.

        >>> import dsparse as ds
        >>> ds.zeros((2, 3, 4)).transpose(1, 2, 0).shape
        (3, 4, 2)
        """
        order = as_axes(axes[0] if len(axes) == 1 else axes or None, self.ndim)
        return Tensor(transposed(self._node, order, is_shown=True))

    def rechunk(self, chunks: Chunks = "auto") -> "Tensor":
        """The same values in other blocks. An axis given None, or left out of a dict, is kept.

        >>> import dsparse as ds
        >>> ds.eye(4, chunks=2).rechunk({1: -1}).chunks
        ((2, 2), (4,))
        """
        return Tensor(Rechunk(self._node, parse_chunks(chunks, self.shape, unnamed=KEEP)))

    def explain(self) -> Plan:
        """What computing the tensor would run, and why. Print it, or read its fields.

        >>> import dsparse as ds
        >>> a = ds.eye(100)
        >>> step = ds.matmul(a, a, split="inner").explain().steps[-1]
        >>> step.op, step.split, step.reason
        ('matmul', 'inner', 'it was asked for')
        """
        return explain(self._node)

    def compute(self, *, progress: bool = False, **dask_options: Any) -> Any:
        """The same tensor with its blocks in this process; a NumPy scalar if it has no axes.

        `progress` draws a bar on stderr. Dask takes the other options, such as `scheduler`.

        >>> import dsparse as ds
        >>> (ds.eye(3) + ds.eye(3, k=1)).compute().nnz
        5
        >>> ds.eye(3).sum().compute(scheduler="sync")
        np.float64(3.0)
        """
        with progress_bar("compute", progress):
            return as_result(compute_nodes([self._node], dask_options)[0])

    def persist(self, *, progress: bool = False, **dask_options: Any) -> "Tensor":
        """The same tensor with its blocks held where they were computed. It waits for them.

        Later expressions start from those blocks and their real counts. Options are `compute`'s.

        >>> import dsparse as ds
        >>> a = (ds.eye(3) + ds.eye(3, k=1)).persist()
        >>> a.nnz, [step.op for step in (a @ a).explain().steps]
        (5, ['in memory', 'matmul'])
        """
        with progress_bar("persist", progress):
            return Tensor(persist_node(self._node, dask_options))

    def to_numpy(self) -> Array:
        """The values as a dense array, which is the caller's to change.

        >>> import dsparse as ds
        >>> ds.eye(2).to_numpy()
        array([[1., 0.],
               [0., 1.]])
        """
        return export.to_numpy(self._node)

    def to_scipy(self) -> Any:
        """A canonical `scipy.sparse.csr_array`, with int32 indices where they fit.

        >>> import dsparse as ds
        >>> matrix = ds.eye(3, k=1).to_scipy()
        >>> matrix.indptr.tolist(), matrix.indices.tolist()
        ([0, 1, 2, 2], [1, 2])
        """
        return export.to_scipy(self._node)

    def to_coo(self) -> tuple[Array, Array]:
        """The (ndim, n) coordinates and the n values of the non-zeros, in C order.

        >>> import dsparse as ds
        >>> coords, values = ds.asarray([[0, 0, 5.0], [7, 0, 0]]).to_coo()
        >>> coords.tolist(), values.tolist()
        ([[0, 1], [2, 0]], [5.0, 7.0])
        """
        return export.to_coo(self._node)

    def to_sites(self) -> tuple[Array, Array]:
        """The sites with any non-zero and their features, as `from_sites` takes them.

        >>> import dsparse as ds
        >>> coords, features = ds.asarray([[0, 0], [0, 5.0], [0, 0]]).to_sites()
        >>> coords.tolist(), features.tolist()
        ([[1]], [[0.0, 5.0]])
        """
        return export.to_sites(self._node)

    def to_dask(self, chunk_type: Literal["numpy", "scipy", "sparse"] = "numpy") -> Any:
        """A lazy `dask.array` of NumPy, SciPy or pydata/sparse chunks.

        >>> import dsparse as ds
        >>> ds.eye(4, chunks=2).to_dask().cumsum(axis=1)[1].compute()
        array([0., 1., 1., 1.])
        """
        return export.to_dask(self._node, chunk_type)

    def to_pydata(self) -> Any:
        """A pydata/sparse `COO` array.

        >>> import dsparse as ds
        >>> ds.eye(2).to_pydata().coords.tolist()
        [[0, 1], [0, 1]]
        """
        return export.to_pydata(self._node)

    def to_torch(self, layout: Literal["coo", "csr", "dense"] = "coo") -> Any:
        """A torch tensor on the CPU. `layout` may also be torch's own, such as `torch.strided`.

        >>> import dsparse as ds
        >>> ds.eye(2).to_torch().indices().tolist()
        [[0, 1], [0, 1]]
        """
        return export.to_torch(self._node, layout)

    def to_arrow(self, names: Sequence[str] | None = None) -> Any:
        """A `pyarrow.Table` of the non-zeros: i0, i1, ... or `names`, and value.

        >>> import dsparse as ds
        >>> ds.eye(2, k=1).to_arrow(["from", "to"]).to_pylist()
        [{'from': 0, 'to': 1, 'value': 1.0}]
        """
        return export.to_arrow(self._node, names)

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        overwrite: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> None:
        """Compute the tensor into a file or a store, a piece at a time and all or nothing.

        The format follows the name unless it is given; docs/files.md lists the formats and their
        `options`. `path` may be an fsspec URL, which takes `storage_options`.

        >>> import pathlib, tempfile, dsparse as ds
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ds.eye(2).write(path := pathlib.Path(folder, "eye.csv"))
        ...     path.read_text().split()
        ['i0,i1,value', '0,0,1.0', '1,1,1.0']
        """
        with progress_bar("write", progress):
            write(self._node, path, format=format, overwrite=overwrite, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        if (state := pickling.state_of(self._node)) is not None:
            return _load_pickle, (state,)
        # Inputs first, so that pickling a long chain never recurses along it.
        return _from_nodes, (list(bottom_up([self._node])),)

    def __repr__(self) -> str:
        return tensor_text(self._node)

    def _repr_html_(self) -> str:
        return tensor_html(self._node)

    def __dask_graph__(self) -> Graph:
        # Dask asks several times for each compute.
        grid, is_fusible = plan_node(self._node), rewrites_are_on()
        if self._graph is None or self._graph[:2] != (grid, is_fusible):
            self._graph = grid, is_fusible, build_graph(grid.parts.values())
        return self._graph[2]

    def __dask_keys__(self) -> list[Any]:
        return [part.source.key for part in plan_node(self._node).parts.values()]

    def __dask_tokenize__(self) -> Any:
        frame = GridTemplate(plan_node(self._node))
        return "dsparse", frame.cuts, frame.fine_cuts, frame.dtype.str, frame.cells

    @property
    def __dask_optimize__(self) -> Callable[..., Any]:
        # One of its own for each tensor: Dask regroups the results of collections that share one.
        return partial(_unchanged)

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _from_blocks, (GridTemplate(plan_node(self._node)),)

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _from_graph, (GridTemplate(plan_node(self._node)),)


def _load_pickle(state: dict[str, Any]) -> Tensor:
    """Stored pickles of in-memory tensors name this as `dsparse._load_pickle`, for good."""
    return Tensor(pickling.node_of(state))


_load_pickle.__module__ = "dsparse"


def _from_nodes(nodes: Sequence[Node]) -> Tensor:
    return Tensor(nodes[-1])


def _unchanged(graph: Any, keys: Any, **options: Any) -> Any:
    return graph


def as_result(node: Node) -> Any:
    return Tensor(node) if node.shape else export.to_numpy(node)[()]


def _from_blocks(blocks: Sequence[Block], frame: GridTemplate) -> Any:
    return as_result(frame.of_blocks(blocks))


def _from_graph(
    graph: Mapping[Any, Any], frame: GridTemplate, *, rename: Mapping[str, str] | None = None
) -> Tensor:
    return Tensor(frame.of_graph(graph, rename))
