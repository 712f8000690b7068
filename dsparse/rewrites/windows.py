"""Rules for windows: a crop of the result is the same operation on the input that it reads."""

from dsparse.model.node import Node
from dsparse.nodes.arrays.indexing import Slice, sliced
from dsparse.nodes.windows.conv import Conv
from dsparse.nodes.windows.pool import Pool
from dsparse.nodes.windows.spread import Spread
from dsparse.rewrites.arrays import PUSH_SLICE, resized, sliced_operand
from dsparse.rewrites.rules import Rewriter, rule
from dsparse_blocks.arrays.indexing import shifted


@rule(Slice, PUSH_SLICE)
def crop_before_window(node: Slice, rewrite: Rewriter) -> Node | None:
    inner = rewrite.sole_input(node, Conv) or rewrite.sole_input(node, Pool)
    if inner is None or 0 in node.shape:
        return None
    (x, *others), (images, *space, channels) = inner.inputs, node.ranges
    box = tuple((min(picks[0], picks[-1]), max(picks[0], picks[-1]) + 1) for picks in space)
    reads, window = inner.window.tile(x.shape[1:-1], box)
    crop = [images, *(range(*span) for span in box), range(inner.shape[-1])]
    shape = tuple(map(len, crop))
    if shape == inner.shape or any(start == stop for start, stop in reads):
        return None
    x = rewrite(sliced(x, [images, *(range(*span) for span in reads), range(x.shape[-1])]))
    if isinstance(inner, Conv) and inner.is_masked:
        others[-1] = rewrite(sliced_operand(others[-1], crop))
    cropped = resized(inner, [x, *others], shape, window=window)
    rest = [shifted(picks, low) for picks, (low, _) in zip(space, box, strict=True)]
    return sliced(cropped, [range(len(images)), *rest, channels])


@rule(Slice, PUSH_SLICE)
def crop_before_spread(node: Slice, rewrite: Rewriter) -> Node | None:
    if (inner := rewrite.sole_input(node, Spread)) is None or 0 in node.shape:
        return None
    needed, rest = [], []
    for picks, step in zip(node.ranges, inner.steps, strict=True):
        low, high = sorted((picks[0], picks[-1]))
        needed.append(range(low // step, high // step + 1))
        rest.append(shifted(picks, low // step * step))
    if tuple(map(len, needed)) == inner.inputs[0].shape:
        return None
    return sliced(Spread(rewrite(sliced(inner.inputs[0], needed)), inner.steps), rest)
