"""MATLAB's .mat files: whole through SciPy up to version 7, and in stripes from 7.3's HDF5."""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from dsparse.common.blame import blaming
from dsparse.common.fill_values import FillValue, dtype_with_fill, refuse_fill_value
from dsparse.interop.convert import to_block
from dsparse.io.access.files import File
from dsparse.io.common.casting import checked_cast
from dsparse.io.common.containers import Container, clean_key, is_array, text_of
from dsparse.io.common.options import with_chunks
from dsparse.io.streaming.stripes import Header, Matrix, compressed_header, open_matrix
from dsparse.model.node import Node
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import DType, value_dtype

_SUITESPARSE_KEY = "Problem.A"
_HDF5_VERSION = 2
# What SciPy's reader raises for damaged bytes.
_DAMAGE = (
    *(scipy.io.matlab.MatReadError, OSError, IndexError, KeyError, ArithmeticError),
    *(UnboundLocalError, zlib.error, struct.error),
)
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str | None = None,
) -> Node:
    file = File.at(path, storage_options)
    key = None if key is None else clean_key(key).replace("/", ".")
    with blaming(file.path, *_DAMAGE), file.open() as stream:
        if scipy.io.matlab.matfile_version(stream)[0] != _HDF5_VERSION:
            array = _load(stream, key)
            if not scipy.sparse.issparse(array):
                refuse_fill_value(fill_value, f"the dense matrix in {file.path}")
            dtype = dtype_with_fill(value_dtype(array.dtype), dtype, fill_value)
            if scipy.sparse.issparse(array):
                array.data = checked_cast(array.data, dtype)
            else:
                array = checked_cast(array, dtype)
            return in_memory_node(to_block(array, dtype, False, fill_value), chunks)
    container = Container.at(path, "mat", storage_options)
    with container.root() as root:
        key = _chosen(list(_hdf5_keys(root, "")), key)
    matrix = Matrix.at(container, _find_matrix, key)
    node = open_matrix(matrix, dtype, "auto", fill_value)
    if matrix.header.layout == "dense":  # MATLAB's arrays run down their columns
        node = transposed(node, tuple(range(len(node.shape)))[::-1])
    return with_chunks(node, chunks)


def _chosen(keys: Sequence[str], key: str | None) -> str:
    if key is None and (_SUITESPARSE_KEY in keys or len(keys) == 1):
        return _SUITESPARSE_KEY if _SUITESPARSE_KEY in keys else keys[0]
    if key is None or key not in keys:
        fault = f"holds {len(keys)} matrices" if key is None else f"has no matrix {key!r}"
        raise ValueError(f"it {fault}" + f"; pass key=, one of {list(keys[:20])}" * bool(keys))
    return key


def _load(stream: Any, key: str | None) -> Any:
    classes = {name: kind for name, _, kind in scipy.io.whosmat(stream)}
    wanted = (key or _SUITESPARSE_KEY).partition(".")[0]
    names = [wanted] if wanted in classes else list(classes)
    loaded = scipy.io.loadmat(stream, variable_names=names, spmatrix=False)
    arrays = {path: x for name in names for path, x in _arrays(loaded.get(name), name)}
    array = arrays[key := _chosen(list(arrays), key)]
    if is_sparse := scipy.sparse.issparse(array):
        array = array.tocsc()
        array.check_format()
    # MATLAB saves whole doubles in a narrow type. SciPy's mat_dtype= restores a field's class too,
    # but would drop an imaginary part.
    if array.dtype.kind not in "iu":
        return array
    if is_sparse:
        return array.astype(bool if classes.get(key) == "logical" else float)
    restored = scipy.io.loadmat(stream, variable_names=names, spmatrix=False, mat_dtype=True)
    return next(x for name in names for path, x in _arrays(restored[name], name) if path == key)


def _arrays(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a variable: itself, or at any depth the fields of a single struct."""
    if not hasattr(value, "dtype"):
        return
    if value.dtype.kind in "biufc":
        yield key, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _arrays(value.flat[0][field], f"{key}.{field}")


def _class_of(member: Any) -> str:
    return text_of(member.attrs.get("MATLAB_class", ""))


def _hdf5_keys(group: Any, prefix: str) -> Iterator[str]:
    for name, member in group.items():
        kind = "" if member is None else _class_of(member)
        if kind == "struct" and not is_array(member):
            yield from _hdf5_keys(member, f"{prefix}{name}.")
        elif kind in _CLASSES and not member.attrs.get("MATLAB_empty"):  # which holds its shape
            yield prefix + name


class _Values:
    """A dataset as its MATLAB class: HDF5 has logicals as bytes, and complex numbers as records."""

    def __init__(self, dataset: Any, kind: str) -> None:
        self.dataset, self.shape, self.dtype = dataset, dataset.shape, np.dtype(_CLASSES[kind])
        if dataset.dtype.names:
            self.dtype = np.result_type(self.dtype, np.complex64)

    def __getitem__(self, index: Any) -> Any:
        stored = self.dataset[index]
        if not stored.dtype.names:
            return stored.astype(self.dtype, copy=False)
        values = stored["real"].astype(self.dtype)
        values.imag = stored["imag"]
        return values


class _SparseGroup(dict[str, Any]):
    """MATLAB's `data`, `ir` and `jc` under SciPy's names."""

    def __init__(self, group: Any) -> None:
        self.name = group.name
        # A matrix of zeros has only its pointers.
        data = _Values(group.get("data", np.zeros(0)), _class_of(group))
        super().__init__(data=data, indices=group.get("ir", np.zeros(0, int)), indptr=group["jc"])


def _find_matrix(root: Any, key: str) -> tuple[Any, Header]:
    member = root[key.replace(".", "/")]
    if is_array(member):
        values = _Values(member, _class_of(member))
        return values, Header("dense", member.shape, values.dtype, member.size)
    group, shape = _SparseGroup(member), (member.attrs["MATLAB_sparse"], len(member["jc"]) - 1)
    return group, compressed_header(group, key, "csc", shape)
