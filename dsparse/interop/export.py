"""Convert a tensor to other libraries' arrays. The caller may modify what is returned."""

import itertools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import dask
import dask.system
import dask.utils
import numpy as np
from dask.task_spec import Task

from dsparse.common.arguments import one_of
from dsparse.common.extras import optional_module
from dsparse.common.fill_values import FillValue, as_fill, as_fill_value
from dsparse.engine.compute import compute_nodes
from dsparse.engine.handover import plan_without_waiting
from dsparse.interop.arrow import names_to_write, to_table
from dsparse.model.grid import Cuts, Grid, all_cells, cell_shape, count_cells
from dsparse.model.machine import current_machine, local_threads
from dsparse.model.node import Node
from dsparse.model.part import digest, zero_part
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.plan.chunks import MAX_BLOCKS, parse_chunks
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse.run.graph import reference
from dsparse.run.queueing import exported_graph
from dsparse_blocks.core.block import Block, box_slices, slab_shape
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import INT64, Array, Shape, index_dtype
from dsparse_blocks.core.export import dense_view, entries, write_dense
from dsparse_blocks.core.fills import checked_refill, materialize_fill
from dsparse_blocks.core.formats import convert
from dsparse_blocks.core.ids import unravel
from dsparse_blocks.core.memory import TooLargeError, allocate, allocate_entries, require
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import drop_empty_rows, expand
from dsparse_blocks.core.threads import IdleThreads, even_spans, map_spans

ChunkType = Literal["numpy", "scipy", "scipy_matrix", "sparse"]

_STAY_SPARSE = "to_coo() and to_sites() give only the non-zeros."
_MIN_THREAD_ENTRIES = 1 << 17


def _placed_blocks(node: Node) -> tuple[list[Shape], list[Block], list[Block]]:
    """The blocks' origins, the blocks, and other tensors' blocks that may share their memory."""
    (result,), owners = compute_nodes([node], {})
    shared = [
        x for owner in owners for x in ([owner.whole] if owner.whole else owner.blocks.values())
    ]
    if result.whole is not None:
        return [(0,) * len(node.shape)], [result.whole], shared
    origins = [tuple(map(operator.getitem, result.cuts, index)) for index in result.blocks]
    return origins, list(result.blocks.values()), shared


def assembled(node: Node) -> tuple[Block, list[Block]]:
    """The tensor as one block, and the other tensors' blocks that may share its memory."""
    origins, blocks, shared = _placed_blocks(node)
    return assemble(node.shape, node.dtype, origins, blocks), shared


def gather(node: Node, fill_value: FillValue = 0) -> tuple[Block, list[Block]]:
    """Like `assembled`, but in C order and with `fill_value` as the fill."""
    fill = as_fill(as_fill_value(fill_value), node.dtype, node.shape)
    block, sources = assembled(node)
    return _in_c_order(block, fill), sources


def _in_c_order(block: Block, fill: Array | None = None) -> Block:
    if block.fill is not None or fill is not None:
        asked, own = (0 if x is None else x.flat[0] for x in (fill, block.fill))
        unstored = "zeros" if block.fill is None else "non-zero fill"
        what = f"Listing the {unstored} of a {block.shape} tensor, as cells that are not {asked},"
        remedy = "Slice or reduce it first."
        if block.fill is None or block.fill.size == 1:
            remedy += f" Or to leave those cells out, use to_coo(fill_value={own})."
        block = checked_refill(block, fill, what, remedy)
    return reorder(block, tuple(range(block.ndim)))


def _writable_unshared(array: Array, blocks: Sequence[Block]) -> Array:
    """`array` made writable, or a copy if that fails or it shares memory with a block."""
    buffers = [buffer for block in blocks for buffer in block.buffers().values()]
    if not any(map(np.may_share_memory, buffers, itertools.repeat(array))):
        with suppress(ValueError):
            array.setflags(write=True)
            return array
    require(array.nbytes, "A copy of the result")
    return array.copy()


def to_numpy(node: Node) -> Array:
    what = f"A dense array of shape {node.shape}"
    require(math.prod(node.shape) * node.dtype.itemsize, what, _STAY_SPARSE)
    origins, blocks, shared = _placed_blocks(node)
    is_whole = len(blocks) == 1 and blocks[0].shape == node.shape and blocks[0].format == "dense"
    if is_whole and (array := dense_view(blocks[0])).flags.c_contiguous:
        return _writable_unshared(array, shared)
    out = allocate(node.shape, node.dtype, what, zeros=True)
    for origin, block in zip(origins, blocks, strict=True):
        box = tuple(zip(origin, map(operator.add, origin, block.shape), strict=True))
        write_dense(block, out[box_slices(box)])
    return out


