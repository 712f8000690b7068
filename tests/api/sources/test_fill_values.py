"""`fill_value=` on the ways in and out of memory, against dense NumPy."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sparse
from reference import any_tensor, assert_same, assert_tensor, random_chunks, random_dense
from saving import tiny_tasks

import dsparse as ds

INF, LARGEST = np.inf, np.iinfo(np.int64).max
FILLS = [(INF, "f8"), (-INF, "f4"), (np.nan, "f8"), (2, "f8"), (LARGEST, "i8"), (True, "?")]
MERGES = {"sum": np.add.reduce, "min": np.min, "max": np.max, "mean": np.mean}
SHAPES = [(), (1,), (40,), (6, 7), (3, 90), (60, 2), (3, 4, 5)]


def listed(rng, shape, dtype):
    """Unsorted coordinates with repeats, and values of which many are zero."""
    count = int(rng.choice([0, 0.05, 0.5, 3]) * np.prod(shape))
    coords = np.array([rng.integers(0, size, count) for size in shape], int)
    return coords.reshape(len(shape), count), rng.integers(-1, 3, count).astype(dtype)


def dense_from(coords, values, shape, fill_value, merge=np.add.reduce):
    cells = {}
    for cell, value in zip(map(tuple, coords.T), values, strict=True):
        cells.setdefault(cell, []).append(value)
    dense = np.full(shape, fill_value, values.dtype)
    for cell, group in cells.items():
        dense[cell] = merge(group)
    return dense


def differing(dense, fill_value):
    return ~np.isnan(dense) if fill_value != fill_value else dense != fill_value


@pytest.mark.parametrize(("fill_value", "dtype"), FILLS)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_from_coo(fill_value, dtype, is_lazy):
    rng = np.random.default_rng(0)
    for shape in SHAPES[is_lazy:] * 4:
        coords, values = listed(rng, shape, dtype)
        rule = str(rng.choice([*MERGES][: 3 + (values.dtype.kind == "f")]))
        given = da.from_array(values, chunks=len(values) // 3 + 1) if is_lazy else values
        options = {"duplicates": rule, "fill_value": fill_value}
        tensor = ds.from_coo(coords, given, shape, chunks=random_chunks(rng, shape), **options)
        assert_tensor(tensor, dense_from(coords, values, shape, fill_value, MERGES[rule]))


def test_lazy_coordinates_through_an_exchange(anywhere):
    rng, shape = np.random.default_rng(1), (90, 50)
    coords, values = rng.integers(0, 40, (2, 900)), rng.integers(0, 2, 900)
    with tiny_tasks(4000):
        tensor = ds.from_coo(coords, da.from_array(values, 100), shape, fill_value=INF)
        assert len(tensor.chunks[0]) > 4
        assert_tensor(tensor, dense_from(coords, values.astype(float), shape, INF))


def test_a_zero_repeats_a_cell_too():
    with pytest.raises(ValueError, match=r"holds \(1,\) more than once"):
        ds.from_coo([[1, 1]], [0.0, 0.0], 3, duplicates="error", fill_value=INF)


@pytest.mark.parametrize(("fill_value", "dtype"), FILLS)
def test_from_sites(fill_value, dtype):
    rng = np.random.default_rng(2)
    for shape in [(30, 1), (30, 3), (4, 5, 2)] * 3:
        coords, _ = listed(rng, shape[:-1], dtype)
        features = rng.integers(0, 3, (coords.shape[1], shape[-1])).astype(dtype)
        channels = [dense_from(coords, column, shape[:-1], fill_value) for column in features.T]
        chunks = random_chunks(rng, shape)
        tensor = ds.from_sites(coords, features, shape, fill_value=fill_value, chunks=chunks)
        assert_tensor(tensor, np.stack(channels, -1))


def test_from_arrow():
    table = pa.table({"from": [0, 0], "to": [1, 0], "cost": [0, 7]})
    assert_tensor(ds.from_arrow(table, fill_value=INF), np.array([[7, 0], [INF, INF]]))
    edges = table.drop_columns("cost").to_pandas()
    assert_tensor(ds.from_arrow(edges, fill_value=-1, dtype="i8"), np.array([[1, 1], [-1, -1]]))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_no_cells(shape):
    tensor = ds.from_coo([[]] * len(shape), [], shape, fill_value=INF)
    assert_tensor(tensor, np.zeros(shape))
    assert tensor.to_coo(fill_value=INF)[0].shape == (len(shape), 0)
    assert tensor.to_scipy(fill_value=INF).shape == shape


EDGES = sp.coo_array(([0, 2, 5, 0], ([0, 1, 0, 3], [1, 2, 2, 0])), (4, 4))
COSTS = np.array([[INF, 0, 5, INF], [INF, INF, 2, INF], [INF] * 4, [0, INF, INF, INF]])


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil", "dok"])
@pytest.mark.parametrize("chunks", ["auto", 2])
def test_scipy_keeps_its_zeros(form, chunks):
    matrix = EDGES.asformat(form)
    assert_tensor(ds.asarray(matrix, fill_value=INF, chunks=chunks), COSTS)
    assert matrix.nnz == 4 and ds.asarray(matrix).nnz == 2


def test_the_zeros_in_diagonals_and_blocks_are_stored_ones():
    band = sp.dia_array(([[9.0, 0, 3]], [1]), (3, 3))
    expected = np.array([[INF, 0, INF], [INF, INF, 3], [INF] * 3])
    assert_tensor(ds.asarray(band, fill_value=INF), expected)
    blocks = sp.bsr_array(([[[0.0, 1]]], [1], [0, 1]), (1, 4))
    assert_tensor(ds.asarray(blocks, fill_value=INF), np.array([[INF, INF, 0, 1]]))


def test_the_fill_needs_to_fit_only_the_dtype_that_is_asked_for():
    tensor = ds.asarray(EDGES.astype("f4"), fill_value=LARGEST, dtype="i8")
    assert_tensor(tensor, dense_from(np.array(EDGES.coords), EDGES.data, (4, 4), LARGEST))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_keeps_its_zeros():
    torch = pytest.importorskip("torch")
    coo = torch.sparse_coo_tensor(np.array(EDGES.coords), EDGES.data, (4, 4))
    for matrix in (coo, coo.to_sparse_csr(), coo.to_sparse_csc()):
        assert_tensor(ds.asarray(matrix, fill_value=INF), COSTS)
    assert_tensor(ds.asarray(coo.to(torch.bfloat16), fill_value=INF), COSTS.astype("f4"))
    hybrid = torch.sparse_coo_tensor([[1]], [[0.0, 3]], (2, 2))
    assert_tensor(ds.asarray(hybrid, fill_value=INF), np.array([[INF, INF], [0, 3]], "f4"))
    with pytest.raises(TypeError, match="type Tensor gives every cell"):
        ds.asarray(coo.to_dense(), fill_value=INF)


def test_dask_chunks_of_scipy_keep_their_zeros(anywhere):
    chunked = da.from_array(sp.csr_matrix(EDGES), chunks=2, asarray=False)
    assert_tensor(ds.asarray(chunked, fill_value=INF), COSTS)
    assert_tensor(ds.asarray(chunked), EDGES.toarray())
    with pytest.raises(ValueError, match="fill_value=inf does not fit dtype int64"):
        ds.asarray(chunked, fill_value=INF, dtype="i8")


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (COSTS, "type ndarray"),
        ([1.0], "type list"),
        (ds.eye(2), "a tensor"),
        (da.ones(3), "a Dask array of dense chunks"),
        (sparse.COO(COSTS), "whose own fill_value is 0.0"),
    ],
)
def test_what_gives_every_cell_refuses_a_fill_value(obj, cause):
    with pytest.raises(TypeError, match=f"fill_value=inf is for .*{cause}"):
        ds.asarray(obj, fill_value=INF)
    assert ds.asarray(obj, fill_value=0.0).shape == np.shape(obj)


def test_pydata_takes_its_own_fill_value():
    array = sparse.COO.from_numpy(COSTS, fill_value=INF)
    assert_tensor(ds.asarray(array, fill_value=INF), COSTS)


@pytest.mark.parametrize(
    ("given", "fill_value", "expected"),
    [
        ("i8", INF, "f8"),
        ("?", np.nan, "f8"),
        ("?", -1, "i8"),
        ("?", 1.0, "?"),
        ("i8", 0.5, "f8"),
        ("i8", -1.0, "i8"),
        ("i8", 0.0, "i8"),
        ("f4", np.float64(INF), "f4"),
        ("f4", 0.1, "f4"),
        ("f4", np.float64(1e300), "f8"),
        ("f8", 1j, "c16"),
        ("i4", np.array(LARGEST), "i8"),
        ("u8", 2**64 - 1, "u8"),
    ],
)
def test_the_dtype_is_promoted_only_to_hold_the_fill(given, fill_value, expected):
    tensor = ds.from_coo([[1]], np.zeros(1, given), 2, fill_value=fill_value)
    assert_same(tensor, np.array([fill_value, 0], expected))


@pytest.mark.parametrize(
    ("dtype", "fill_value"),
    [("i8", INF), ("i8", np.nan), ("i8", 0.5), ("i8", 2.0**63), ("u1", -1), ("i1", 128), ("?", 2),
     ("f4", 1e300), ("f8", 10**400), ("f8", 1j), ("c8", 1e300j)],
)  # fmt: skip
def test_a_fill_that_the_dtype_cannot_hold(dtype, fill_value):
    cause = f"fill_value=.* does not fit dtype {np.dtype(dtype)}"
    with pytest.raises(ValueError, match=cause):
        ds.from_coo([[1]], [1], 2, fill_value=fill_value, dtype=dtype)
    with pytest.raises(ValueError, match=cause):
        ds.zeros(2, dtype=dtype).to_coo(fill_value=fill_value)


def test_a_python_integer_widens_no_integers_as_in_numpy():
    with pytest.raises(ValueError, match="fill_value=-1 does not fit dtype uint8"):
        ds.from_coo([[1]], np.ones(1, "u1"), 2, fill_value=-1)


@pytest.mark.parametrize("fill_value", [None, "inf", [1], np.zeros(2)])
def test_a_fill_is_one_number(fill_value):
    for call in (ds.eye(2).to_scipy, lambda **options: ds.from_coo([[1]], 1, 2, **options)):
        with pytest.raises(TypeError, match="fill_value must be one number"):
            call(fill_value=fill_value)


def assert_exports(tensor, dense, fill_value):
    is_listed = differing(dense, fill_value)
    coords, values = tensor.to_coo(fill_value=fill_value)
    assert_same(coords, np.argwhere(is_listed).T)
    assert_same(values, dense[is_listed])
    if dense.ndim:
        coords, features = tensor.to_sites(fill_value=fill_value)
        assert_same(coords, np.argwhere(is_listed.any(-1)).T)
        assert_same(features, dense[is_listed.any(-1)])
    if dense.ndim in (1, 2):
        matrix = tensor.to_scipy(fill_value=fill_value)
        assert isinstance(matrix, sp.csr_array) and matrix.shape == dense.shape
        rows = is_listed.reshape(-1, dense.shape[-1])
        assert matrix.indptr.tolist() == [0, *rows.sum(1).cumsum()]
        assert matrix.indices.tolist() == np.nonzero(rows)[1].tolist()
        assert_same(matrix.data, dense[is_listed])


@pytest.mark.parametrize(("own", "dtype"), FILLS)
def test_exports_list_the_cells_that_differ(own, dtype):
    rng = np.random.default_rng(3)
    for shape in SHAPES * 3:
        coords, values = listed(rng, shape, dtype)
        chunks, axes = random_chunks(rng, shape), rng.permutation(len(shape))
        tensor = ds.from_coo(coords, values, shape, fill_value=own, chunks=chunks).transpose(axes)
        for asked in (own, 0, 1):
            assert_exports(tensor, dense_from(coords, values, shape, own).transpose(axes), asked)


def test_exports_of_zeros_and_of_fills_that_vary():
    rng = np.random.default_rng(4)
    for shape in SHAPES[1:] * 3:
        dense, row = random_dense(rng, shape, non_finite=True), rng.integers(0, 3, shape[-1]) * 1.0
        tensor = any_tensor(rng, dense)
        assert_exports(tensor, dense, rng.choice([INF, np.nan, 1]))
        assert_exports(tensor + row, dense + row, 2)


@pytest.mark.parametrize(("own", "asked"), [(0, INF), (INF, 0), (INF, -INF)])
@pytest.mark.parametrize("export", ["to_coo", "to_sites", "to_scipy"])
def test_too_many_cells_differ(own, asked, export):
    tensor = ds.from_coo([[1], [2]], 3.0, (10**7, 10**7), fill_value=own, chunks=4 * 10**6)
    with pytest.raises(ds.TooLargeError, match=rf"800 TB.*fill_value={own}"):
        getattr(tensor, export)(fill_value=asked)


@pytest.mark.parametrize("chunks", ["auto", 4 * 10**8, 1000])
@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_huge_shape_costs_its_entries(chunks, count, wrap):
    coords = np.array([[0, 5, 10**9 - 1], [10**9 - 1, 5, 0]])[:, :count]
    values = np.arange(float(count))
    tensor = ds.from_coo(coords, wrap(values), (10**9, 10**9), fill_value=INF, chunks=chunks)
    assert tensor.persist().nbytes < 1000
    for actual, expected in zip(tensor.to_coo(fill_value=INF), (coords, values), strict=True):
        assert_same(actual, expected)
