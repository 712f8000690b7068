""".npz and .npy files."""

import ast
import pickle
import warnings
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
from reference import assert_same, assert_tensor

import dsparse as ds

DENSE = (np.arange(1, 25, dtype="f4") * (np.arange(24) ** 2 % 7 < 2)).reshape(6, 4)


def members(**changes):
    matrix = sp.csr_array(DENSE)
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    return {"format": b"csr", **arrays, **changes}


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_every_format_that_scipy_saves(tmp_path, pieces, format, kind):
    for dense in (DENSE, np.zeros((6, 4), np.int8)):
        matrix = kind(dense).tobsr((3, 2)) if format == "bsr" else kind(dense).asformat(format)
        sp.save_npz(tmp_path / "a.npz", matrix, compressed=kind is sp.csr_array)
        assert_tensor(ds.read(tmp_path / "a.npz"), dense)
        assert ds.read(tmp_path / "a.npz", chunks=(2, -1)).chunks == ((2, 2, 2), (4,))


@pytest.mark.parametrize("shape", [(24,), (2, 3, 4)])
def test_other_numbers_of_axes(tmp_path, pieces, shape):
    dense = DENSE.reshape(shape)
    for array in [sp.coo_array(dense)] + [sp.csr_array(DENSE.ravel())] * (len(shape) == 1):
        sp.save_npz(tmp_path / "a.npz", array)
        if array.ndim > 2 and "coords" not in np.load(tmp_path / "a.npz"):
            with pytest.raises(ValueError, match="no coords"):  # SciPy before 1.17 loses an axis
                ds.read(tmp_path / "a.npz")
        else:
            assert_same(ds.read(tmp_path / "a.npz"), dense)
    coords = np.argwhere(dense).astype(">u2").T  # in Fortran's order
    np.savez(tmp_path / "a.npz", coords=coords, data=dense[dense != 0], shape=shape)
    assert_same(ds.read(tmp_path / "a.npz"), dense)


def test_unsorted_and_repeated_entries_and_spare_room(tmp_path, pieces):
    arrays = {"data": [1, 2, 4, 9], "indices": [2, 0, 2, 77], "indptr": [0, 0, 3], "shape": (2, 3)}
    np.savez(tmp_path / "a.npz", **arrays)
    assert_tensor(ds.read(tmp_path / "a.npz"), np.array([[0, 0, 0], [2, 0, 5]]))


def test_key_chooses_among_arrays(tmp_path, pieces):
    sparse = {f"adj_{name}": array for name, array in members().items()}
    np.savez(tmp_path / "a.npz", **sparse, by_rows=DENSE, by_columns=np.asfortranarray(DENSE))
    for key in ("adj", "by_rows", "by_columns"):
        assert_same(ds.read(tmp_path / "a.npz", key=key), DENSE)
    for key in (None, "other"):
        with pytest.raises(ValueError, match=r"key=, one of \['adj', 'by_rows', 'by_columns'\]"):
            ds.read(tmp_path / "a.npz", key=key)
    np.savez(tmp_path / "a.npz", DENSE)
    assert_same(ds.read(tmp_path / "a.npz", dtype=int), DENSE.astype(int))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"indices": members()["indices"] + 1}, "the index 4 is outside an axis of size 4"),
        ({"indices": members()["indices"] - 1}, "the index -1 is outside"),
        ({"indices": [0]}, r"indices has shape \(1,\)"),
        ({"indptr": members()["indptr"][::-1]}, "indptr must rise"),
        ({"indptr": members()["indptr"] * 2}, "indptr must rise"),
        ({"shape": (10**15, 4)}, "indptr has shape"),
        ({"shape": (-6, 4)}, "at least 0"),
        ({"shape": (6, 4, 1)}, "csr cannot have shape"),
        ({"format": "lil"}, "'lil' is none of"),
        ({"format": "coo"}, "lacks the array 'row'"),
    ],
)
def test_wrong_members_are_refused(tmp_path, changes, cause):
    np.savez(tmp_path / "a.npz", **members(**changes))
    with pytest.raises(ValueError, match=rf"a\.npz.*{cause}"):
        ds.read(tmp_path / "a.npz").compute()


class Marks:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_is_unpickled(tmp_path):
    trap = np.array([Marks(tmp_path / "mark")])
    np.save(tmp_path / "a.npy", trap)
    for name in ("data", "shape", "format", "indices"):
        np.savez(tmp_path / f"{name}.npz", **members(**{name: trap}))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(TypeError, match="nothing is ever unpickled"):
            ds.read(path).compute()
    for name in ("b.npy", "b.npz"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
        with pytest.raises(ValueError, match=f"{name} is not a readable"):
            ds.read(tmp_path / name)
    assert not (tmp_path / "mark").exists()


def test_a_header_that_claims_too_much_or_too_little(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        fields = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(file, fields)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="is cut short"):
            ds.read(tmp_path / name)
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, DENSE)
        np.save(file, DENSE)
    with pytest.raises(ValueError, match="more than one array"):
        ds.read(tmp_path / "a.npy")


