"""Permuting axes. It moves no value and takes no task: blocks just record a new order."""

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse_blocks.core.block import Order


class Transpose(Node):
    op = "transpose"

    def __init__(self, source: Node, axes: Order, is_shown: bool) -> None:
        super().__init__(tuple(source.shape[axis] for axis in axes), source.dtype, source)
        self.axes, self.is_shown = axes, is_shown
        self.is_resident = source.is_resident

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        return inputs[0].transpose(self.axes)


def transposed(node: Node, axes: Order, is_shown: bool = False) -> Node:
    """`is_shown` is for a transpose that the user wrote, not an internal change of layout."""
    return node if axes == tuple(range(len(axes))) else Transpose(node, axes, is_shown)
