"""The options that several formats share."""

from typing import Any, TypeVar

from dsparse.common.arguments import as_shape, boolean
from dsparse.model.node import Node
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.dtypes import Shape

Default = TypeVar("Default", bool, None)


def as_flag(value: Any, name: str, default: Default) -> bool | Default:
    return default if value is None else boolean(value, name)


def as_sizes(shape: Any, ndim: int, path: str) -> Shape | None:
    sizes = None if shape is None else as_shape(shape)
    if sizes is not None and len(sizes) != ndim:
        raise ValueError(f"shape={sizes} has {len(sizes)} axes, but {path} gives {ndim}")
    return sizes


def with_chunks(node: Node, chunks: Chunks) -> Node:
    """`chunks=` for a tensor that is rearranged after it is read."""
    chunking = parse_chunks(chunks, node.shape)
    return node if chunking.is_automatic else Rechunk(node, chunking)
