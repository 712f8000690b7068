"""Checks of the options that several formats share."""

from typing import Any, TypeVar

from dsparse.arguments import as_shape, boolean, integer
from dsparse_blocks.dtypes import Shape

Default = TypeVar("Default", bool, None)


def as_flag(value: Any, name: str, default: Default) -> bool | Default:
    return default if value is None else boolean(value, name)


def as_base(index_base: Any) -> int:
    if integer(index_base, "index_base") not in (0, 1):
        raise ValueError(f"index_base must be 0 or 1, not {index_base}")
    return int(index_base)


def as_sizes(shape: Any, ndim: int, path: str) -> Shape | None:
    sizes = None if shape is None else as_shape(shape)
    if sizes is not None and len(sizes) != ndim:
        raise ValueError(f"shape={sizes} has {len(sizes)} axes, but {path} gives {ndim}")
    return sizes
