"""Read an AnnData matrix."""

from collections.abc import Mapping
from typing import Any

from dsparse.common.fill_values import FillValue
from dsparse.io.common.containers import Container, clean_key
from dsparse.io.formats.anndata.layout import find_matrix
from dsparse.io.streaming.stripes import Matrix, open_matrix
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import DType


def open_tensor(
    path: str,
    *,
    format: str,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str = "X",
) -> Node:
    matrix = Matrix.at(Container.at(path, format, storage_options), find_matrix, clean_key(key))
    return open_matrix(matrix, dtype, chunks, fill_value)
