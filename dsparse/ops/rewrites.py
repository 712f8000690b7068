"""Rules that give an expression less to do. Each leaves values, shape and dtype as they are."""

import math

from dsparse.ops.cellwise import Cellwise
from dsparse.ops.reduce import Reduce
from dsparse.ops.reshape import Reshape, reshaped
from dsparse.ops.slices import Slice, sliced
from dsparse.ops.transpose import Transpose, transposed
from dsparse.plan.node import Node
from dsparse.plan.rewrite import Again, rule, with_inputs
from dsparse_blocks.block import inverse, long_axes
from dsparse_blocks.dtypes import Shape
from dsparse_blocks.reshape import axis_groups
from dsparse_blocks.select import as_slice

PUSH_SLICE = "push a slice toward the source"


def resized(node: Node, inputs: list[Node], shape: Shape, **changes: object) -> Node:
    return with_inputs(node, inputs, shape=shape, shown_shape=shape, **changes)


@rule(Transpose, "merge transposes")
def merge_transposes(node: Transpose, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Transpose):
        return None
    axes = tuple([inner.axes[axis] for axis in node.axes])
    return transposed(inner.inputs[0], axes, node.is_shown or inner.is_shown)


@rule(Reshape, "merge reshapes")
def merge_reshapes(node: Reshape, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Reshape):
        return None
    return again(reshaped(inner.inputs[0], node.shape, node.is_shown or inner.is_shown))


@rule(Reshape, "move a reshape through an element-wise operation")
def move_reshape(node: Reshape, again: Again) -> Node | None:
    """Each operand must span all or none of the axes that are merged or split together."""
    if not isinstance(inner := node.inputs[0], Cellwise) or 0 in node.shape or not node.is_shown:
        return None
    groups, shapes = axis_groups(inner.shape, node.shape), []
    for operand in inner.inputs:
        spanned = [group for group in groups if all(operand.shape[axis] > 1 for axis in group[0])]
        kept = {axis for _, new in spanned for axis in new}
        shapes.append(tuple(size if axis in kept else 1 for axis, size in enumerate(node.shape)))
        if math.prod(shapes[-1]) != math.prod(operand.shape):
            return None
    inputs = [
        again(
            reshaped(
                operand,
                shape,
                _long_sizes(shape) != _long_sizes(operand.shape) or shape == node.shape,
            )
        )
        for operand, shape in zip(inner.inputs, shapes, strict=True)
    ]
    return resized(inner, inputs, node.shape)


def _long_sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


@rule(Slice, "merge slices")
def merge_slices(node: Slice, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Slice):
        return None
    ranges = [outer[as_slice(own)] for outer, own in zip(inner.ranges, node.ranges, strict=True)]
    return again(sliced(inner.inputs[0], ranges))


@rule(Slice, PUSH_SLICE)
def slice_before_cellwise(node: Slice, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Cellwise) or 0 in node.shape:
        return None
    inputs = [
        again(
            sliced(
                own, [r if n > 1 else range(1) for r, n in zip(node.ranges, own.shape, strict=True)]
            )
        )
        for own in inner.inputs
    ]
    return resized(inner, inputs, node.shape)


@rule(Slice, PUSH_SLICE)
def slice_before_transpose(node: Slice, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Transpose):
        return None
    source = again(sliced(inner.inputs[0], [node.ranges[axis] for axis in inverse(inner.axes)]))
    return again(transposed(source, inner.axes, inner.is_shown))


@rule(Slice, PUSH_SLICE)
def slice_before_reshape(node: Slice, again: Again) -> Node | None:
    """Of axes that are merged or split together, whole runs of the first may be taken."""
    if not isinstance(inner := node.inputs[0], Reshape) or 0 in node.shape:
        return None
    source = inner.inputs[0]
    ranges = [range(size) for size in source.shape]
    for old, new in axis_groups(source.shape, inner.shape):
        picks = node.ranges[new[0]]
        if any(node.ranges[axis] != range(inner.shape[axis]) for axis in new[1:]):
            return None
        if len(old) > 1 or len(new) > 1:
            ours = math.prod(inner.shape[axis] for axis in new[1:])
            theirs = math.prod(source.shape[axis] for axis in old[1:])
            if picks.step != 1 or picks.start * ours % theirs or picks.stop * ours % theirs:
                return None
            picks = range(picks.start * ours // theirs, picks.stop * ours // theirs)
        ranges[old[0]] = picks
    return again(reshaped(again(sliced(source, ranges)), node.shape, inner.is_shown))


@rule(Slice, PUSH_SLICE)
def slice_before_reduction(node: Slice, again: Again) -> Node | None:
    if not isinstance(inner := node.inputs[0], Reduce) or 0 in node.shape:
        return None
    ranges = [range(size) for size in inner.inputs[0].shape]
    for axis in long_axes(inner.shape):
        ranges[inner.origins[axis]] = node.ranges[axis]
    return resized(inner, [again(sliced(inner.inputs[0], ranges))], node.shape)
