"""Checks of the options that several formats share."""

from typing import Any, TypeVar

from dsparse.common.arguments import as_shape, boolean
from dsparse_blocks.core.dtypes import Shape

Default = TypeVar("Default", bool, None)


def as_flag(value: Any, name: str, default: Default) -> bool | Default:
    return default if value is None else boolean(value, name)


def as_sizes(shape: Any, ndim: int, path: str) -> Shape | None:
    sizes = None if shape is None else as_shape(shape)
    if sizes is not None and len(sizes) != ndim:
        raise ValueError(f"shape={sizes} has {len(sizes)} axes, but {path} gives {ndim}")
    return sizes
