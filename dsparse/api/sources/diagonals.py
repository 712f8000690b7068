"""Diagonal and banded matrices, and tensors of zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, check_device, integer, is_sequence
from dsparse.interop.convert import as_numbers, refuse_non_arrays
from dsparse.nodes.sources.diagonals import Diagonals, diagonal_run
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import value_dtype


def zeros(
    shape: int | Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return a tensor of zeros of `shape`, which stores nothing.

    dtype, chunks: as in `asarray`; float64 by default.
    device: None or "cpu".

    >>> ds.zeros((10**12, 10**12)).nbytes
    0
    """
    check_device(device)
    sizes = as_shape(shape)
    block = Block.empty(sizes, value_dtype(dtype or float))
    return Tensor(in_memory_node(block, parse_chunks(chunks, sizes)))


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return a lazy `N` x `M` matrix, square by default, with ones on diagonal `k`.

    dtype, chunks: as in `asarray`; float64 by default.
    device: None or "cpu".

    >>> ds.eye(2, 3, k=1, dtype=int).to_numpy()
    array([[0, 1, 0],
           [0, 0, 1]])
    """
    check_device(device)
    shape = as_shape((integer(N, "N", 0), integer(N if M is None else M, "M", 0)))
    one = np.ones(1, value_dtype(dtype or float))
    run = diagonal_run(shape, integer(k, "k"), one)
    return Tensor(Diagonals([run], one.dtype, parse_chunks(chunks, shape)))


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """Return a lazy matrix with `diagonals` at `offsets`, as SciPy's `diags_array` does.

    diagonals: a vector for each offset, or a scalar that is repeated along its diagonal.
    shape: by default the square that the first diagonal fits.
    dtype, chunks: as in `asarray`.

    >>> ds.diags([1, -2], [0, 1], shape=(2, 3)).to_numpy()
    array([[ 1, -2,  0],
           [ 0,  1, -2]])
    """
    target = None if dtype is None else value_dtype(dtype)
    if not is_sequence(offsets):
        refuse_non_arrays(diagonals, "diagonals")
        is_wrapped = isinstance(diagonals, list | tuple) and any(map(np.ndim, diagonals[:1]))
        diagonals, offsets = diagonals if is_wrapped else [diagonals], [offsets]  # type: ignore[list-item]
    ks = [integer(offset, "Each of offsets") for offset in offsets]  # type: ignore[union-attr]
    if not is_sequence(diagonals) or len(diagonals) != len(ks) or not ks:
        raise ValueError(f"offsets={ks} needs as many diagonals, and at least one")
    if len(set(ks)) < len(ks):
        raise ValueError(f"offsets={ks} names a diagonal twice")
    vectors = [np.atleast_1d(as_numbers(vector, "diagonals", target)) for vector in diagonals]
    sizes = as_shape((len(vectors[0]) + abs(ks[0]),) * 2 if shape is None else shape)
    if len(sizes) != 2:
        raise ValueError(f"shape={sizes} must have two axes")
    out_dtype = value_dtype(np.result_type(*vectors)) if target is None else target
    runs = []
    for offset, vector in zip(ks, vectors, strict=True):
        if not -sizes[0] <= offset <= sizes[1]:
            raise ValueError(f"offsets holds {offset}, which is outside shape {sizes}")
        diagonal = diagonal_run(sizes, offset, vector.astype(out_dtype))
        if vector.ndim != 1 or (len(vector) < diagonal.length and len(vector) != 1):
            raise ValueError(
                f"diagonals has shape {vector.shape} at offset {offset}, where a matrix of shape "
                f"{sizes} needs {diagonal.length} values"
            )
        runs.append(diagonal)
    return Tensor(Diagonals(runs, out_dtype, parse_chunks(chunks, sizes)))
