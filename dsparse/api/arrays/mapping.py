"""Users' own functions on entries and blocks, and blocks from users' own tasks."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import dask
import numpy as np
from numpy.typing import DTypeLike

from dsparse import export
from dsparse.arguments import as_shape
from dsparse.foreign import to_block
from dsparse.ops.asarray import as_node, asarray, chunk_to_block
from dsparse.ops.formulas import Opaque
from dsparse.ops.rechunk import as_asked
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.grid import Grid, uncut
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import borrowed, call, estimated, of_unknown_size
from dsparse.tensor import Tensor
from dsparse_blocks.block import Block
from dsparse_blocks.cells import Cells
from dsparse_blocks.dtypes import INT64, DType, Shape, value_dtype
from dsparse_blocks.export import entries
from dsparse_blocks.fills import store_out_fill
from dsparse_blocks.rows import compress


def _result_dtype(f: Any, dtype: DTypeLike | None, trial: Callable[[], Any]) -> DType:
    if not callable(f):
        raise TypeError(f"f must be a function, not {f!r}")
    if dtype is not None:
        return value_dtype(dtype)
    try:
        with np.errstate(all="ignore"):
            return to_block(trial(), None, copy=False).dtype
    except Exception as error:
        raise ValueError(
            f"f was tried on a single value to learn its dtype, and gave {error!r}. Give dtype=."
        ) from error


def map_entries(a: Any, f: Callable[..., Any], dtype: DTypeLike | None = None) -> Tensor:
    """`a` with its non-zeros replaced by `f(values, *coords)`. Zeros stay zero.

    `f` gets the non-zeros of a block in any order, with their int64 coordinates in the whole
    tensor. Without `dtype`, it is first tried on a one at the origin.

    >>> import dsparse as ds
    >>> ds.map_entries([[5, 0], [7, 9]], lambda values, i, j: values * (i != j)).to_numpy()
    array([[0, 0],
           [7, 0]])
    """
    node = as_node(a)
    origin = np.zeros((len(node.shape), 1), INT64)
    result = _result_dtype(f, dtype, lambda: f(np.ones(1, node.dtype), *origin))
    return Tensor(MapEntries(node, Opaque(f), result))


def _map_entries(block: Block, f: Opaque, origin: Shape, dtype: DType) -> Block:
    block = compress(store_out_fill(block))
    coords, values = entries(block)
    if not len(values):
        return Block.empty(block.shape, dtype)
    moved = [np.add(own, first, dtype=INT64) for own, first in zip(coords, origin, strict=True)]
    given = values.copy()
    found = np.asarray(f(given, *moved))
    if found.shape not in (values.shape, ()) or found.dtype.kind not in "biufc":
        raise ValueError(
            f"f must give a number for each of {len(values)} entries, but gave {found.dtype} of "
            f"shape {found.shape}"
        )
    # What f gives may be an array that it keeps.
    return Cells(block).filled(found.astype(dtype, copy=found is not given), None)


class MapEntries(Node):
    op = "map_entries"

    def __init__(self, source: Node, f: Opaque, dtype: DType) -> None:
        super().__init__(source.shape, dtype, source)
        self.f = f
        self.origin = (0,) * len(source.shape)  # the coordinates that `f` gets for the first cell

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for (index, part), box in zip(grid.parts.items(), grid.boxes.tolist(), strict=True):
            origin = tuple(first + own[0] for first, own in zip(self.origin, box, strict=True))
            source = call(self.op, _map_entries, part, self.f, origin, self.dtype, fuses=True)
            scratch = part.entries * INT64.itemsize * (len(box) + 2)
            known = (part.entries, part.bounds, scratch)
            parts[index] = estimated(source, part.shape, part.order, self.dtype, *known)
        made = Grid(self.shape, self.dtype, grid.cuts, parts, basis=grid.basis or "at most")
        made.fine_cuts = grid.fine_cuts
        made.take_pattern_from(grid)
        return made


def map_blocks(
    a: Any,
    f: Callable[[Any], Any],
    dtype: DTypeLike | None = None,
    *,
    chunk_type: Literal["numpy", "scipy", "sparse"] | None = None,
) -> Tensor:
    """`a` with each chunk replaced by `f(chunk)`: anything of that shape that `asarray` takes.

    Chunks are as `to_dask(chunk_type)` gives them: by default SciPy's for a matrix, and NumPy's
    for any other tensor. Those take memory by rows and by cells, so for huge shapes ask for
    "sparse". Without `dtype`, `f` is first tried on a chunk of a single one.

    >>> import dsparse as ds
    >>> ds.map_blocks([[1, 0], [0, 2]], lambda chunk: chunk.power(2)).to_numpy()
    array([[1, 0],
           [0, 4]])
    """
    node = as_node(a)
    kind = chunk_type or ("scipy" if len(node.shape) == 2 else "numpy")
    chunks = export.to_dask(node, kind)
    one = as_node(np.ones((1,) * len(node.shape), node.dtype))
    result = _result_dtype(f, dtype, lambda: f(export.to_dask(one, kind).compute(scheduler="sync")))
    name = f"map-blocks-{(own := Opaque(f)).identity}"
    return asarray(chunks.map_blocks(own, name=name, meta=chunks._meta), dtype=result)


def from_delayed(
    value: Any, shape: int | Sequence[int], dtype: DTypeLike, *, chunks: Chunks = "auto"
) -> Tensor:
    """A tensor from a `dask.delayed` value or a future, of anything in memory that `asarray` takes.

    `concatenate` joins several into a larger tensor.

    >>> import dask, scipy.sparse, dsparse as ds
    >>> ds.from_delayed(dask.delayed(scipy.sparse.eye_array)(3), (3, 3), float).sum().compute()
    np.float64(3.0)
    """
    if not hasattr(value, "key"):
        raise TypeError(f"value must be delayed or a future, not a {type(value).__name__}")
    lazy = dask.delayed(value)
    return Tensor(FromDelayed(lazy, value_dtype(dtype), parse_chunks(chunks, as_shape(shape))))


class FromDelayed(Node):
    op = "from delayed"

    def __init__(self, value: Any, dtype: DType, chunking: Chunking) -> None:
        super().__init__(chunking.shape, dtype)
        self.key, self.graph, self.chunking = value.key, dict(value.__dask_graph__()), chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype = self.shape, self.dtype
        source = call("from-delayed", chunk_to_block, borrowed(self.key, self.graph), shape, dtype)
        parts = {} if 0 in shape else {(0,) * len(shape): of_unknown_size(source, shape, dtype)}
        natural = Grid(shape, dtype, uncut(shape), parts, basis="a guess")
        return as_asked(natural, self.chunking, machine)
