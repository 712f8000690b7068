"""The names of observations and variables: the index of an AnnData data frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dsparse.io.common.containers import Container, clean_key, is_array, text_of
from dsparse.io.formats.anndata.layout import find_matrix, frames_of, member_at
from dsparse_blocks.core.dtypes import Array


def _index(frame: Any) -> Any:
    return frame if is_array(frame) else frame[text_of(frame.attrs.get("_index", "_index"))]


def length_of(frame: Any) -> int:
    index = _index(frame)
    return int((index if is_array(index) else index.get("codes", index.get("values"))).shape[0])


def _names(index: Any) -> Array:
    if not is_array(index):
        if "codes" in index:  # categorical; the code -1 marks a missing name
            categories = np.array([*_names(index["categories"]), None], object)
            return np.asarray(categories[index["codes"][:]])
        return np.where(index["mask"][:], np.array(None), _names(index["values"]))
    values = index[:]
    if values.dtype.names:  # before version 0.7, a frame was one array of records
        values = values[values.dtype.names[0]]
    return np.array(list(map(text_of, values)), object)


def read_labels(
    path: str, *, format: str, storage_options: Mapping[str, Any] | None, key: str = "X"
) -> list[Array | None]:
    key = clean_key(key)
    with Container.at(path, format, storage_options).root() as root:
        shape = find_matrix(root, key)[1].shape
        labels: list[Array | None] = [None] * len(shape)
        for axis, (name, size) in enumerate(zip(frames_of(key), shape, strict=False)):
            if (frame := member_at(root, name)) is not None:
                labels[axis] = names = _names(_index(frame))
                if (count := len(names)) != size:
                    raise ValueError(f"{name} has {count:,} names, but {key} has shape {shape}")
        return labels
