"""Convert other libraries' in-memory arrays to blocks, without importing those libraries."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.common.callers import detached
from dsparse.common.fill_values import FillValue, as_fill, dtype_with_fill, refuse_fill_value
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.dtypes import Array, DType, Shape, value_dtype
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.memory import require

# A block or a listing, and the arrays whose memory it may share.
Converted = tuple[Block, list[Array]]

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
_LEAVES = (np.ndarray, float, int, complex, np.generic, str)  # NumPy looks no further into these
_MAX_AXES = 64


def is_a(obj: Any, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def lists_entries(obj: Any) -> bool:
    """Whether `obj` is a sparse array that may store zeros, and names no value for other cells."""
    if is_a(obj, "torch", "Tensor"):
        return bool(obj.layout != sys.modules["torch"].strided)
    return is_a(obj, "scipy.sparse", "sparray") or is_a(obj, "scipy.sparse", "spmatrix")


def check_fill_value(obj: Any, fill_value: FillValue, what: str) -> None:
    """Refuse a `fill_value` that `obj` has no use for, unless it is what `obj` has already."""
    if lists_entries(obj):
        return
    if is_a(obj, "sparse", "SparseArray"):
        own = np.asarray(obj.fill_value, value_dtype(obj.dtype))
        if not differs(own, as_fill(fill_value, own.dtype, ())):
            return
        what = f"a pydata/sparse array, whose own fill_value is {own},"
    refuse_fill_value(fill_value, what)


def to_block(obj: Any, dtype: DType | None, copy: bool, fill_value: FillValue = 0) -> Block:
    if fill_value:
        check_fill_value(obj, fill_value, f"an input of type {type(obj).__name__}")
    if type(obj) is np.ndarray:
        block, sources = _from_dense(obj, dtype)
    elif lists_entries(obj):
        block, sources = _from_sparse(obj, dtype, fill_value)
    elif is_a(obj, "sparse", "SparseArray"):
        coo = obj.asformat("coo")
        listing, sources = _list_coordinates(coo.coords, coo.data, coo.shape, dtype)
        block = build.from_listing(listing, np.full((1,) * coo.ndim, coo.fill_value, listing.dtype))
    elif is_a(obj, "pandas", "DataFrame") and hasattr(obj, "sparse") and _fills_are_zero(obj):
        block, sources = _from_sparse(obj.sparse.to_coo(), dtype, 0)
    elif is_a(obj, "pyarrow", "Table") and b"shape" in (obj.schema.metadata or {}):
        raise TypeError("obj is a table of coordinates, as to_arrow() gives; use from_arrow()")
    else:
        block, sources = _from_dense(obj, dtype)
    if dtype is not None:
        block = cast(block, dtype)
    return build.copy_shared(block, sources) if copy else block


def _from_dense(obj: Any, dtype: DType | None) -> Converted:
    array = as_numbers(obj, "obj", dtype)
    within_limits(array.shape)
    return build.from_dense(array, value_dtype(array.dtype) if dtype is None else dtype), [array]


def _from_sparse(obj: Any, dtype: DType | None, fill_value: FillValue) -> Converted:
    is_torch = is_a(obj, "torch", "Tensor")
    if fill_value:
        given = _torch_values(sys.modules["torch"].zeros(0, dtype=obj.dtype)) if is_torch else obj
        dtype = dtype_with_fill(value_dtype(given.dtype), dtype, fill_value)
    list_stored = _list_torch if is_torch else _list_scipy
    listing, sources = list_stored(obj, dtype, keeps_zeros=bool(fill_value))
    values = listing.values
    if dtype is not None and dtype != values.dtype:
        require(values.size * dtype.itemsize, f"A block as {dtype}")
        values = values.astype(dtype)
    fill = as_fill(fill_value, values.dtype, listing.shape)
    return build.from_listing(listing, fill, values), sources


def _fills_are_zero(frame: Any) -> bool:
    return len(frame.columns) > 0 and all(dtype.fill_value == 0 for dtype in frame.dtypes)


def _is_array(obj: Any) -> bool:
    if any(hasattr(obj, protocol) for protocol in _ARRAY_PROTOCOLS):
        return True
    try:
        return memoryview(obj) is not None
    except TypeError:
        return False


def refuse_non_arrays(obj: Any, name: str, depth: int = 0) -> None:
    """NumPy would index whatever has a length, and so misread a graph or never end on AnnData."""
    if isinstance(obj, _LEAVES) or (type(obj) not in (list, tuple) and _is_array(obj)):
        return
    if not isinstance(obj, Sequence):
        verb = "holds" if depth else "is"
        raise TypeError(
            f"{name} must hold numbers, in an array or in lists, but {verb} a {type(obj).__name__}"
        )
    if depth == _MAX_AXES:
        raise ValueError(f"{name} has lists nested more than {_MAX_AXES} deep")
    if isinstance(obj, range):
        return
    types = set(map(type, obj))
    if types <= {list, tuple}:  # many short rows are not worth a call each
        types = set(map(type, itertools.chain.from_iterable(obj)))
    if not all(issubclass(kind, _LEAVES) for kind in types):
        for item in obj:
            refuse_non_arrays(item, name, depth + 1)


def as_array(obj: Any, name: str) -> Array:
    """`np.asarray` of an argument that may be anything."""
    refuse_non_arrays(obj, name)
    return np.asarray(obj)


def _frame_values(frame: Any) -> Any:
    """pandas makes objects of nullable columns, and of booleans beside numbers."""
    dtypes = [getattr(x, "numpy_dtype", getattr(x, "subtype", x)) for x in set(frame.dtypes)]
    if not dtypes or not all(isinstance(x, np.dtype) and x.kind in "biufc" for x in dtypes):
        return frame
    is_plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
    if is_plain or not frame.isna().any(axis=None):
        return frame.to_numpy(np.result_type(*dtypes))
    return frame.to_numpy(np.result_type(*dtypes, np.nan), na_value=np.nan)


def as_numbers(obj: Any, name: str, dtype: DType | None = None) -> Array:
    """`obj` as a numeric array. `dtype` applies only to Python ints, lists and tuples."""
    if is_a(obj, "numpy.ma", "MaskedArray") and obj.mask.any():
        raise TypeError(f"{name} is a masked array; say what its masked cells hold with filled()")
    given = _frame_values(obj) if is_a(obj, "pandas", "DataFrame") else obj
    array = _torch_values(obj) if is_a(obj, "torch", "Tensor") else as_array(given, name)
    if dtype is not None and isinstance(obj, list | tuple | int) and array.dtype.kind in "iufO":
        with np.errstate(invalid="raise"):
            # A cast from the default dtype would silently round or wrap integers.
            if array.dtype.kind != "O" or all(isinstance(item, int) for item in array.flat):
                array = np.asarray(obj, dtype)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must hold numbers, but a {type(obj).__name__} gives dtype {array.dtype}"
        )
    return array


def _widened(values: Array, dtype: DType | None) -> Array:
    """Values in the wanted dtype if that loses nothing, so that duplicates add up in it."""
    is_wider = dtype is not None and np.can_cast(values.dtype, dtype)
    return values.astype(dtype if is_wider else value_dtype(values.dtype), copy=False)


def _list_coordinates(coords: Any, values: Array, shape: Shape, dtype: DType | None) -> Converted:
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
    return build.list_entries(checked, _widened(values, dtype), shape, "wrap"), [*coords, values]


def _list_compressed(
    shape: Shape, by_columns: bool, dtype: DType | None, *arrays: Array
) -> Converted:
    indptr, indices, values = map(np.asarray, arrays)
    shape = within_limits(tuple(map(int, shape)))
    order = (1, 0) if by_columns else tuple(range(len(shape)))
    return build.list_compressed(shape, order, indptr, indices, _widened(values, dtype)), [*arrays]


def _places(values: Array, keeps_zeros: bool) -> tuple[Array, ...]:
    """The coordinates of the values to list, of a dense part of a sparse array."""
    return np.nonzero(np.ones(values.shape, bool) if keeps_zeros else values)


def _list_scipy(matrix: Any, dtype: DType | None, keeps_zeros: bool) -> Converted:
    if matrix.format in ("csr", "csc"):
        arrays = (matrix.indptr, matrix.indices, matrix.data)
        return _list_compressed(matrix.shape, matrix.format == "csc", dtype, *arrays)
    if matrix.format == "dia":  # SciPy's tocoo() would allocate in proportion to the shape
        diagonals, columns = _places(matrix.data[:, : matrix.shape[1]], keeps_zeros)
        rows = columns - matrix.offsets[diagonals]
        inside = (rows >= 0) & (rows < matrix.shape[0])
        values = matrix.data[diagonals, columns][inside]
        return _list_coordinates((rows[inside], columns[inside]), values, matrix.shape, dtype)
    coo = matrix.tocoo(copy=False)
    return _list_coordinates(coo.coords, coo.data, coo.shape, dtype)


def _torch_values(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"A torch tensor must be on the CPU, not on {tensor.device}; call cpu()")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.to(torch.float32)
    return np.asarray(detached(tensor).resolve_conj().resolve_neg().numpy())


def _list_torch(tensor: Any, dtype: DType | None, keeps_zeros: bool) -> Converted:
    torch, tensor = sys.modules["torch"], detached(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_csc) and tensor.ndim == 2:
        by_columns = tensor.layout == torch.sparse_csc
        indptr = tensor.ccol_indices() if by_columns else tensor.crow_indices()
        indices = tensor.row_indices() if by_columns else tensor.col_indices()
        arrays = map(_torch_values, (indptr, indices, tensor.values()))
        return _list_compressed(tensor.shape, by_columns, dtype, *arrays)
    coo = tensor.to_sparse_coo()
    coords, values = list(_torch_values(coo._indices())), _torch_values(coo._values())
    if values.ndim > 1:  # each coordinate holds a dense slab
        slab, *within = _places(values, keeps_zeros)
        coords, values = [*(axis[slab] for axis in coords), *within], values[slab, *within]
    return _list_coordinates(coords, values, coo.shape, dtype)
