"""Rules that give an expression less to do. Each leaves values, shape and dtype as they are."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dsparse.model.node import Node
from dsparse.nodes.arrays.bands import Band
from dsparse.nodes.arrays.elementwise import Elementwise
from dsparse.nodes.arrays.indexing import Slice, Take, sliced
from dsparse.nodes.arrays.mapping import MapEntries
from dsparse.nodes.arrays.reduction import Reduce
from dsparse.nodes.arrays.reshape import Reshape, keeps_long_axes, reshaped
from dsparse.nodes.arrays.transpose import Transpose, transposed
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.plan.chunks import KEEP
from dsparse.rewrites.rules import Rewriter, rule, with_inputs
from dsparse_blocks.arrays.indexing import as_slice, shifted
from dsparse_blocks.arrays.reshape import axis_groups
from dsparse_blocks.core.block import inverse, long_axes
from dsparse_blocks.core.dtypes import Shape

PUSH_SLICE = "push a slice toward the source"  # the name that `explain` shows for all such rules


def sliced_operand(node: Node, ranges: Sequence[range]) -> Node:
    """Slice an operand by the result's `ranges`, except on the axes where it is broadcast."""
    axes = zip(ranges, node.shape, strict=True)
    return sliced(node, [picks if size > 1 else range(1) for picks, size in axes])


def resized(node: Node, inputs: list[Node], shape: Shape, **changes: object) -> Node:
    return with_inputs(node, inputs, shape=shape, shown_shape=shape, **changes)


@rule(Transpose, "merge transposes")
def merge_transposes(node: Transpose, rewrite: Rewriter) -> Node | None:
    if not isinstance(inner := node.inputs[0], Transpose):
        return None
    axes = tuple([inner.axes[axis] for axis in node.axes])
    return transposed(inner.inputs[0], axes, node.is_shown or inner.is_shown)


@rule(Reshape, "merge reshapes")
def merge_reshapes(node: Reshape, rewrite: Rewriter) -> Node | None:
    if not isinstance(inner := node.inputs[0], Reshape):
        return None
    return rewrite(reshaped(inner.inputs[0], node.shape, node.is_shown or inner.is_shown))


@rule(Reshape, "move a reshape through an element-wise operation")
def move_reshape(node: Reshape, rewrite: Rewriter) -> Node | None:
    """Each operand must span all or none of the axes that are merged or split together."""
    inner = rewrite.sole_input(node, Elementwise)
    if inner is None or 0 in node.shape or not node.is_shown:
        return None
    groups, shapes = axis_groups(inner.shape, node.shape), []
    for operand in inner.inputs:
        spanned = [group for group in groups if all(operand.shape[axis] > 1 for axis in group[0])]
        kept = {axis for _, new in spanned for axis in new}
        shapes.append(tuple(size if axis in kept else 1 for axis, size in enumerate(node.shape)))
        if math.prod(shapes[-1]) != math.prod(operand.shape):
            return None
    inputs = []
    for operand, shape in zip(inner.inputs, shapes, strict=True):
        is_shown = not keeps_long_axes(operand.shape, shape) or shape == node.shape
        inputs.append(rewrite(reshaped(operand, shape, is_shown)))
    return resized(inner, inputs, node.shape)


@rule(Slice, "merge slices")
def merge_slices(node: Slice, rewrite: Rewriter) -> Node | None:
    if not isinstance(inner := node.inputs[0], Slice):
        return None
    ranges = [first[as_slice(then)] for first, then in zip(inner.ranges, node.ranges, strict=True)]
    return rewrite(sliced(inner.inputs[0], ranges))


@rule(Slice, PUSH_SLICE)
def slice_before_elementwise(node: Slice, rewrite: Rewriter) -> Node | None:
    if (inner := rewrite.sole_input(node, Elementwise)) is None or 0 in node.shape:
        return None
    inputs = [rewrite(sliced_operand(child, node.ranges)) for child in inner.inputs]
    return resized(inner, inputs, node.shape)


@rule(Slice, PUSH_SLICE)
def slice_before_transpose(node: Slice, rewrite: Rewriter) -> Node | None:
    if (inner := rewrite.sole_input(node, Transpose)) is None:
        return None
    source = rewrite(sliced(inner.inputs[0], [node.ranges[axis] for axis in inverse(inner.axes)]))
    return rewrite(transposed(source, inner.axes, inner.is_shown))


