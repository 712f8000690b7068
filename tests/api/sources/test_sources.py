"""Every way of making a tensor."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import sparse
from reference import DTYPES, assert_same, assert_tensor, random_chunks, random_dense

import dsparse as ds
from dsparse.engine.planning import plan_node

DENSE = np.array([[0, 1.5, 0, 0], [0, 0, 0, 0], [-2, 0, 0, 3]])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_scipy(form, kind):
    assert_tensor(ds.asarray(getattr(sp, f"{form}_{kind}")(DENSE)), DENSE)


def test_scipy_of_other_ranks():
    assert_tensor(ds.asarray(sp.csr_array(DENSE[2])), DENSE[2])
    assert_tensor(ds.asarray(sp.coo_array(DENSE.reshape(3, 2, 2))), DENSE.reshape(3, 2, 2))


@pytest.mark.parametrize("length", [3, 200])
def test_unsorted_duplicate_and_explicit_zero_entries_stay_as_they_were(length):
    rng = np.random.default_rng(0)
    arrays = (
        rng.integers(-1, 2, 4 * length) * 1.0,
        rng.integers(0, 90, 4 * length),
        np.arange(5) * length,
    )
    matrix = sp.csr_array(arrays, shape=(4, 90))
    before = [buffer.copy() for buffer in (matrix.data, matrix.indices, matrix.indptr)]
    for copy in (True, False):
        assert_tensor(ds.asarray(matrix, copy=copy), matrix.toarray())
    for was, now in zip(before, (matrix.data, matrix.indices, matrix.indptr), strict=True):
        assert (was == now).all() and now.flags.writeable


def test_numpy_in_any_layout():
    base = random_dense(np.random.default_rng(1), (8, 9, 4), density=0.7)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), offset=1).reshape(base.shape)
    views = [
        base[::2, ::-3],
        base.T,
        base.swapaxes(0, 1),
        np.broadcast_to(base[0, 0], (5, 4)),
        unaligned,
    ]
    for view in views:
        for copy in (True, False):
            assert_tensor(ds.asarray(view, copy=copy), view)
    assert_tensor(ds.asarray(base.astype(">f8")), base)
    assert_tensor(ds.asarray(base.astype("f2")), base.astype("f4"))
    assert_tensor(ds.asarray(7), np.array(7))
    assert_tensor(ds.asarray([2**64 - 1, 1], dtype="u8"), np.array([2**64 - 1, 1], "u8"))


def test_a_snapshot_outlives_changes_to_its_source():
    dense, matrix = np.ones((3, 3)), sp.csr_array(np.eye(9))
    coords, values, features = np.array([[0, 3]]), np.ones(2), np.ones((2, 2))
    lazy = da.ones(3)
    tensors = [
        ds.asarray(dense),
        ds.asarray(matrix),
        ds.from_coo(coords.astype("i4"), values, 50),
        ds.from_sites(coords, features, (50, 2)),
        ds.diags(values),
        ds.asarray(lazy),
    ]
    for source in (dense, matrix.data, matrix.indices, coords, values, features, lazy):
        source[:] = 0
    assert [tensor.to_numpy().sum() for tensor in tensors] == [9, 9, 2, 4, 2, 3]
    assert tensors[3].to_sites()[0].tolist() == [[0, 3]]


def test_without_a_copy_memory_is_borrowed():
    dense = np.ones((3, 3))
    block = plan_node(ds.asarray(dense, copy=False)._node).largest.block
    assert np.shares_memory(block.values, dense) and dense.flags.writeable


@pytest.mark.parametrize("form", ["coo", "gcxs", "dok"])
@pytest.mark.parametrize("fill", [0.0, 1.5, np.nan])
@pytest.mark.slow
def test_pydata_sparse(form, fill):
    dense = np.where(np.eye(6) == 0, fill, np.arange(6.0))
    assert_tensor(ds.asarray(sparse.COO.from_numpy(dense, fill_value=fill).asformat(form)), dense)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A torch tensor requires a gradient")
def test_torch():
    import torch

    dense = torch.tensor(DENSE, requires_grad=True)
    uncoalesced = torch.sparse_coo_tensor([[0, 2, 2, 2], [1, 0, 3, 3]], [1.5, -2, 1, 2], (3, 4))
    forms = [
        dense,
        dense.to_sparse(),
        dense.to_sparse(1),
        dense.to_sparse_csr(),
        dense.to_sparse_csc(),
    ]
    for form in (*forms, uncoalesced.double()):
        assert_tensor(ds.asarray(form), DENSE)
    assert_tensor(ds.asarray(dense.bfloat16()), DENSE.astype("f4"))


@pytest.mark.parametrize("chunk", [np.asarray, sp.csr_array, sparse.COO])
def test_dask_arrays_stay_lazy_and_keep_their_chunks(chunk):
    converted = []

    def convert(block):
        converted.append(block.shape)
        return chunk(block)

    lazy = da.from_array(DENSE, chunks=((2, 0, 1), 3)).map_blocks(
        convert, meta=chunk(np.zeros((0, 0)))
    )
    tensor = ds.asarray(lazy)
    assert tensor.chunks == ((2, 1), (3, 1)) and not converted
    assert_tensor(tensor, DENSE)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_from_coo_adds_duplicates(dtype, lazy):
    rng = np.random.default_rng(dtype.num)
    shape = (4, 5, 3)
    coords = np.array([rng.integers(0, size, 50) for size in shape], rng.choice(["u1", "i8", "u8"]))
    values = rng.integers(0, 4, 50).astype(dtype)
    expected = np.zeros(shape, dtype)
    np.add.at(expected, tuple(coords), values)
    source = da.from_array(coords, chunks=(2, 17)) if lazy else coords
    with dask.config.set({"dsparse.task-memory": "1 kB"}):
        assert_tensor(
            ds.from_coo(source, values, shape, chunks=random_chunks(rng, shape)), expected
        )


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda values: da.from_array(np.asarray(values), chunks=2)]
)
def test_from_coo_rules_for_duplicates(wrap):
    def combined(values, **options):
        return ds.from_coo((wrap([1, 1, 1, 0]),), values, 2, **options).to_numpy().tolist()

    assert combined(wrap([-3, 0, -1, -5]), duplicates="max") == [-5, 0]
    assert combined(2.5) == [2.5, 7.5]
    assert combined(wrap(np.array([100, 100, -100, 1], "i1"))) == [1, 100]
    assert combined(wrap([2**63 - 1, 5, -6, 0])) == [0, 2**63 - 2]
    with pytest.raises(ValueError, match=r"\(1,\) more than once"):
        combined(1, duplicates="error")
    for values in (np.array([100, 27, 1, 0], "i1"), [2**62] * 4, np.array([2**63] * 4, "u8")):
        with pytest.raises(OverflowError, match=r"at \(1,\) overflows"):
            combined(wrap(values))


def test_from_coo_with_chunks_of_unknown_length():
    rows = da.arange(10, chunks=4)
    odd = rows[rows % 2 == 1]
    assert_same(ds.from_coo((odd, odd), odd, (10, 10)), np.diag(np.arange(10) % 2 * np.arange(10)))


def test_from_sites_adds_duplicates_and_round_trips():
    coords, features = [[2, 0, 2, 1], [1, 3, 1, 1]], [[1, 2], [3, 0], [1, -2], [0, 0]]
    tensor = ds.from_sites(coords, features, (3, 4, 2))
    expected = np.zeros((3, 4, 2), int)
    expected[2, 1], expected[0, 3] = (2, 0), (3, 0)
    assert_tensor(tensor, expected)
    assert [array.tolist() for array in tensor.to_sites()] == [[[0, 2], [3, 1]], [[3, 0], [2, 0]]]


@pytest.mark.parametrize(
    ("shape", "density"),
    [
        ((30, 40), 0.3),
        ((700, 900), 0.4),
        ((2, 3, 300_000), 0.1),
        ((2**40, 2**40), 1e-19),
        ((5,), 1),
        ((), 1),
    ],
)
def test_random_does_not_depend_on_chunks(shape, density):
    coords, values = ds.random(shape, density, seed=3).to_coo()
    assert len(values) == round(density * np.prod(shape, dtype=float))
    assert values.min() > 0 and values.max() <= 1
    if len(values) > 100:
        assert np.allclose(coords.mean(axis=1) + 0.5, np.array(shape) / 2, rtol=0.1)
        assert not np.array_equal(ds.random(shape, density, seed=4).to_coo()[0], coords)
    with dask.config.set({"dsparse.task-memory": "4 MB"}):
        for chunks in ("auto", tuple(size // 3 + 1 for size in shape)):
            again = ds.random(shape, density, seed=3, chunks=chunks).to_coo()
            assert np.array_equal(again[0], coords) and np.array_equal(again[1], values)


def test_random_without_a_seed_is_fixed_at_the_call():
    tensor = ds.random((20, 20), 0.5, dtype="i1")
    assert_same(tensor.T, tensor.to_numpy().T)
    assert tensor.compute().nnz == 200


def test_eye_and_diags():
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape, k = tuple(map(int, rng.integers(0, 7, 2))), int(rng.integers(-8, 8))
        assert_tensor(ds.eye(*shape, k, chunks=random_chunks(rng, shape)), np.eye(*shape, k))
    lines, offsets = [[1.0, 0, 3, 4], [5.0], [6.0, 7, 8, 9, 10]], [0, -2, 2]
    expected = sp.diags_array(lines, offsets=offsets, shape=(4, 5)).toarray()
    assert_tensor(ds.diags(lines, offsets, (4, 5), chunks=(3, 2)), expected)
    assert_tensor(ds.diags([1, 2], 1), np.diag([1, 2], 1))
    assert ds.eye(10**6, chunks=1000).explain().steps[0].blocks == 1000


@pytest.mark.parametrize("diagonals", [1, 3, 27])
def test_a_band_is_cut_into_even_blocks(diagonals):
    shape = (10**8 // diagonals,) * 2
    heights = ds.diags([1.0] * diagonals, list(range(diagonals)), shape, chunks="2 MB").chunks[0]
    assert len(heights) > 500
    np.testing.assert_allclose(heights, np.mean(heights), rtol=0.05)


@pytest.mark.parametrize("order", ["C", "F"])
def test_read_npy(tmp_path, order, anywhere):
    dense = random_dense(np.random.default_rng(3), (6, 5, 4), ">i4")
    np.save(tmp_path / "x.npy", np.asarray(dense, order=order))
    assert_tensor(ds.read(tmp_path / "x.npy", chunks=(4, 2, -1)), dense.astype("i4"))
    assert_tensor(ds.read(str(tmp_path / "x.npy"), dtype="f4"), dense.astype("f4"))


def test_read_matrix_market(tmp_path, monkeypatch):
    scipy.io.mmwrite(tmp_path / "sparse.mtx", sp.coo_array(DENSE))
    scipy.io.mmwrite(tmp_path / "dense.mtx", DENSE)
    (tmp_path / "dense.mtx").rename(tmp_path / "dense.txt")
    monkeypatch.chdir(tmp_path)
    tensors = ds.read("sparse.mtx", chunks=2), ds.read("dense.txt", format="mtx")
    monkeypatch.chdir(tmp_path.parent)
    for tensor in tensors:
        assert_tensor(tensor, DENSE)


def test_faults_in_files(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.array([{}]), allow_pickle=True)
    with pytest.raises(TypeError, match=r"x\.npy holds dtype object"):
        ds.read(path)
    np.save(path, DENSE)
    opened, content = ds.read(path), path.read_bytes()
    for damaged, message in (
        (content[:-1], "cut short"),
        (content[:20], "not a readable"),
        (b"", "not a"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"x\.npy is {message}"):
            ds.read(path)
    with pytest.raises(ValueError, match="has changed"):
        opened.compute()
    with pytest.raises(ValueError, match="gives no format"):
        ds.read(tmp_path / "x.bin")
    with pytest.raises(FileNotFoundError):
        ds.read(tmp_path / "missing.mtx")
    (tmp_path / "x.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n")
    lazy = ds.read(tmp_path / "x.mtx")
    with pytest.raises(ValueError, match="line 3"):
        lazy.compute()


@pytest.mark.parametrize(
    ("buffer", "values", "message"),
    [
        ("indices", [1, 0, 9], "indices holds 9 at position 2.* size 4"),
        ("indices", [1, -1, 3], "indices holds -1"),
        ("indptr", [0, 2, 1, 3], "indptr must never fall, but goes from 2 to 1"),
        ("indptr", [1, 1, 1, 3], "indptr must start at 0, not at 1"),
        ("indptr", [0, 1, 1, 7], "indptr ends at 7"),
        ("indptr", [0, 1, 3], r"indptr has shape \(3,\)"),
        ("data", [1], r"data has shape \(1,\)"),
    ],
)
def test_a_corrupt_csr_is_refused(buffer, values, message):
    matrix = sp.csr_array(DENSE)
    setattr(matrix, buffer, np.array(values))
    for copy in (True, False):
        with pytest.raises(ValueError, match=message):
            ds.asarray(matrix, copy=copy)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ds.from_coo([[0], [7]], 1, (2, 7)), IndexError, r"coords\[1\] holds 7.* size 7"),
        (lambda: ds.from_coo([[-1]], 1, 2), ValueError, r"coords\[0\] holds -1"),
        (lambda: ds.from_coo([[0.5]], 1, 2), TypeError, "integers, not float64"),
        (
            lambda: ds.from_coo(np.zeros((3, 2), int), 1, (2, 2)),
            ValueError,
            r"coords has shape \(3, 2\)",
        ),
        (lambda: ds.from_coo([[0], [0, 1]], 1, (2, 2)), ValueError, "different lengths"),
        (lambda: ds.from_coo([[0, 1]], [1], 2), ValueError, r"values has shape \(1,\)"),
        (lambda: ds.from_coo([[0]], 1, 2, duplicates="any"), ValueError, "duplicates .* not 'any'"),
        (lambda: ds.from_coo([da.arange(3)], 1, 2).compute(), IndexError, "holds 2"),
        (lambda: ds.from_sites([[5]], [[1, 2]], (3, 2)), IndexError, "holds 5"),
        (
            lambda: ds.from_sites([[0]], [[1, 2]], (3, 3)),
            ValueError,
            r"features has shape \(1, 2\)",
        ),
        (lambda: ds.zeros((2, -1)), ValueError, r"shape=\(2, -1\)"),
        (lambda: ds.zeros((2**31, 2**31 + 1, 2**31)), ValueError, "too large"),
        (lambda: ds.zeros(3, dtype=str), TypeError, "dtype .* not supported"),
        (lambda: ds.zeros((3, 3), chunks=(1, 1, 1)), ValueError, r"chunks=\(1, 1, 1\)"),
        (lambda: ds.zeros(3, chunks=((1, 1),)), ValueError, "do not add up"),
        (lambda: ds.zeros(3, chunks=0), ValueError, "chunks=0"),
        (lambda: ds.zeros(2**60, chunks=8), ValueError, "the limit is"),
        (lambda: ds.zeros(3, chunks="many"), ValueError, "not 'many'"),
        (lambda: ds.random(3, 1.5), ValueError, "density .* not 1.5"),
        (lambda: ds.random(3, 0.5, seed=-1), ValueError, "seed .* not -1"),
        (lambda: ds.diags([[1, 2]], [0], (3, 3)), ValueError, "needs 3 values"),
        (lambda: ds.diags([1, 2], [0, 0], (3, 3)), ValueError, "twice"),
        (lambda: ds.asarray(["a"]), TypeError, "must hold numbers"),
        (lambda: ds.asarray(None), TypeError, "NoneType"),
        (lambda: ds.asarray(np.ma.masked_equal([1, 2], 2)), TypeError, "masked"),
        (lambda: ds.eye(2).transpose(0, 0), ValueError, r"axes=\(0, 0\)"),
    ],
)
def test_wrong_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_duplicates_add_up_in_a_wider_dtype():
    matrix = sp.coo_array((np.array([100, 100], "i1"), ([0, 0], [0, 0])), shape=(1, 1))
    assert_same(ds.asarray(matrix, dtype="f8"), np.array([[200.0]]))
    assert_same(ds.asarray(matrix), matrix.toarray())


def test_huge_diagonal_storage():
    matrix = sp.dia_array(([[1, 2, 3], [4, 0, 6]], [1, -5]), shape=(2**40, 2**40))
    coords, values = ds.asarray(matrix).to_coo()
    assert (coords.tolist(), values.tolist()) == ([[0, 1, 5, 7], [1, 2, 0, 2]], [2, 3, 4, 6])
