"""Tensors from files. Only a header is read at the call; workers read the rest."""

import os
from collections.abc import Callable

from numpy.typing import DTypeLike

from dsparse.arguments import one_of
from dsparse.io.files import open_matrix_market, open_npy
from dsparse.plan.chunks import Chunks
from dsparse.plan.node import Node
from dsparse.tensor import Tensor
from dsparse_blocks.dtypes import DType, value_dtype

_OPENERS: dict[str, Callable[[str, DType | None, Chunks], Node]] = {
    "mtx": open_matrix_market,
    "npy": open_npy,
}
_ENDINGS = {".mtx": "mtx", ".mtx.gz": "mtx", ".mtx.bz2": "mtx", ".mm": "mtx", ".npy": "npy"}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A lazy tensor from a Matrix Market ("mtx") or NumPy ("npy") file.

    The format follows the name unless it is given. On a cluster, workers must see the same path.
    """
    name = os.fsdecode(path)
    if format is None:
        format = next((own for end, own in _ENDINGS.items() if name.lower().endswith(end)), None)
        if format is None:
            raise ValueError(
                f"The name {name!r} gives no format: it should end in one of "
                f"{', '.join(_ENDINGS)}, or else pass format="
            )
    one_of(format, "format", [*_OPENERS])
    return Tensor(_OPENERS[format](name, None if dtype is None else value_dtype(dtype), chunks))