@rule(Slice, PUSH_SLICE)
def slice_before_reshape(node: Slice, rewrite: Rewriter) -> Node | None:
    """Where axes merge or split, slice out the enclosing whole runs, reshape, then trim them."""
    if (inner := rewrite.sole_input(node, Reshape)) is None or 0 in node.shape:
        return None
    source, shape, rest = inner.inputs[0], list(inner.shape), list(node.ranges)
    ranges = [range(size) for size in source.shape]
    for old, new in axis_groups(source.shape, inner.shape):
        picks = node.ranges[new[0]]
        if len(old) == len(new) == 1:
            ranges[old[0]], shape[new[0]], rest[new[0]] = picks, len(picks), range(len(picks))
            continue
        new_step = math.prod(inner.shape[axis] for axis in new[1:])  # cells per index of new[0]
        old_step = math.prod(source.shape[axis] for axis in old[1:])
        run = math.lcm(new_step, old_step)
        low, high = sorted((picks[0], picks[-1]))
        start, stop = low * new_step // run * run, -(-(high + 1) * new_step // run) * run
        ranges[old[0]] = range(start // old_step, stop // old_step)
        shape[new[0]] = (stop - start) // new_step
        rest[new[0]] = shifted(picks, start // new_step)
    if tuple(shape) == inner.shape and tuple(map(len, ranges)) == source.shape:
        return None
    source = rewrite(sliced(source, ranges))
    return sliced(rewrite(reshaped(source, tuple(shape), inner.is_shown)), rest)


@rule(Slice, PUSH_SLICE)
def slice_before_take(node: Slice, rewrite: Rewriter) -> Node | None:
    if (inner := rewrite.sole_input(node, Take)) is None:
        return None
    ranges, source = list(node.ranges), inner.inputs[0]
    picks, ranges[inner.axis] = ranges[inner.axis], range(source.shape[inner.axis])
    return Take(rewrite(sliced(source, ranges)), inner.axis, inner.picks[as_slice(picks)])


@rule(Slice, PUSH_SLICE)
def slice_before_band(node: Slice, rewrite: Rewriter) -> Node | None:
    inner = rewrite.sole_input(node, Band)
    if inner is None or any(picks.step != 1 for picks in node.ranges[-2:]):
        return None
    shift = node.ranges[-2].start - node.ranges[-1].start
    source = rewrite(sliced(inner.inputs[0], node.ranges))
    return Band(source, inner.low + shift, inner.high + shift)


@rule(Slice, PUSH_SLICE)
def slice_before_map(node: Slice, rewrite: Rewriter) -> Node | None:
    inner = rewrite.sole_input(node, MapEntries)
    if inner is None or any(picks.step != 1 for picks in node.ranges):
        return None
    origin = tuple(at + picks.start for at, picks in zip(inner.origin, node.ranges, strict=True))
    source = rewrite(sliced(inner.inputs[0], node.ranges))
    return resized(inner, [source], node.shape, origin=origin)


@rule(Slice, PUSH_SLICE)
def slice_before_reduction(node: Slice, rewrite: Rewriter) -> Node | None:
    if (inner := rewrite.sole_input(node, Reduce)) is None or 0 in node.shape:
        return None
    ranges = [range(size) for size in inner.inputs[0].shape]
    for axis in long_axes(inner.shape):
        ranges[inner.origins[axis]] = node.ranges[axis]
    return resized(inner, [rewrite(sliced(inner.inputs[0], ranges))], node.shape)


@rule(Rechunk, "merge rechunks")
def merge_rechunks(node: Rechunk, rewrite: Rewriter) -> Node | None:
    """Not where the second keeps cuts that the first chose automatically."""
    if (inner := rewrite.sole_input(node, Rechunk)) is None:
        return None
    pairs = list(zip(inner.chunking.axes, node.chunking.axes, strict=True))
    if (None, KEEP) in pairs:
        return None
    axes = tuple(first if second == KEEP else second for first, second in pairs)
    return with_inputs(node, inner.inputs, chunking=replace(node.chunking, axes=axes))
