"""Torch's in-place operations, on top of immutable expressions."""

import sys
from types import FrameType

from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.coverage import View
from dsparse.common.callers import warn_caller
from dsparse.engine.handover import Handover
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import cast

_STAND_INS = "dsparse stand-ins"  # no variable can have this name


class MutableTensor(Tensor):
    """The result of a torch function: a lazy tensor with torch's methods and in-place operations.

    Those give it a new expression, and leave alone the results that were made from the old one.
    `dsparse.asarray` gives an ordinary tensor of its present value.
    """

    _handed_over: tuple[Node, Handover] | None = None

    def __init__(self, node: Node, is_contiguous: bool = True) -> None:
        self._value, self._is_contiguous = node, is_contiguous
        self._base: tuple[MutableTensor, View] | None = None
        self._base_value: Node | None = None  # the one that `_value` was read from

    @property
    def _node(self) -> Node:  # type: ignore[override]
        if self._base is not None:
            base, view = self._base
            if (latest := base._node) is not self._base_value:
                self._value, self._base_value = view.read(Tensor(latest))._node, latest
        return self._value

    @property
    def _handover(self) -> Handover:
        """Of the present value: Dask must not get the graph of one from before a change."""
        node = self._node
        if self._handed_over is None or self._handed_over[0] is not node:
            self._handed_over = node, Handover(node)
        return self._handed_over[1]

    def copy(self) -> "MutableTensor":
        return MutableTensor(self._node)


def view_of(base: MutableTensor, view: View) -> MutableTensor:
    node = base._node
    result = MutableTensor(view.read(Tensor(node))._node, view.is_reshape)
    if base._is_contiguous or not view.is_reshape:
        result._base, result._base_value = (base, view), node
    return result


def overwrite(target: Tensor, value: Tensor, name: str) -> MutableTensor:
    """The effect of the in-place operation `name`, whose result is `value`."""
    if value.shape != target.shape:
        raise ValueError(f"{name} cannot put a result of shape {value.shape} in {target.shape}")
    kinds = [{"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}[x.dtype.kind] for x in (value, target)]
    if kinds[0] > kinds[1]:
        raise TypeError(f"{name} cannot put a {value.dtype} result in a {target.dtype} tensor")
    if not isinstance(target, MutableTensor) and running_forward() is None:
        warn_caller(
            f"{name} works in place, but an ordinary dsparse.Tensor never changes. Use the "
            "result, or start from torch.clone() of the tensor."
        )
    root = changed = as_mutable(target)
    value = Tensor(cast(value._node, target.dtype))
    while root._base is not None:
        root, view = root._base
        if view.write is None:
            raise TypeError(
                f"{name} in place is not supported for a slice or an expansion of a "
                "dsparse.Tensor. Work out of place, or on a clone()."
            )
        value = view.write(value)
    root._value = value._node
    return changed


def running_forward() -> FrameType | None:
    """The outermost call of a torch module's `forward` in this thread."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    frame, outermost = sys._getframe(1) if module else None, None
    while frame and module:
        if frame.f_code.co_name == "forward" and isinstance(frame.f_locals.get("self"), module):
            outermost = frame
        frame = frame.f_back
    return outermost


def as_mutable(tensor: Tensor) -> MutableTensor:
    """The tensor itself, or a stand-in that takes the changes which an ordinary one cannot.

    A model may change its input in place and read it again. So a stand-in is kept with the
    variables of the model's `forward`, and lasts exactly as long as that call.
    """
    if isinstance(tensor, MutableTensor):
        return tensor
    frame = running_forward()
    kept: dict[int, tuple[Tensor, MutableTensor]]  # holds the tensor, so that its id is not reused
    kept = {} if frame is None else frame.f_locals.setdefault(_STAND_INS, {})
    return kept.setdefault(id(tensor), (tensor, MutableTensor(tensor._node)))[1]
