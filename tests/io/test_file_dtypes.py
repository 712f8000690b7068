"""`dtype=` on a read rounds, or refuses; it never changes a value."""

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from reference import assert_same

import dsparse as ds

DENSE = np.array([[1, 300], [300, 0]])


def saved(path):
    if path.suffix == ".svm":
        path.write_text("0 1:1 2:300\n0 1:300\n")
    elif path.suffix == ".cool":
        with h5py.File(path, "w") as file:
            file.attrs["nbins"] = 2
            for name, column in {"bin1_id": [0, 0], "bin2_id": [0, 1], "count": [1, 300]}.items():
                file[f"pixels/{name}"] = column
    else:
        ds.asarray(DENSE).write(path, **({"layout": "dense"} if path.stem == "dense" else {}))
    return path


@pytest.mark.parametrize(
    "name",
    "a.mtx a.csv a.tns a.svm a.npy a.npz a.parquet a.h5ad dense.h5ad a.cool a.dsparse".split(),
)
def test_no_format_wraps(tmp_path, name):
    path = saved(tmp_path / name)
    assert_same(ds.read(path, dtype="i2").to_numpy(), DENSE.astype("i2"))
    with pytest.raises(ValueError, match=rf"{name}: the value 300(\.0)? does not fit dtype=int8"):
        ds.read(path, dtype="i1").compute()


@pytest.mark.parametrize(
    ("dtype", "fitting", "unfitting"),
    [
        ("i1", [-128, 127], [-129, 128, 0.5, np.nan, 1j]),
        ("u8", [2**63 - 1, 2.0**63], [-1, 2.0**64]),
        ("i8", [-(2.0**63), 3 + 0j], [2**63, 2.0**63, np.float16("-inf")]),
        ("f4", [0.1, 1e-300, np.inf, np.nan, 2 + 0j], [1e300, 1j]),
        ("c8", [0.1j, 0.1], [1e300j, 1e300]),
        ("?", [0.5, 300, 1j], []),
    ],
)
def test_what_fits(tmp_path, dtype, fitting, unfitting):
    path = tmp_path / "a.npy"
    for value in fitting:
        np.save(path, [value])
        expected = np.array([value if np.imag(value) else np.real(value)]).astype(dtype)
        np.testing.assert_array_equal(ds.read(path, dtype=dtype).to_numpy(), expected, strict=True)
    for value in unfitting:
        np.save(path, [value])
        with pytest.raises(ValueError, match="does not fit"):
            ds.read(path, dtype=dtype).compute()


def test_a_fill_and_a_table_must_fit(tmp_path):
    (ds.eye(50) * -299 + 300).write(path := tmp_path / "a.dsparse")
    assert_same(ds.read(path, dtype="i2").to_numpy(), (np.eye(50) * -299 + 300).astype("i2"))
    assert ds.read(path, dtype=bool).compute().nnz == 2500
    with pytest.raises(ValueError, match=r"300\.0 does not fit"):
        ds.read(path, dtype="i1").compute()
    with pytest.raises(ValueError, match="300 does not fit"):
        ds.from_arrow(pa.table({"i0": [0], "value": [300]}), dtype="i1")


def test_a_wider_dtype_makes_room_for_duplicates(tmp_path):
    twice = sp.coo_array((np.array([100, 100], "i1"), ([0, 0], [0, 0])), (1, 1))
    sp.save_npz(path := tmp_path / "a.npz", twice)
    with pytest.raises(ValueError, match="widen dtype="):
        ds.read(path).compute()
    assert ds.read(path, dtype="i2").to_numpy().tolist() == [[200]]
