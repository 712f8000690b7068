"""Tensors from coordinates."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import as_duplicates, as_shape
from dsparse.foreign import as_numbers
from dsparse.ops.asarray import graph_of, is_dask_array
from dsparse.ops.rechunk import as_asked
from dsparse.ops.resident import hold
from dsparse.plan.chunks import Chunking, Chunks, block_count, parse_chunks
from dsparse.plan.grid import Cuts, Grid, Index, cell_box, slab_cuts
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import Part, borrowed, bytes_for, call, estimated
from dsparse.tensor import Tensor
from dsparse_blocks import build
from dsparse_blocks.block import Block, Box, box_shape, slab_shape
from dsparse_blocks.crop import crop
from dsparse_blocks.dtypes import Array, DType, Shape, value_dtype
from dsparse_blocks.formats import settle
from dsparse_blocks.ids import run_starts

Entries = tuple[list[Array], Array]

# What a Dask chunk of unknown length is taken to hold.
_GUESSED_LENGTH = 1 << 20


def from_coo(
    coords: Any,
    values: Any,
    shape: int | Sequence[int],
    *,
    duplicates: Literal["sum", "max", "error"] = "sum",
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A tensor with `values` at `coords`, which is (ndim, n) or a tuple of arrays, in any order.

    `values` may be a scalar. Either may be a `dask.array`, and then stays lazy. An integer sum of
    duplicates that overflows raises.

    >>> import dsparse as ds
    >>> ds.from_coo([[0, 1, 0], [2, 0, 2]], [1, 5, 1], shape=(2, 3)).to_numpy()
    array([[0, 0, 2],
           [5, 0, 0]])
    """
    sizes = as_shape(shape)
    chunking, wanted = parse_chunks(chunks, sizes), None if dtype is None else value_dtype(dtype)
    axes = _coordinate_arrays(coords, len(sizes), sizes)
    values = values if is_dask_array(values) else as_numbers(values, "values", wanted)
    own = value_dtype(values.dtype) if wanted is None else wanted
    _check_lengths(axes, values)
    as_duplicates(duplicates, own)
    if any(map(is_dask_array, (*axes, values))):
        return Tensor(FromLazyCoo(axes, values, own, duplicates, chunking))
    count = np.shape(coords)[-1] if not axes and np.ndim(coords) == 2 else 1
    checked, numbers = _checked(
        sizes, own, values if axes else np.broadcast_to(values, count), *axes
    )
    block = build.from_entries(checked, numbers, sizes, duplicates)
    return Tensor(hold(build.unshared(block, [*axes, values]), chunking))


