"""The sites that a mask asks for, and an image stored at only the sites that they depend on."""

import math

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.export import count_nonzero
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import locate
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.outer import broadcast
from dsparse_blocks.core.reorder import reorder, to_matrix
from dsparse_blocks.core.rows import drop_empty_rows, entry_rows, expand, take_rows
from dsparse_blocks.kernels.base.jit import frozen
from dsparse_blocks.windows.sites import reached_sites
from dsparse_blocks.windows.window import Window

# A mask at least this dense saves too little work, so it is applied afterwards.
_DENSE_MASK = 0.5


def masked_sites(mask: Block, sites_shape: Shape, lists_fill: bool) -> Array | None:
    """The sites, of (N, *sizes), at which the mask is true in any channel; None if that is most.

    Whole lines or images that a mask holds as its fill are listed only if `lists_fill`.
    """
    if count_nonzero(mask) >= _DENSE_MASK * math.prod(mask.shape):
        return None
    mask = broadcast(mask, (*sites_shape, mask.shape[-1]))
    if mask.fill is not None and not lists_fill:
        return None
    mask = materialize_fill(mask)
    stored_axes = [axis for axis in mask.order if mask.shape[axis] > 1]
    if mask.is_compressed and mask.shape[-1] == 1 and stored_axes == sorted(stored_axes):
        return frozen(entry_rows(mask) * INT64.type(mask.columns) + mask.compressed[1])
    by_site = to_matrix(mask, tuple(range(mask.ndim - 1)), (mask.ndim - 1,))
    return frozen(drop_empty_rows(by_site).stored_row_ids())


def at_sites(x: Block, sites: Array) -> Block:
    """The image at ascending `sites`, with its fill stored there, and zero at all others."""
    if not len(sites):
        return Block.empty(x.shape, x.dtype)
    x = reorder(x, tuple(range(x.ndim)))
    values = allocate((len(sites), x.shape[-1]), x.dtype, "The sites that a mask depends on")
    values[...] = 0 if x.fill is None else x.fill_of_rows(sites)
    places = sites if x.row_ids is None else locate(x.row_ids, sites)
    if x.values.size and len(stored := np.flatnonzero(places >= 0)):
        rows = take_rows(x.replace(fill=None), places[stored])
        rows = rows.replace(shape=x.shape, order=x.order, row_ids=sites[stored], fill=x.fill)
        values[stored] = expand(rows).values
    return Block(x.shape, x.order, values, row_ids=sites)


def reaching_mask(x: Block, mask: Block, sizes: Shape, window: Window) -> Block:
    """A block equal to `x` wherever its transposed convolution, of `sizes`, can reach the mask.

    It has no fill if the mask is sparse. `window` is the forward convolution's.
    """
    if x.fill is None or x.format == "dense":
        return x
    targets = masked_sites(mask, (x.shape[0], *sizes), lists_fill=True)
    return x if targets is None else reformat(at_sites(x, reached_sites(targets, sizes, window)))
