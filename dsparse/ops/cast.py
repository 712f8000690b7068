"""Changing the dtype."""

from dsparse.plan.grid import Grid
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import Part, call, estimated
from dsparse_blocks.dtypes import DType
from dsparse_blocks.export import cast


class Cast(Node):
    op = "astype"

    def __init__(self, source: Node, dtype: DType) -> None:
        super().__init__(source.shape, dtype, source)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        parts = {index: cast_part(part, self.dtype) for index, part in inputs[0].parts.items()}
        return Grid(
            self.shape,
            self.dtype,
            inputs[0].cuts,
            parts,
            basis=inputs[0].basis,
            fine_cuts=inputs[0].fine_cuts,
            sketch=inputs[0].sketch,
        )


def cast_part(part: Part, dtype: DType) -> Part:
    source = call("astype", cast, part, dtype)
    return estimated(source, part.shape, part.order, dtype, part.entries, part.bounds)
