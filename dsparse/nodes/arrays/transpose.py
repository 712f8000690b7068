"""Permuting axes. It moves no value and takes no task: blocks just record a new order."""

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse_blocks.core.block import Block, Order


class Transpose(Node):
    op = "transpose"
    plan_fields = ("axes",)

    def __init__(self, source: Node, axes: Order, is_shown: bool) -> None:
        super().__init__(tuple(source.shape[axis] for axis in axes), source.dtype, source)
        self.axes, self.is_shown = axes, is_shown
        self.is_resident = source.is_resident

    def counted(self) -> Node:
        source = self.inputs[0].counted() if self.is_resident else self.inputs[0]
        return self if source is self.inputs[0] else Transpose(source, self.axes, self.is_shown)

    def seconds(self, *blocks: Block) -> float:
        return 0

    def run(self, *blocks: Block) -> Block:
        return blocks[0].transpose(self.axes)

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return {self.axes.index(axis) for axis in inputs[0]}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        return inputs[0].transpose(self.axes)


def transposed(node: Node, axes: Order, is_shown: bool = False) -> Node:
    """`is_shown` is for a transpose that the user wrote, not an internal change of layout."""
    return node if axes == tuple(range(len(axes))) else Transpose(node, axes, is_shown)
