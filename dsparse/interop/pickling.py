"""An in-memory tensor as builtins and NumPy arrays, so that its pickle names no dsparse class.

The state and its keys are a stored format, which every later release must read.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dsparse.model.grid import Grid, cell_box, measured
from dsparse.model.node import Node
from dsparse.model.part import Part, in_memory_part
from dsparse.nodes.arrays.transpose import Transpose, transposed
from dsparse.nodes.sources.resident import InMemory
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.crop import crop

_VERSION = 1
BLOCK_FIELDS = ("shape", "order", "values", "indptr", "indices", "row_ids", "fill")


def state_of(node: Node) -> dict[str, Any] | None:
    """The state to pickle, or None unless the blocks are in this process."""
    axes = tuple(range(len(node.shape)))
    while isinstance(node, Transpose):
        axes = tuple(node.axes[axis] for axis in axes)
        node = node.inputs[0]
    if not isinstance(node, InMemory):
        return None

    def fields(part: Part) -> dict[str, Any]:
        return {name: getattr(part.block, name) for name in BLOCK_FIELDS}

    grid = node.planned
    return {
        "version": _VERSION,
        "shape": grid.shape,
        "dtype": grid.dtype.name,
        "axes": axes,
        "cuts": grid.cuts,
        "fine_cuts": grid.fine_cuts,
        "whole": grid.whole and (grid.whole.source.key, fields(grid.whole)),
        "blocks": {
            index: (part.source.key, None if grid.whole else fields(part))
            for index, part in grid.parts.items()
        },
    }


def node_of(state: dict[str, Any]) -> Node:
    if state["version"] != _VERSION:
        raise ValueError(
            f"This pickle of a tensor has format version {state['version']}, and this release of "
            f"dsparse reads version {_VERSION}. Upgrade dsparse."
        )
    cuts = state["cuts"]
    whole: Any = state["whole"] and _part(*state["whole"])
    parts = {
        index: _part(key, fields)
        if fields
        else in_memory_part(crop(whole.block, cell_box(cuts, index)), key)
        for index, (key, fields) in state["blocks"].items()
    }
    grid = Grid(state["shape"], np.dtype(state["dtype"]), cuts, parts, measured(parts), whole)
    return transposed(InMemory(replace(grid, fine_cuts=state["fine_cuts"])), state["axes"], True)


def _part(key: Any, fields: dict[str, Any]) -> Part:
    block = Block(**fields)
    return in_memory_part(block.replace(entries=block.entries), key)
