"""Filtering a plain N-d map, with `scipy.signal`'s meanings."""

import operator
from typing import Any, Literal

from dsparse.api.products.matmul import as_mask
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import one_of
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.windows.conv import Conv
from dsparse_blocks.windows.window import Window

Mode = Literal["full", "same", "valid"]


def convolve(a: Any, kernel: Any, mode: Mode = "same", mask: Any = None) -> Tensor:
    """Return a lazy tensor of the map `a` convolved with a `kernel` of as many axes.

    mode: "full", "same" or "valid", as in `scipy.signal.convolve`.
    mask: the result is zero where this is, and is computed only elsewhere.

    >>> ds.convolve([0, 1, 0, 0], [1, 2, 3]).to_numpy()
    array([1, 2, 3, 0])
    """
    return _filtered("convolve", Tensor(as_node(a)), _flipped(Tensor(as_node(kernel))), mode, mask)


def correlate(a: Any, kernel: Any, mode: Mode = "same", mask: Any = None) -> Tensor:
    """Return a lazy tensor of the map `a` correlated with `kernel`, as in `scipy.signal`.

    mode, mask: as in `convolve`. Here the kernel is conjugated and not flipped.

    >>> ds.correlate([0, 1, 0, 0], [1, 2, 3]).to_numpy()
    array([3, 2, 1, 0])
    """
    taps = Tensor(as_node(kernel))
    taps = taps.conj() if taps.dtype.kind == "c" else taps
    return _filtered("correlate", Tensor(as_node(a)), taps, mode, mask)


def _flipped(tensor: Tensor) -> Tensor:
    return tensor[(slice(None, None, -1),) * tensor.ndim]


def _filtered(call: str, a: Tensor, taps: Tensor, mode: Mode, mask: Any) -> Tensor:
    one_of(mode, "mode", ("full", "same", "valid"))
    shapes = f"a has shape {a.shape} and kernel has shape {taps.shape}"
    if a.ndim != taps.ndim or not a.ndim or 0 in a.shape + taps.shape:
        raise ValueError(f"{call} needs two arrays with as many axes, and none empty, but {shapes}")
    if mode == "valid" and any(map(operator.lt, a.shape, taps.shape)):
        if any(map(operator.gt, a.shape, taps.shape)):
            raise ValueError(f"mode='valid' needs one array to span the other, but {shapes}")
        a, taps = _flipped(taps), _flipped(a)
    pads = [
        {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
        for n in taps.shape
    ]
    window = Window(taps.shape, (1,) * a.ndim, (1,) * a.ndim, tuple(pads))
    shape = window.outputs(a.shape)
    if mask is not None:
        mask = as_mask(mask, shape)
        mask = reshaped(mask, (1, *mask.shape, 1))
    x, filters = reshaped(a._node, (1, *a.shape, 1)), reshaped(taps._node, (*taps.shape, 1, 1))
    y = Conv(x, filters, None, mask, window, 1, None, "auto")
    y.op, y.shown_shape = call, shape
    return Tensor(reshaped(y, shape))
