"""MATLAB's .mat files."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from reference import assert_same, assert_tensor

import dsparse as ds

DENSE = np.array([[0, 1.5, 0], [-2, 0, 0]])
CLASSES = {"f8": "double", "c16": "double", "b1": "logical", "i2": "int16"}


def add_hdf5(group, name, value):
    if isinstance(value, dict):
        member, kind = group.create_group(name), "struct"
        for field, inner in value.items():
            add_hdf5(member, field, inner)
    elif isinstance(value, str):
        member, kind = group.create_dataset(name, data=np.array([[*map(ord, value)]], "u2")), "char"
    else:
        kind = CLASSES[value.dtype.str[1:]]
        stored = {"c": [("real", "f8"), ("imag", "f8")], "b": "u1"}.get(
            value.dtype.kind, value.dtype
        )
        if sp.issparse(value):
            member = group.create_group(name)
            member.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            member["jc"] = value.indptr.astype("u8")
            if value.nnz:
                member["ir"], member["data"] = value.indices.astype("u8"), value.data.view(stored)
        else:
            member = group.create_dataset(name, data=value.T.copy().view(stored))
    member.attrs["MATLAB_class"] = np.bytes_(kind)


@pytest.fixture(params=["6", "7", "7.3"])
def saved(request, tmp_path):
    def saved(**variables):
        path = tmp_path / "a.mat"
        if request.param != "7.3":
            scipy.io.savemat(path, variables, do_compression=request.param == "7")
            return path
        with h5py.File(path, "w", userblock_size=512) as root:
            for name, value in variables.items():
                add_hdf5(root, name, value)
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
        return path

    return saved


@pytest.mark.parametrize("dense", [DENSE, DENSE * (1 + 2j), DENSE != 0, 0 * DENSE])
def test_the_only_matrix(saved, dense):
    assert_tensor(ds.read(saved(x=sp.csc_array(dense), note="hello")), dense)
    assert_tensor(ds.read(saved(x=dense)), dense)


def test_suitesparse_and_keys(saved):
    cube = np.arange(24, dtype="i2").reshape(2, 3, 4)
    problem = {"title": "a", "Zeros": sp.csc_array(DENSE.T), "A": sp.csc_array(DENSE)}
    path = saved(Problem={**problem, "aux": {"cube": cube}}, other=DENSE.T)
    assert_tensor(read := ds.read(path, chunks=(1, 2), dtype="f4"), DENSE.astype("f4"))
    assert read.chunks == ((1, 1), (2, 1))
    assert_same(ds.read(path, fill_value=9), np.where(DENSE, DENSE, 9))
    assert_same(ds.read(path, key="Problem.aux.cube"), cube)
    assert_same(ds.read(path, key="Problem/Zeros"), DENSE.T)
    with pytest.raises(ValueError, match=r"a\.mat: the value 1\.5 does not fit"):
        ds.read(path, dtype=int).compute()
    with pytest.raises(TypeError, match="gives every cell"):
        ds.read(path, key="other", fill_value=9)
    with pytest.raises(ValueError, match=r"holds 2 matrices; pass key=, one of \['a', 'b'\]"):
        ds.read(saved(a=DENSE, b=DENSE))


def test_damage_is_named(saved):
    matrix = sp.csc_array(DENSE)
    content = (path := saved(x=matrix)).read_bytes()
    for length in (0, 60, 140, len(content) - 9):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"a\.mat"):
            ds.read(path).compute()
    matrix.indices[0] = 7
    with pytest.raises(ValueError, match=r"a\.mat"):
        ds.read(saved(x=matrix)).compute()
