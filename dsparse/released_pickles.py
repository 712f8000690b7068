"""Loads the pickles of in-memory tensors that release d722fb3 wrote, which name its own classes.

Stand-ins for those classes catch the attributes, which become the state that `_load_pickle` takes.
"""

import importlib.machinery
import importlib.util
import sys
from typing import Any

from dsparse.api.tensor import Tensor, _load_pickle
from dsparse.interop.pickling import BLOCK_FIELDS
from dsparse.model.part import fresh_name
from dsparse.model.statistics import SiteBoxes


class _Attributes:
    pass


def _block(*arguments: Any) -> dict[str, Any]:
    return dict(zip(BLOCK_FIELDS, arguments, strict=False))


def _from_nodes(nodes: list[Any]) -> Tensor:
    """An InMemory node, and any transposes of it."""
    grid = nodes[0].grid
    state = {name: getattr(grid, name) for name in ("shape", "cuts", "fine_cuts")}
    state |= {"version": 1, "dtype": grid.dtype.name, "axes": tuple(range(len(grid.shape)))}
    whole = grid.whole and grid.whole.axes is None and grid.whole.source.value
    state |= {"name": fresh_name(), "whole": whole or None, "site_boxes": grid.spots}
    state["blocks"] = {i: None if whole else x.source.value for i, x in grid.parts.items()}
    tensor = _load_pickle(state)
    for node in nodes[1:]:
        tensor = tensor.transpose(node.axes)
    return tensor


_MODULES: dict[str, dict[str, Any]] = {
    "dsparse.tensor": {"_from_nodes": _from_nodes, "Tensor": Tensor},
    "dsparse.ops": {},
    "dsparse.ops.resident": {"InMemory": _Attributes},
    "dsparse.ops.transpose": {"Transpose": _Attributes},
    "dsparse.plan.grid": {"Grid": _Attributes, "Spots": SiteBoxes},
    "dsparse.plan.part": {"Part": _Attributes, "Source": _Attributes},
    "dsparse.plan.sample": {"Sample": _Attributes},
    "dsparse_blocks.block": {"Block": _block},
}


def register() -> None:
    """Such a pickle names `dsparse.tensor` first, so importing dsparse is early enough for this."""
    for name, members in _MODULES.items():
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        vars(module).update(members)
        sys.modules[name] = module