def _check_matrix(shape: Shape, caller: str, ranks: Sequence[int]) -> None:
    if len(shape) not in ranks:
        raise ValueError(f"{caller} needs a matrix, but the tensor has shape {shape}; use to_coo()")


def to_scipy(node: Node, fill_value: FillValue = 0) -> Any:
    _check_matrix(node.shape, "to_scipy()", (1, 2))
    fill = as_fill(as_fill_value(fill_value), node.dtype, node.shape)
    pointers = math.prod(node.shape[:-1]) * index_dtype(max(node.shape)).itemsize
    require(pointers, f"A csr_array of shape {node.shape}", _STAY_SPARSE)
    origins, blocks, shared = _placed_blocks(node)
    if len(blocks) > 1 and fill is None and _are_csr_stripes(node.shape, blocks):
        in_order = sorted(zip(origins, blocks, strict=True), key=lambda placed: placed[0])
        return _csr_array(_stacked_stripes([block for _, block in in_order]), node.shape)
    block = assemble(node.shape, node.dtype, origins, blocks)
    with IdleThreads(local_threads()):
        return _scipy_of(_in_c_order(block, fill), shared)


def _are_csr_stripes(shape: Shape, blocks: Sequence[Block]) -> bool:
    kinds = {(block.format, block.order, block.shape[1:], block.fill is None) for block in blocks}
    return kinds == {("csr", (0, 1), shape[1:], True)} and sum(b.rows for b in blocks) == shape[0]


