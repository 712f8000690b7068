"""Other libraries' in-memory arrays as blocks. None of those libraries is imported for this."""

import sys
from typing import Any

import numpy as np

from dsparse.arguments import within_limits
from dsparse_blocks import build
from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import Array, DType, Shape, value_dtype
from dsparse_blocks.export import cast

Converted = tuple[Block, list[Array]]  # a block, and the arrays whose memory it may share


def _is_a(obj: Any, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def to_block(obj: Any, dtype: DType | None, copy: bool) -> Block:
    if _is_a(obj, "scipy.sparse", "sparray") or _is_a(obj, "scipy.sparse", "spmatrix"):
        block, sources = _from_scipy(obj)
    elif _is_a(obj, "sparse", "SparseArray"):
        coo = obj.asformat("coo")
        block, sources = _from_coordinates(coo.coords, coo.data, coo.shape, coo.fill_value)
    elif _is_a(obj, "torch", "Tensor"):
        block, sources = _from_torch(obj)
    else:
        block, sources = _from_dense(as_numbers(obj, "obj", dtype), dtype)
    if dtype is not None:
        block = cast(block, dtype)
    return build.unshared(block, sources) if copy else block


def as_numbers(obj: Any, name: str, dtype: DType | None = None) -> Array:
    """A NumPy array of numbers. `dtype` guides only the reading of Python's own numbers."""
    if _is_a(obj, "numpy.ma", "MaskedArray") and obj.mask.any():
        raise TypeError(f"{name} is a masked array; say what its masked cells hold with filled()")
    array = _torch_values(obj) if _is_a(obj, "torch", "Tensor") else np.asarray(obj)
    if dtype is not None and isinstance(obj, list | tuple | int) and array.dtype.kind in "iufO":
        with np.errstate(invalid="raise"):
            # Through the default dtype, large integers would round and others wrap unseen.
            if array.dtype.kind != "O" or all(isinstance(item, int) for item in array.flat):
                array = np.asarray(obj, dtype)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must hold numbers, but a {type(obj).__name__} gives dtype {array.dtype}"
        )
    return array


def _held(values: Array) -> Array:
    return values.astype(value_dtype(values.dtype), copy=False)


def _from_dense(array: Array, dtype: DType | None) -> Converted:
    within_limits(array.shape)
    return build.from_dense(array, value_dtype(array.dtype) if dtype is None else dtype), [array]


def _from_coordinates(coords: Any, values: Array, shape: Shape, fill: Any = 0) -> Converted:
    shape = within_limits(tuple(map(int, shape)))
    if len(coords) != len(shape) or any(axis.shape != values.shape for axis in coords):
        raise ValueError(
            f"coords has lengths {[len(axis) for axis in coords]}, but data has shape "
            f"{values.shape} and the array has shape {shape}"
        )
    checked = [
        build.check_range(axis, size, f"coords[{number}]")
        for number, (axis, size) in enumerate(zip(coords, shape, strict=True))
    ]
    background = np.full((1,) * len(shape), fill, value_dtype(values.dtype))
    return build.from_entries(checked, _held(values), shape, "wrap", background), [*coords, values]


def _from_compressed(shape: Shape, by_columns: bool, *arrays: Array) -> Converted:
    indptr, indices, values = map(np.asarray, arrays)
    shape = within_limits(tuple(map(int, shape)))
    order = (1, 0) if by_columns else tuple(range(len(shape)))
    return build.from_compressed(shape, order, indptr, indices, _held(values)), list(arrays)


def _from_scipy(matrix: Any) -> Converted:
    if matrix.format in ("csr", "csc"):
        arrays = (matrix.indptr, matrix.indices, matrix.data)
        return _from_compressed(matrix.shape, matrix.format == "csc", *arrays)
    coo = matrix.tocoo(copy=False)
    return _from_coordinates(coo.coords, coo.data, coo.shape)


def _torch_values(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"A torch tensor must be on the CPU, not on {tensor.device}; call cpu()")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.to(torch.float32)
    return np.asarray(tensor.detach().resolve_conj().resolve_neg().numpy())


def _from_torch(tensor: Any) -> Converted:
    torch, tensor = sys.modules["torch"], tensor.detach()
    if tensor.layout == torch.strided:
        return _from_dense(_torch_values(tensor), None)
    if tensor.layout in (torch.sparse_csr, torch.sparse_csc) and tensor.ndim == 2:
        by_columns = tensor.layout == torch.sparse_csc
        indptr = tensor.ccol_indices() if by_columns else tensor.crow_indices()
        indices = tensor.row_indices() if by_columns else tensor.col_indices()
        arrays = map(_torch_values, (indptr, indices, tensor.values()))
        return _from_compressed(tensor.shape, by_columns, *arrays)
    coo = tensor.to_sparse_coo()
    coords, values = list(_torch_values(coo._indices())), _torch_values(coo._values())
    if values.ndim > 1:  # each coordinate holds a dense slab
        slab, *within = np.nonzero(values)
        coords, values = [*(axis[slab] for axis in coords), *within], values[slab, *within]
    return _from_coordinates(coords, values, coo.shape)