def test_a_flipped_value_fails_its_checksum(tmp_path, pieces):
    np.savez(tmp_path / "a.npz", np.full(1000, 1.5))
    content = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(content.replace(b"\xf8?", b"\xf9?", 1))
    with pytest.raises(ValueError, match=r"a\.npz.*CRC"):
        ds.read(tmp_path / "a.npz").compute()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("chunks", [(1, 2, -1), (2, -1, -1), (1, 1, 3), (2, 2, 2), (-1, -1, 1)])
def test_npy_blocks_that_are_runs_of_the_file_or_not(tmp_path, order, chunks):
    dense = np.arange(60, dtype=">i4").reshape(3, 5, 4)
    np.save(tmp_path / "a.npy", np.asarray(dense, order=order))
    assert_same(ds.read(tmp_path / "a.npy", chunks=chunks), dense.astype("i4"))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_tasks_do_not_parse_headers(tmp_path, monkeypatch, name, save):
    """Two threads in CPython 3.11's parser can raise SystemError."""
    save(tmp_path / name, DENSE)
    tensor = ds.read(tmp_path / name, chunks=(2, -1))
    with monkeypatch.context() as patch:
        patch.delattr(ast, "literal_eval")
        result = tensor.persist()
    assert_same(result, DENSE)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_a_file_replaced_by_another_of_its_size(tmp_path, name, save):
    save(tmp_path / name, DENSE)
    tensor = ds.read(tmp_path / name)
    save(tmp_path / name, DENSE.view("i4"))
    with pytest.raises(ValueError, match="has changed since"):
        tensor.compute()


@pytest.mark.parametrize("fill", [0, 9, np.nan])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 3), None), ((3, 3), (0,)), ((3, 3), (1,)), ((2, 3, 4), (1,)), ((2, 3, 4), (0, 2))],
)
def test_what_pydata_sparse_saves(tmp_path, fill, shape, axes):
    import sparse

    dense = np.random.default_rng(1).choice([fill, fill, 0, 5.0, -1], shape)
    coords = np.nonzero(~np.isclose(dense, fill, equal_nan=True))
    if axes is None:
        saved = sparse.COO(np.array(coords), dense[coords], shape, False, True, fill_value=fill)
    else:  # built by hand, since converting would compile for many seconds
        order = (*axes, *(axis for axis in range(len(shape)) if axis not in axes))
        flat = dense.transpose(order).reshape(np.prod([shape[axis] for axis in axes]), -1)
        pattern = sp.csr_array(~np.isclose(flat, fill, equal_nan=True))
        arrays = flat[pattern.nonzero()], pattern.indices, pattern.indptr
        saved = sparse.GCXS(arrays, shape, axes, fill_value=fill)
    sparse.save_npz(path := tmp_path / "a.npz", saved)
    assert_same(read := ds.read(path, chunks=2), dense)
    assert read.chunks[0][0] == 2
    # Older versions named no format.
    np.savez(path, **{name: x for name, x in dict(np.load(path)).items() if name != "format"})
    assert_same(ds.read(path), dense)


def test_members_that_could_change_the_meaning(tmp_path):
    members = {"data": [5], "indices": [1], "indptr": [0, 1, 1], "shape": [2, 2]}
    np.savez(path := tmp_path / "a.npz", **members, transposed=True)
    with pytest.warns(UserWarning, match=r"also holds \['transposed'\].*key=''"):
        ds.read(path)
    with warnings.catch_warnings(action="error"):
        assert ds.read(path, key="").to_numpy().tolist() == [[0, 5], [0, 0]]
    np.savez(path, **{f"adj_{name}": x for name, x in members.items()}, adj_fill_value=9)
    assert ds.read(path, fill_value=9).to_numpy().tolist() == [[9, 5], [9, 9]]
    with pytest.raises(ValueError, match="whose own fill_value is 9"):
        ds.read(path, fill_value=1)
    for wrong in ({"fill_value": [1, 2]}, {"compressed_axes": [2]}, {"compressed_axes": [0, 0]}):
        np.savez(path, **members, **wrong)
        with pytest.raises(ValueError, match=f"damaged: {next(iter(wrong))}"):
            ds.read(path)
    np.savez(path, data=[5], indices=[1], indptr=[], shape=[3], compressed_axes=None, fill_value=2)
    assert ds.read(path).to_numpy().tolist() == [2, 5, 2]
