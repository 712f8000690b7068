"""Tensors to files."""

import os
from collections.abc import Mapping
from typing import Any

from dsparse.common.arguments import boolean
from dsparse.io.registry import format_of, handler
from dsparse.model.node import Node


def write(
    node: Node,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    name = os.fsdecode(path)
    common = {"overwrite": boolean(overwrite, "overwrite"), "storage_options": storage_options}
    handler("write_tensor", format_of(name, format), common, options)(node, name)
