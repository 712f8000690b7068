"""The public class. Each method delegates to the module that does the work."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import dask.threaded

from dsparse.api.array_like import ArrayLike
from dsparse.api.scipy_like import ScipyLike
from dsparse.common.arguments import as_axes
from dsparse.common.callers import is_called_by
from dsparse.common.fill_values import FillValue
from dsparse.display.explain import explain
from dsparse.display.facts import tensor_text
from dsparse.display.plan import Plan
from dsparse.display.tensor_html import tensor_html
from dsparse.engine.compute import compute_node, persist_node
from dsparse.engine.handover import Handover, settle
from dsparse.engine.planning import placed, plan_node
from dsparse.interop import export, pickling, xarray_hooks
from dsparse.io.write import write
from dsparse.model.grid import Grid
from dsparse.model.machine import default_client
from dsparse.model.node import Node, bottom_up
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.nodes.sources.resident import GridTemplate
from dsparse.plan.chunks import KEEP, Chunks, parse_chunks
from dsparse.run.graph import Graph
from dsparse.run.progress import progress_bar
from dsparse.run.stragglers import writing
from dsparse.run.workers import warn_of_versions
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, Shape


class Tensor(ArrayLike, ScipyLike):
    """A lazy, immutable N-dimensional array in dense, sparse and ultra-sparse blocks.

    Make one with `asarray`, `from_coo`, `read` and the like. It is a Dask collection.

    >>> a = ds.asarray([[1, 0], [2, 3]])
    >>> (a @ a.T).to_numpy()
    array([[ 1,  2],
           [ 2, 13]])
    """

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError(f"To make a tensor from a {type(node).__name__}, use dsparse.asarray()")
        self._node = node

    @property
    def shape(self) -> Shape:
        """Return the length of each axis.

        >>> (ds.zeros((10**9, 5)) @ ds.eye(5, 3)).shape
        (1000000000, 3)
        """
        return self._node.shape

    @property
    def ndim(self) -> int:
        """Return the number of axes.

        >>> ds.eye(3).sum(axis=0).ndim
        1
        """
        return len(self._node.shape)

    @property
    def dtype(self) -> DType:
        """Return the NumPy dtype of the values.

        >>> (ds.eye(3) > 0).dtype
        dtype('bool')
        """
        return self._node.dtype

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """Return the lengths of the chunks along each axis, as `dask.array` gives them.

        >>> ds.eye(5, chunks=(2, -1)).chunks
        ((2, 2, 1), (5,))
        """
        return plan_node(self._node).chunks

    def _resident_grid(self, name: str) -> Grid:
        if not self._node.is_resident:
            raise AttributeError(
                f"{name} is not known for a lazy tensor; call persist() or compute() first"
            )
        return plan_node(self._node)

    @property
    def nnz(self) -> int:
        """Return the number of non-zeros. The tensor must be in memory or persisted.

        >>> (2 * ds.eye(3)).persist().nnz
        3
        """
        return sum(part.nnz for part in self._resident_grid("nnz").parts.values())

    @property
    def nbytes(self) -> int:
        """Return the number of bytes stored. The tensor must be in memory or persisted.

        >>> ds.from_coo([[5], [7]], 1.0, shape=(10**9, 10**9)).nbytes < 100
        True
        """
        return int(self._resident_grid("nbytes").nbytes)

    @property
    def formats(self) -> dict[str, int]:
        """Return how many blocks have each format. The tensor must be in memory or persisted.

        The formats are "dense", "rowsparse", "csr" and "hypersparse". Empty blocks are hypersparse.

        >>> ds.asarray([[1.0, 2.0], [0.0, 0.0]], chunks=(1, 2)).formats
        {'dense': 1, 'hypersparse': 1}
        """
        grid = self._resident_grid("formats")
        counts = Counter[str]((p.summary or p.source.value).format for p in grid.parts.values())
        counts["hypersparse"] += grid.cells - len(grid.parts)
        return dict(+counts)

    @property
    def T(self) -> "Tensor":
        """Return a lazy tensor with the axes reversed.

        >>> ds.zeros((2, 3, 4)).T.shape
        (4, 3, 2)
        """
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        """Return a lazy tensor with the last two axes swapped.

        >>> ds.zeros((2, 3, 4)).mT.shape
        (2, 4, 3)
        """
        if self.ndim < 2:
            raise ValueError(f"mT needs two axes or more, but the tensor has shape {self.shape}")
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: Any) -> "Tensor":
        """Return a lazy tensor with its `axes` permuted, or reversed. Values move only if needed.

        >>> ds.zeros((2, 3, 4)).transpose(1, 2, 0).shape
        (3, 4, 2)
        """
        order = as_axes(axes[0] if len(axes) == 1 else axes or None, self.ndim)
        return Tensor(transposed(self._node, order, is_shown=True))

    def rechunk(self, chunks: Chunks = "auto") -> "Tensor":
        """Return a lazy tensor of the same values in other chunks.

        chunks: as in `asarray`. An axis given None, or left out of a dict, keeps its chunks.

        >>> ds.eye(4, chunks=2).rechunk({1: -1}).chunks
        ((2, 2), (4,))
        """
        return Tensor(Rechunk(self._node, parse_chunks(chunks, self.shape, unnamed=KEEP)))

    def explain(self) -> Plan:
        """Return the `Plan` of what computing would run, and why. Print it, or read its fields.

        >>> a = ds.eye(100)
        >>> step = ds.matmul(a, a, split="inner").explain().steps[-1]
        >>> step.op, step.split, step.reason
        ('matmul', 'inner', 'it was asked for')
        """
        return explain(self._node)

    def compute(self, *, progress: bool = False, **dask_options: Any) -> Any:
        """Compute now, and return the tensor held in this process, or a NumPy scalar if it is 0-d.

        progress: whether to draw a progress bar on stderr.
        dask_options: passed to Dask, such as `scheduler`.

        >>> (ds.eye(3) + ds.eye(3, k=1)).compute().nnz
        5
        >>> ds.eye(3).sum().compute(scheduler="sync")
        np.float64(3.0)
        """
        with progress_bar("compute", progress):
            return as_result(compute_node(self._node, dask_options))

    def persist(self, *, progress: bool = False, **dask_options: Any) -> "Tensor":
        """Compute now, wait, and return the tensor with its blocks held where they were computed.

        Later expressions start from those blocks and their real counts.
        progress, dask_options: as in `compute`.

        >>> a = (ds.eye(3) + ds.eye(3, k=1)).persist()
        >>> a.nnz, [step.op for step in (a @ a).explain().steps]
        (5, ['in memory', 'matmul'])
        """
        with progress_bar("persist", progress):
            return Tensor(persist_node(self._node, dask_options))

    def to_numpy(self) -> Array:
        """Compute now, and return a dense NumPy array that the caller may change.

        >>> ds.eye(2).to_numpy()
        array([[1., 0.],
               [0., 1.]])
        """
        return export.to_numpy(self._node)

    def to_scipy(self, *, fill_value: FillValue = 0) -> Any:
        """Compute now, and return a canonical SciPy `csr_array`, with int32 indices if they fit.

        fill_value: it stores the cells that differ from this, zeros among them.

        >>> matrix = ds.eye(3, k=1).to_scipy()
        >>> matrix.indptr.tolist(), matrix.indices.tolist()
        ([0, 1, 2, 2], [1, 2])
        """
        return export.to_scipy(self._node, fill_value)

    def to_coo(self, *, fill_value: FillValue = 0) -> tuple[Array, Array]:
        """Compute now, and return the n non-zeros in C order: NumPy (ndim, n) coords and values.

        fill_value: list the cells that differ from this instead. NaN counts as equal to NaN.

        >>> coords, values = ds.asarray([[0, 0, 5.0], [7, 0, 0]]).to_coo()
        >>> coords.tolist(), values.tolist()
        ([[0, 1], [2, 0]], [5.0, 7.0])
        >>> ds.asarray([np.inf, 0, 3]).to_coo(fill_value=np.inf)
        (array([[1, 2]]), array([0., 3.]))
        """
        return export.to_coo(self._node, fill_value)

    def to_sites(self, *, fill_value: FillValue = 0) -> tuple[Array, Array]:
        """Compute now, and return NumPy coords and features of non-zero sites; see `from_sites`.

        fill_value: list the sites in which some cell differs from this instead.

        >>> coords, features = ds.asarray([[0, 0], [0, 5.0], [0, 0]]).to_sites()
        >>> coords.tolist(), features.tolist()
        ([[1]], [[0.0, 5.0]])
        """
        return export.to_sites(self._node, fill_value)

    def to_dask(self, chunk_type: export.ChunkType = "numpy") -> Any:
        """Return a lazy `dask.array`.

        chunk_type: "numpy", "scipy" (`csr_array`), "sparse" (pydata's), or "scipy_matrix", which
            is what scanpy needs: `csr_matrix` chunks of whole rows.

        >>> ds.eye(4, chunks=2).to_dask().cumsum(axis=1)[1].compute()
        array([0., 1., 1., 1.])
        """
        return export.to_dask(self._node, chunk_type)

    def to_pydata(self) -> Any:
        """Compute now, and return a pydata/sparse `COO` array.

        >>> ds.eye(2).to_pydata().coords.tolist()
        [[0, 1], [0, 1]]
        """
        return export.to_pydata(self._node)

    def to_torch(self, layout: Literal["coo", "csr", "dense"] = "coo") -> Any:
        """Compute now, and return a torch tensor on the CPU.

        layout: "coo", "csr", "dense", or the matching torch layout, such as `torch.strided`.

        >>> ds.eye(2).to_torch().indices().tolist()
        [[0, 1], [0, 1]]
        """
        return export.to_torch(self._node, layout)

    def to_arrow(self, names: Sequence[str] | None = None) -> Any:
        """Compute now, and return a `pyarrow.Table` with a row for each non-zero.

        names: the coordinate columns, by default i0, i1, ... The last column is "value".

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
        """Compute now into a file or a store, a piece at a time and all or nothing. Return None.

        path: a local path, or an fsspec URL, which takes the option `storage_options`.
        format, options: see docs/files.md. By default the format follows the name.
        overwrite, progress: whether to replace what is at `path`; whether to show a progress bar.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ds.eye(2).write(path := pathlib.Path(folder, "eye.csv"))
        ...     path.read_text().split()
        ['i0,i1,value', '0,0,1.0', '1,1,1.0']
        """
        with progress_bar("write", progress), placed([self._node], {}), writing():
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

    def __await__(self) -> Generator[Any, None, "Tensor"]:
        """Under an asynchronous `Client`, wait for the persisted blocks and count them."""
        yield from settle(self._node).__await__()
        return self

    @cached_property
    def _handover(self) -> Handover:
        return Handover(self._node)

    def __dask_graph__(self) -> Graph:
        if is_called_by(dask.is_dask_collection, "xarray"):
            # It asks at nearly every step, and only whether there is a graph, so plan none.
            xarray_hooks.install()
            return {}
        return self._handover.graph()

    def __dask_keys__(self) -> list[Any]:
        return [part.source.key for part in self._handover.grid().parts.values()]

    def __dask_tokenize__(self) -> Any:
        template = GridTemplate(self._handover.grid())
        return "dsparse", template.cuts, template.fine_cuts, template.dtype.str, template.cells

    @property
    def __dask_optimize__(self) -> Callable[..., Any]:
        # A new object each time: Dask regroups the results of collections that share an optimizer.
        return partial(_unchanged)

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # Dask asks for this whenever it is about to run the graph, and for nothing else.
        if (client := default_client()) is not None:
            warn_of_versions(client)
        return _from_blocks, (GridTemplate(self._handover.grid()),)

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _from_graph, (GridTemplate(self._handover.grid()),)


def _load_pickle(state: dict[str, Any]) -> Tensor:
    """Pickles of in-memory tensors refer to `dsparse._load_pickle`, so that name must stay."""
    return Tensor(pickling.node_of(state))


_load_pickle.__module__ = "dsparse"


def _from_nodes(nodes: Sequence[Node]) -> Tensor:
    return Tensor(nodes[-1])


def _unchanged(graph: Any, keys: Any, **options: Any) -> Any:
    return graph


def as_result(node: Node) -> Any:
    return Tensor(node) if node.shape else export.to_numpy(node)[()]


def _from_blocks(blocks: Sequence[Block], template: GridTemplate) -> Any:
    return as_result(template.of_blocks(blocks))


def _from_graph(
    graph: Mapping[Any, Any], template: GridTemplate, *, rename: Mapping[str, str] | None = None
) -> Tensor:
    return Tensor(template.of_graph(graph, rename))
