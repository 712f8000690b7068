"""What NumPy's functions and ufuncs do with a tensor."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dsparse.api.arrays import cumulative, reduction
from dsparse.api.arrays.elementwise import call_ufunc
from dsparse.api.arrays.norms import norm
from dsparse.api.products.matmul import matmul
from dsparse.api.products.vectors import vecdot
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.interop.convert import refuse_non_arrays
from dsparse.model.node import bottom_up
from dsparse.nodes.sources.resident import InMemory

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reduction.sum,
    np.multiply: reduction.prod,
    np.minimum: reduction.min,
    np.maximum: reduction.max,
    np.logical_or: reduction.any,
    np.logical_and: reduction.all,
}
_ACCUMULATIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: cumulative.cumsum,
    np.multiply: cumulative.cumprod,
}
_ALIASES = {"amax": "max", "amin": "min", "around": "round"}

# NumPy has these names too, but with other meanings.
_UNLIKE_NUMPY = frozenset({"convolve", "correlate"})


def _buffers(value: Any) -> list[Any]:
    """The memory that an array reads: for a tensor, that of its expression's blocks in memory."""
    if not isinstance(value, Tensor):
        return [value]
    nodes = [node for node in bottom_up([value._node]) if isinstance(node, InMemory)]
    return [x for node in nodes for block in node.blocks.values() for x in block.buffers().values()]


def _may_share_memory(a: Any, b: Any, /) -> bool:
    """scikit-learn asks this of its dense copy of a tensor."""
    return any(itertools.starmap(np.may_share_memory, itertools.product(_buffers(a), _buffers(b))))


_functions: dict[Any, Callable[..., Any]] = {
    np.linalg.norm: norm,
    np.may_share_memory: _may_share_memory,
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    # Libraries call it in place of `asarray`, as SciPy's `lsqr` does on its right-hand side.
    np.atleast_1d: lambda *arrays: np.atleast_1d(*map(np.asarray, arrays)),
}

_MATRICES, _ROW_VECTOR = [(-2, -1)] * 3, [(-1,), (-2, -1), (-1,)]

_OPERAND_TYPES = Tensor, float, int, complex, list, tuple, range


def is_operand(value: Any) -> bool:
    return isinstance(value, _OPERAND_TYPES) or (
        hasattr(value, "shape") and hasattr(value, "dtype")
    )


def _into_arrays(ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """A ufunc whose results go to NumPy arrays, as in `w -= t`. They are dense already."""

    def dense(value: Any) -> Any:
        return np.asarray(value) if isinstance(value, Tensor) else value

    if ufunc.signature is None:
        refuse_non_arrays([*inputs, options.get("where", True)], "An operand")
        return ufunc(*map(dense, inputs), **{key: dense(x) for key, x in options.items()})
    # A product's operand may be far larger than its result. `w @= t` adds the default `axes`.
    if ufunc is not np.matmul or options.get("axes", _MATRICES) not in (_MATRICES, _ROW_VECTOR):
        return NotImplemented
    (out,), product = options["out"], matmul(*inputs, dtype=options.get("dtype"))
    if product.shape != out.shape:
        raise ValueError(f"A product of shape {product.shape} does not fit out, of {out.shape}")
    np.copyto(out, dense(product), options.get("casting", "same_kind"))
    return out


def apply_ufunc(tensor: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if not all(map(is_operand, inputs)):
        return NotImplemented
    outs = options.get("out", ())
    if method == "__call__" and outs and all(isinstance(out, np.ndarray) for out in outs):
        return _into_arrays(ufunc, inputs, options)
    if ufunc is np.vecdot and method == "__call__" and options.keys() <= {"axis"}:
        return vecdot(*inputs, **options)
    if ufunc is np.matmul and method == "__call__" and options.keys() <= {"dtype"}:
        return matmul(*inputs, **options)
    if ufunc.signature is None and method == "__call__":
        return call_ufunc(ufunc, *inputs, **options)
    if ufunc.signature is None and method == "outer":
        left, right = map(asarray, inputs)
        return call_ufunc(ufunc, left.reshape(left.shape + (1,) * right.ndim), right, **options)
    if method == "accumulate" and ufunc in _ACCUMULATIONS:
        return _ACCUMULATIONS[ufunc](*inputs, **{"axis": 0} | options)
    if method == "reduce" and ufunc in _REDUCTIONS:
        options = {key: val for key, val in options.items() if val is not None or key == "axis"}
        return _REDUCTIONS[ufunc](*inputs, **{"axis": 0} | options)
    return NotImplemented


def register_function(numpys: Any, ours: Any) -> None:
    _functions[numpys] = ours


def register_functions(public: Mapping[str, Any]) -> None:
    """Make NumPy's functions call the `public` ones of the same name when given a tensor."""
    names = {name: name for name in public if name not in _UNLIKE_NUMPY} | _ALIASES
    for numpy_name, name in names.items():
        if hasattr(np, numpy_name):
            register_function(getattr(np, numpy_name), public[name])


def apply_function(
    tensor: Tensor, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    if function not in _functions:
        raise TypeError(
            f"{function.__module__}.{function.__name__} is not supported for a dsparse.Tensor. "
            "To make the tensor dense for it, call to_numpy(). For a library that takes sparse "
            "matrices, call to_scipy()."
        )
    options = {key: val for key, val in options.items() if key != "out" or val is not None}
    return _functions[function](*arguments, **options)