def from_sites(
    coords: Any,
    features: Any,
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A tensor with a row of `features` along its last axis at each of `coords`. Duplicates add.

    `coords` is (ndim - 1, n) and `features` is (n, shape[-1]).

    >>> import dsparse as ds
    >>> ds.from_sites([[2]], [[1.0, 2.0]], shape=(3, 2)).to_numpy()
    array([[0., 0.],
           [0., 0.],
           [1., 2.]])
    """
    sizes = as_shape(shape)
    if not sizes:
        raise ValueError("shape=() has no last axis for the features")
    chunking, wanted = parse_chunks(chunks, sizes), None if dtype is None else value_dtype(dtype)
    axes = [np.asarray(axis) for axis in _coordinate_arrays(coords, len(sizes) - 1, sizes)]
    rows = as_numbers(features, "features", wanted)
    expected = (*(axes[0].shape if axes else rows.shape[:1]), sizes[-1])
    if rows.shape != expected and (rows.size or math.prod(expected)):
        raise ValueError(
            f"features has shape {rows.shape}, but coords and shape {sizes} need {expected}"
        )
    numbers = rows.astype(value_dtype(rows.dtype) if wanted is None else wanted, copy=False)
    block = build.from_rows(_in_range(axes, sizes), numbers, sizes)
    return Tensor(hold(build.unshared(block, [*axes, rows]), chunking))


def _coordinate_arrays(coords: Any, count: int, shape: Shape) -> list[Any]:
    """An integer array, NumPy's or Dask's, for each of `count` axes."""
    if not isinstance(coords, tuple | list):
        coords = coords if is_dask_array(coords) else as_numbers(coords, "coords")
        if coords.ndim != 2 or coords.shape[0] != count:
            raise ValueError(
                f"coords has shape {coords.shape}, but shape {shape} needs ({count}, n)"
            )
    elif len(coords) != count:
        raise ValueError(f"coords has {len(coords)} arrays, but shape {shape} needs {count}")
    axes = []
    for number in range(count):
        axis, name = coords[number], f"coords[{number}]"
        axis = axis if is_dask_array(axis) else as_numbers(axis, name)
        if axis.ndim != 1:
            raise ValueError(f"{name} must have one axis, but has shape {axis.shape}")
        if axis.dtype.kind not in "iu" and axis.size:
            raise TypeError(f"{name} must hold integers, not {axis.dtype}")
        axes.append(axis)
    _check_lengths(axes, np.zeros(()))
    return axes


def _check_lengths(axes: Sequence[Any], values: Any) -> None:
    lengths = [axis.shape[0] for axis in axes]
    known = {length for length in lengths if not math.isnan(length)}
    if len(known) > 1:
        raise ValueError(f"The arrays of coords have different lengths: {lengths}")
    if values.ndim > 1 or any(known - {n} for n in values.shape if not math.isnan(n)):
        raise ValueError(f"values has shape {values.shape}, but coords has lengths {lengths}")


def _in_range(axes: Sequence[Array], shape: Shape) -> list[Array]:
    return [build.check_range(axis, shape[i], f"coords[{i}]") for i, axis in enumerate(axes)]


def _checked(shape: Shape, dtype: DType, values: Any, *axes: Array) -> Entries:
    numbers = np.asarray(values).astype(dtype, copy=False)
    _check_lengths(axes, numbers)
    return _in_range(axes, shape), np.broadcast_to(numbers, axes[0].shape) if axes else numbers


def _deal(
    shape: Shape, dtype: DType, cuts: Cuts, values: Any, *axes: Array
) -> dict[Index, Entries]:
    """One chunk's entries by cell. Duplicates stay, since a partial sum might overflow."""
    coords, numbers = _checked(shape, dtype, values, *axes)
    cells = [
        np.searchsorted(own[1:-1], axis, "right") for own, axis in zip(cuts, coords, strict=True)
    ]
    ids = np.ravel_multi_index(cells, [len(own) - 1 for own in cuts])
    by_cell = np.argsort(ids, kind="stable")
    return {
        tuple(int(cell[run[0]]) for cell in cells): ([axis[run] for axis in coords], numbers[run])
        for run in np.split(by_cell, run_starts(ids[by_cell])[1:])
        if len(run)
    }


def _pick(dealt: dict[Index, Entries], index: Index) -> Entries | None:
    return dealt.get(index)


def _collect(
    hands: list[Entries | None], box: Box, dtype: DType, duplicates: build.Duplicates
) -> Block:
    held = [hand for hand in hands if hand is not None]
    if not held:
        return Block.empty(box_shape(box), dtype)
    coords = [np.concatenate(axis) for axis in zip(*(own for own, _ in held), strict=True)]
    values = np.concatenate([own for _, own in held])
    # Built in the tensor's own coordinates, so that an error names the cell as the user knows it.
    return settle(
        crop(build.from_entries(coords, values, tuple(stop for _, stop in box), duplicates), box)
    )


class FromLazyCoo(Node):
    op = "from coordinates"

    def __init__(
        self,
        axes: Sequence[Any],
        values: Any,
        dtype: DType,
        duplicates: build.Duplicates,
        chunking: Chunking,
    ) -> None:
        import dask.array as da

        super().__init__(chunking.shape, dtype)
        self.duplicates, self.chunking = duplicates, chunking
        given = (values, *axes)
        self.lengths = next((a.chunks[0] for a in given if is_dask_array(a) and a.ndim), (-1,))
        is_known = not any(map(math.isnan, self.lengths))
        self.arrays = []
        for array in given:
            lazy = array.copy() if is_dask_array(array) else da.from_array(array.copy(), name=False)
            if lazy.ndim and is_known and not math.isnan(lazy.shape[0]):
                lazy = lazy.rechunk(self.lengths if self.lengths == (-1,) else (self.lengths,))
            elif lazy.ndim and lazy.numblocks != (len(self.lengths),):
                raise ValueError(
                    "coords and values have unknown chunk sizes and different numbers of chunks; "
                    "call compute_chunk_sizes() on them first"
                )
            self.arrays.append(lazy)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        lengths = [_GUESSED_LENGTH if math.isnan(n) else n for n in self.arrays[-1].chunks[0]]
        entry_bytes = dtype.itemsize + 8 * len(shape)
        count = block_count(bytes_for(shape, order, sum(lengths), dtype), machine)
        cuts = slab_cuts(shape, slab_shape(shape, -(-math.prod(shape) // int(count))))
        graphs = [(*graph_of(array), array.ndim) for array in self.arrays]
        dealt = []
        for chunk, length in enumerate(lengths):
            keys: list[Any] = [(name, chunk)[: 1 + ndim] for name, _, ndim in graphs]
            chunks = [borrowed(key, graph) for key, (_, graph, _) in zip(keys, graphs, strict=True)]
            source = call("deal", _deal, shape, dtype, cuts, *chunks)
            dealt.append(Part(source, (), (), length, length * entry_bytes))

        parts = {}
        cells = list(np.ndindex(*(len(own) - 1 for own in cuts)))
        for index in cells:
            hands = [
                Part(
                    call("pick", _pick, own, index),
                    (),
                    (),
                    0,
                    own.nbytes / len(cells),
                    inline=not machine.distant,
                )
                for own in dealt
            ]
            box = cell_box(cuts, index)
            source = call("from-coo", _collect, hands, box, dtype, self.duplicates)
            parts[index] = estimated(
                source, box_shape(box), order, dtype, sum(lengths) / len(cells)
            )
        return as_asked(Grid(shape, dtype, cuts, parts, basis="at most"), self.chunking, machine)