def _stacked_stripes(blocks: Sequence[Block]) -> tuple[Array, Array, Array]:
    """The (data, indices, indptr) of the stacked CSR stripes, copied once by several threads."""
    rows = [0, *itertools.accumulate(block.rows for block in blocks)]
    starts = [0, *itertools.accumulate(len(block.values) for block in blocks)]
    index = index_dtype(max(rows[-1], blocks[0].columns, starts[-1]))
    indices, values = allocate_entries(starts[-1], index, blocks[0].dtype, "A csr_array")
    indptr = allocate(rows[-1] + 1, index, "A csr_array", zeros=True)

    def copy(stripe: int, following: int) -> None:
        run = slice(starts[stripe], starts[following])
        pointers, indices[run], values[run] = blocks[stripe].compressed
        ends = indptr[rows[stripe] + 1 : rows[following] + 1]
        np.add(pointers[1:], run.start, out=ends, dtype=index, casting="unsafe")

    with IdleThreads(min(local_threads(), 1 + starts[-1] // _MIN_THREAD_ENTRIES)):
        map_spans(copy, even_spans(len(blocks), len(blocks)))
    return values, indices, indptr


def _scipy_of(block: Block, sources: Sequence[Block]) -> Any:
    indptr, indices, values = convert(block, "csr").compressed
    index = index_dtype(max(*block.shape, len(values)))
    arrays = (values, indices.astype(index, copy=False), indptr.astype(index, copy=False))
    return _csr_array(tuple(_writable_unshared(array, sources) for array in arrays), block.shape)


def _csr_array(arrays: tuple[Array, ...], shape: Shape) -> Any:
    import scipy.sparse

    matrix = scipy.sparse.csr_array(arrays, shape=shape)
    matrix.has_canonical_format = True
    return matrix


def _stacked(coords: Sequence[Array], count: int) -> Array:
    stacked = allocate((len(coords), count), INT64, "The coordinates of the result")
    for row, axis in zip(stacked, coords, strict=True):
        row[:] = axis
    return stacked


def _coo_of(block: Block, sources: Sequence[Block]) -> tuple[Array, Array]:
    require(block.entries * block.ndim * 2 * INT64.itemsize, "The coordinates of the result")
    coords, values = entries(block)
    return _stacked(coords, len(values)), _writable_unshared(values, sources)


def to_coo(node: Node, fill_value: FillValue = 0) -> tuple[Array, Array]:
    return _coo_of(*gather(node, fill_value))


def to_sites(node: Node, fill_value: FillValue = 0) -> tuple[Array, Array]:
    if not node.shape:
        raise ValueError("to_sites() needs a last axis of features, but the tensor has shape ()")
    block, sources = gather(node, fill_value)
    block = expand(drop_empty_rows(block))
    coords = unravel(block.stored_row_ids(), block.row_shape)
    return _stacked(coords, block.stored_rows), _writable_unshared(block.values, sources)


def to_arrow(node: Node, names: Sequence[str] | None) -> Any:
    columns = names_to_write(node.shape, names)
    coords, values = to_coo(node)
    return to_table(list(coords), values, node.shape, columns)


def to_pydata(node: Node) -> Any:
    optional_module("sparse", "to_pydata()")
    block, sources = assembled(node)
    if block.fill is not None and block.fill.size > 1:  # pydata/sparse has only a scalar fill
        block = materialize_fill(block)
    return _pydata_of(reorder(block, tuple(range(block.ndim))), sources)


def _pydata_of(block: Block, sources: Sequence[Block]) -> Any:
    sparse = optional_module("sparse", "A pydata/sparse array")
    coords, values = _coo_of(block, sources)
    fill = None if block.fill is None else block.fill.ravel()[0]
    return sparse.COO(
        coords, values, block.shape, has_duplicates=False, sorted=True, fill_value=fill
    )


def to_torch(node: Node, layout: Any) -> Any:
    torch = optional_module("torch", "to_torch()")
    if isinstance(layout, torch.layout):
        names = {torch.sparse_coo: "coo", torch.sparse_csr: "csr", torch.strided: "dense"}
        layout = names.get(layout, layout)
    one_of(layout, "layout", ("coo", "csr", "dense"))
    if layout == "dense":
        return torch.from_numpy(to_numpy(node))
    if math.prod(node.shape) >= 2**63:
        raise ValueError(f"torch cannot count the cells of shape {node.shape}; use to_coo()")
    if layout == "coo":
        arrays = map(torch.from_numpy, to_coo(node))
        return torch.sparse_coo_tensor(
            *arrays, node.shape, is_coalesced=True, check_invariants=False
        )
    _check_matrix(node.shape, "to_torch('csr')", (2,))
    matrix = to_scipy(node)
    arrays = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*arrays, node.shape, check_invariants=False)


def _as_chunk(block: Block, chunk_type: str) -> Any:
    if chunk_type == "numpy":
        what = f"A dense chunk of shape {block.shape}"
        chunk = allocate(block.shape, block.dtype, what, zeros=True)
        write_dense(block, chunk)
        return chunk
    if chunk_type == "scipy":
        return _scipy_of(_in_c_order(block), [block])
    if chunk_type == "scipy_matrix":
        import scipy.sparse

        return scipy.sparse.csr_matrix(_as_chunk(block, "scipy"))
    return _pydata_of(_in_c_order(block), [block])


def _dense_cuts(grid: Grid) -> Cuts:
    """The grid's cuts, with more where a dense chunk would pass Dask's `array.chunk-size`."""
    cells = dask.utils.parse_bytes(dask.config.get("array.chunk-size")) // grid.dtype.itemsize
    slab = slab_shape(tuple(map(max, grid.chunks)), cells)
    axes = zip(grid.chunks, slab, strict=True)
    count = math.prod(sum(-(-n // step) for n in lengths) for lengths, step in axes)
    if count > MAX_BLOCKS:
        raise TooLargeError(
            f"A dense dask.array of shape {grid.shape} needs {count:,} chunks, and the limit is "
            f"{MAX_BLOCKS:,}. Use chunk_type='sparse'."
        )
    cuts = []
    for coarse, step in zip(grid.fine_cuts or grid.cuts, slab, strict=True):
        starts = (cut for span in itertools.pairwise(coarse) for cut in range(*span, step) or [0])
        cuts.append((*starts, coarse[-1]))
    return tuple(cuts)


def to_dask(node: Node, chunk_type: str) -> Any:
    import dask.array as da

    one_of(chunk_type, "chunk_type", get_args(ChunkType))
    if chunk_type.startswith("scipy"):
        _check_matrix(node.shape, f"chunk_type={chunk_type!r}", (2,))
    meta = _as_chunk(Block.empty((0,) * len(node.shape), node.dtype), chunk_type)
    _, grid = plan_without_waiting(node)
    if chunk_type == "scipy_matrix" and len(grid.chunks[1]) > 1:  # scanpy takes only whole rows
        _, grid = plan_without_waiting(Rechunk(node, parse_chunks(("auto", -1), node.shape)))
    cuts = _dense_cuts(grid) if chunk_type == "numpy" else grid.fine_cuts or grid.cuts
    if (count := count_cells(cuts)) > MAX_BLOCKS:
        raise ValueError(f"The tensor has {count:,} chunks, too many for Dask; rechunk it first")
    tiles = cut_tiles(grid, [spans_of(axis_cuts) for axis_cuts in cuts], current_machine())
    graph = exported_graph(tiles.values())
    identity = [(index, part.source.key, part.axes) for index, part in tiles.items()]
    name = f"to-dask-{digest(repr((chunk_type, node.dtype.str, cuts, identity)))}"
    for index in all_cells(cuts):
        part = tiles.get(index) or zero_part(cell_shape(cuts, index), node.dtype)
        graph[name, *index] = Task((name, *index), _as_chunk, reference(part), chunk_type)
    chunks = tuple(tuple(np.diff(axis_cuts).tolist()) for axis_cuts in cuts)
    return da.Array(graph, name, chunks, meta=meta)
