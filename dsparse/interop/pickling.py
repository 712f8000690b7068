"""An in-memory tensor as builtins and NumPy arrays, so that its pickle names no dsparse class.

The state and its keys are a stored format, which every later release must read.
"""

from typing import Any

import numpy as np

from dsparse.model.grid import cell_box
from dsparse.model.node import Node
from dsparse.model.statistics import SiteBoxes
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

    def fields(block: Block) -> dict[str, Any]:
        return {name: getattr(block, name) for name in BLOCK_FIELDS}

    return {
        "version": _VERSION,
        "name": node.name,
        "shape": node.shape,
        "dtype": node.dtype.name,
        "axes": axes,
        "cuts": node.cuts,
        "fine_cuts": node.fine_cuts,
        "site_boxes": node.site_boxes and tuple(node.site_boxes),
        "whole": node.whole and fields(node.whole),
        "blocks": {i: None if node.whole else fields(block) for i, block in node.blocks.items()},
    }


def node_of(state: dict[str, Any]) -> Node:
    if state["version"] != _VERSION:
        raise ValueError(
            f"This pickle of a tensor has format version {state['version']}, and this release of "
            f"dsparse reads version {_VERSION}. Upgrade dsparse."
        )
    cuts, whole = state["cuts"], state["whole"] and _block(state["whole"])
    blocks = {
        index: _block(fields) if fields else crop(whole, cell_box(cuts, index))
        for index, fields in state["blocks"].items()
    }
    known = {"name": state["name"], "fine_cuts": state["fine_cuts"]}
    known["site_boxes"] = state["site_boxes"] and SiteBoxes(*state["site_boxes"])
    known |= {"whole": whole} if whole else {}
    node = InMemory(state["shape"], np.dtype(state["dtype"]), cuts, blocks, **known)
    return transposed(node, state["axes"], is_shown=True)


def _block(fields: dict[str, Any]) -> Any:
    block = Block(**fields)
    return block.replace(entries=block.entries)
