"""What xarray needs in order to index and to save a tensor.

xarray takes every array that is a Dask collection for a `dask.array`, and has no protocol by which
one could say otherwise. So four of its methods are wrapped, once it meets a tensor. For any other
array they do what they did.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

from dsparse.model.node import Node
from dsparse_blocks.core.memory import require


def _is_tensor(array: Any) -> bool:
    return isinstance(getattr(array, "_node", None), Node)  # the class is in the layer above


def _outer_index(tensor: Any, key: tuple[Any, ...]) -> Any:
    """Each item indexes its own axis, where NumPy would pair up the arrays and move their axes."""
    for axis in reversed(range(len(key))):
        tensor = tensor[(*[slice(None)] * axis, key[axis])]
    return tensor


def _vectorized_index(tensor: Any, key: tuple[Any, ...]) -> Any:
    """The arrays pair up, and their axes come first."""
    order = sorted(range(len(key)), key=lambda axis: isinstance(key[axis], slice))
    return tensor.transpose(order)[tuple(key[axis] for axis in order)]


def _wrap_indexing(adapter: Any, name: str, index: Callable[[Any, tuple[Any, ...]], Any]) -> None:
    original = getattr(adapter, name)

    @functools.wraps(original)
    def get(self: Any, indexer: Any) -> Any:
        if _is_tensor(self.array):
            return index(self.array, indexer.tuple)
        return original(self, indexer)

    setattr(adapter, name, get)


def _wrap_indexers(variable: Any) -> None:
    """An indexer that holds a tensor is computed at once, as it is for the tensor's own `[]`."""
    original = variable._broadcast_indexes

    def computed(item: Any) -> Any:
        inner = getattr(item, "variable", item)  # of a DataArray
        is_lazy = isinstance(inner, variable) and _is_tensor(inner._data)
        return item.as_numpy() if is_lazy else item

    @functools.wraps(original)
    def broadcast(self: Any, key: Any) -> Any:
        return original(self, tuple(map(computed, key)) if type(key) is tuple else key)

    variable._broadcast_indexes = broadcast


def _dense_source(tensor: Any, target: Any) -> Any:
    if not hasattr(target, "chunks"):
        return tensor.to_dask()
    # A Zarr array. xarray has fitted it to the tensor's chunks, and smaller writes would race.
    largest = tuple(map(max, tensor.chunks))
    nbytes = math.prod(largest) * tensor.dtype.itemsize
    require(nbytes, f"A dense chunk of shape {largest}", "Call chunk() with smaller ones first.")
    return tensor.to_dask().rechunk(tensor.chunks)


def _wrap_saving(writer: Any) -> None:
    original = writer.sync

    @functools.wraps(original)
    def sync(self: Any, *arguments: Any, **options: Any) -> Any:
        self.sources = [
            _dense_source(source, target) if _is_tensor(source) else source
            for source, target in zip(self.sources, self.targets, strict=True)
        ]
        return original(self, *arguments, **options)

    writer.sync = sync


@functools.cache
def install() -> None:
    """xarray asks whether an array is a Dask collection before it needs any of these methods."""
    adapter = importlib.import_module("xarray.core.indexing").DaskIndexingAdapter
    _wrap_indexing(adapter, "_oindex_get", _outer_index)
    _wrap_indexing(adapter, "_vindex_get", _vectorized_index)
    _wrap_indexers(importlib.import_module("xarray").Variable)
    _wrap_saving(importlib.import_module("xarray.backends.common").ArrayWriter)
