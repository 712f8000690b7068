"""Tensors that are zero but for some diagonals, or for none."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, integer, is_sequence
from dsparse.interop.convert import as_numbers
from dsparse.nodes.sources.diagonals import Diagonals, diagonal_run
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import value_dtype


def zeros(
    shape: int | Sequence[int], *, dtype: DTypeLike | None = None, chunks: Chunks = "auto"
) -> Tensor:
    """A tensor of zeros, which stores nothing.

    >>> import dsparse as ds
    >>> ds.zeros((10**12, 10**12)).nbytes
    0
    """
    sizes = as_shape(shape)
    return Tensor(
        in_memory_node(Block.empty(sizes, value_dtype(dtype or float)), parse_chunks(chunks, sizes))
    )


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """An N x M matrix with ones on diagonal `k`, as NumPy's `eye` gives.

    >>> import dsparse as ds
    >>> ds.eye(2, 3, k=1, dtype=int).to_numpy()
    array([[0, 1, 0],
           [0, 0, 1]])
    """
    shape = as_shape((integer(N, "N", 0), integer(N if M is None else M, "M", 0)))
    one = np.ones(1, value_dtype(dtype or float))
    return Tensor(
        Diagonals(
            [diagonal_run(shape, integer(k, "k"), one)], one.dtype, parse_chunks(chunks, shape)
        )
    )


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A matrix with these diagonals at these offsets, as SciPy's `diags_array` gives.

    A scalar fills its diagonal. Without `shape`, the matrix is the square that the first fits.

    >>> import dsparse as ds
    >>> ds.diags([1, -2], [0, 1], shape=(2, 3)).to_numpy()
    array([[ 1, -2,  0],
           [ 0,  1, -2]])
    """
    wanted = None if dtype is None else value_dtype(dtype)
    if not is_sequence(offsets):
        is_wrapped = isinstance(diagonals, list | tuple) and any(map(np.ndim, diagonals[:1]))
        diagonals, offsets = diagonals if is_wrapped else [diagonals], [offsets]  # type: ignore[list-item]
    places = [integer(offset, "Each of offsets") for offset in offsets]  # type: ignore[union-attr]
    if not is_sequence(diagonals) or len(diagonals) != len(places) or not places:
        raise ValueError(f"offsets={places} needs as many diagonals, and at least one")
    if len(set(places)) < len(places):
        raise ValueError(f"offsets={places} names a diagonal twice")
    lines = [np.atleast_1d(as_numbers(line, "diagonals", wanted)) for line in diagonals]
    sizes = as_shape((len(lines[0]) + abs(places[0]),) * 2 if shape is None else shape)
    if len(sizes) != 2:
        raise ValueError(f"shape={sizes} must have two axes")
    own = value_dtype(np.result_type(*lines)) if wanted is None else wanted
    made = []
    for offset, line in zip(places, lines, strict=True):
        if not -sizes[0] <= offset <= sizes[1]:
            raise ValueError(f"offsets holds {offset}, which is outside shape {sizes}")
        diagonal = diagonal_run(sizes, offset, line.astype(own))
        if line.ndim != 1 or (len(line) < diagonal.length and len(line) != 1):
            raise ValueError(
                f"diagonals has shape {line.shape} at offset {offset}, where a matrix of shape "
                f"{sizes} needs {diagonal.length} values"
            )
        made.append(diagonal)
    return Tensor(Diagonals(made, own, parse_chunks(chunks, sizes)))
