"""Cost follows the non-zeros, and what cannot fit is refused."""

import re
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from reference import assert_same, peak_of

import dsparse as ds
from dsparse.engine.planning import plan_node
from dsparse_blocks.core import memory

SPLITS = ["auto", "rows", "columns", "inner", "grid", "fetch"]


def as_dict(tensor):
    coords, values = tensor.to_coo()
    return dict(zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("side", "nodes"), [(2**40, 2000), (2**62, 120)])
@pytest.mark.slow
def test_a_huge_square_product(side, nodes, split):
    rng = np.random.default_rng(0)
    ids = np.sort(np.append(rng.integers(0, side, nodes - 1), side - 1))
    small = sp.coo_array(
        (rng.integers(1, 9, 3000) * 1.0, rng.integers(0, nodes, (2, 3000))), (nodes,) * 2
    )
    a = ds.from_coo(ids[np.array(small.coords)], small.data, (side, side))
    for left, right, expected in (
        (a, a, small @ small),
        (a, a.T, small @ small.T),
        (a.T, a, small.T @ small),
    ):
        product, peak = peak_of(lambda: ds.matmul(left, right, split=split).compute())  # noqa: B023
        assert peak < 20e6 and set(product.formats) == {"hypersparse"}
        assert as_dict(product) == {(ids[i], ids[j]): v for (i, j), v in expected.todok().items()}


@pytest.mark.parametrize("split", ["auto", "batch", "space", "filters"])
@pytest.mark.parametrize("method", ["auto", "direct", "im2col"])
def test_a_huge_image(method, split):
    rng, side = np.random.default_rng(1), 10**8
    site_boxes = np.append(rng.integers(0, side - 9, (2, 100)), [[0, side - 9]] * 2, axis=1)
    places = (site_boxes[:, :, None] + rng.integers(0, 9, (2, 102, 20))).reshape(2, -1)
    x = ds.from_coo((0 * places[0], 0 * places[0], *places), 1.0, (1, 1, side, side))
    w = rng.integers(1, 9, (2, 1, 3, 3)) * 1.0
    y, peak = peak_of(
        lambda: ds.conv2d(x, w, stride=2, padding=1, method=method, split=split).compute()
    )
    expected = Counter()
    for row, column in places.T.tolist():
        for (k, _, r, s), weight in np.ndenumerate(w):
            p, q = row + 1 - r, column + 1 - s
            if p % 2 == q % 2 == 0 and 0 <= min(p, q) <= max(p, q) < side:
                expected[0, k, p // 2, q // 2] += weight
    assert peak < 20e6 and as_dict(y) == expected


def test_patches_of_a_huge_image():
    x = ds.from_coo([[0], [1], [5], [7]], 2.0, (1, 2, 10**8, 10**8))
    expected = {
        (0, 4 + 2 * r + s, (5 - r) * (10**8 - 1) + 7 - s): 2 for r in (0, 1) for s in (0, 1)
    }
    assert as_dict(ds.im2col(x, 2)) == expected


def test_huge_windows_cost_only_their_products():
    side = 10**8
    x = ds.from_coo(
        [[0, 0], [0, 0], [side // 2, side - 1], [side // 2, 3]], [2.0, 3.0], (1, 1, side, side)
    )
    w = ds.from_coo([[2**8 - 1, 0], [0, 0], [9999, 0], [4, 4]], [5.0, 7.0], (2**8, 1, 10**4, 5))
    middle = side // 2
    assert as_dict(ds.conv2d(x, w)) == {
        (0, 0, middle, middle - 4): 14,
        (0, 2**8 - 1, middle - 9999, middle - 4): 10,
    }
    many = ds.from_coo([[2**40 - 1], [0], [0], [0]], 2.0, (2**40, 1, 1, 1))
    assert as_dict(ds.conv2d([[[[3.0]]]], many)) == {(0, 2**40 - 1, 0, 0): 6}
    patches = {(0, 0, 50 * 100 + 50): 2, (0, (10**6 - 1) * 10**6 + 3, 99 * 100): 3}
    assert as_dict(ds.im2col(x, 10**6, 10**6)) == patches


def test_a_huge_dilation_skips_what_lies_between():
    places = np.arange(0, 10**9, 2500)
    x = ds.from_coo((*[0 * places] * 3, places), 1.0, (1, 1, 1, 10**9))
    coords, values = ds.conv2d(x, np.ones((1, 1, 1, 3)), dilation=(1, 10**8)).to_coo()
    assert np.array_equal(coords[3], places[places < 8 * 10**8]) and (values == 3).all()


@pytest.mark.slow
def test_chunks_finer_than_the_entries_take_no_tasks():
    few = ds.from_coo([[5, 10**6 - 1], [10**6 - 1, 5]], 1.0, (10**6, 10**6))
    many = ds.random((10**6, 10**6), 1e-7, seed=1)
    for plain in (few @ few, many, many.compute()):
        for fine in (plain.rechunk(1000), plain.rechunk(1000).T.persist().T):
            assert fine.chunks == ((1000,) * 1000,) * 2 and fine.explain().tasks <= 2
            assert as_dict(fine) == as_dict(plain)
    assert ds.asarray(many.to_scipy(), chunks=1000).chunks == fine.chunks


def test_stored_zeros_and_casts_to_zero_are_not_certain_entries():
    f, g = np.zeros((2, 10**5, 2))
    f[:, 0] = g[:, 1] = g[0, 0] = 1
    assert plan_node(ds.matmul(f, g.T)._node).statistics.min_bytes() == 10**5 * 8
    assert plan_node(ds.matmul(f / 2, f.T, dtype=int)._node).statistics.min_bytes() == 0


def test_a_bias_is_a_fill_that_is_not_stored():
    x = ds.from_coo([[0], [0], [5], [7]], 2.0, (1, 1, 10**6, 10**6))
    y = ds.conv2d(x, -np.ones((3, 1, 3, 3)), [2.0, 0, 1], padding=1).compute()
    assert y.nbytes < 1000 and y.nnz == (10**12 - 9) + 9 + 10**12
    with pytest.raises(ds.TooLargeError, match=r"non-zero fill.* 16 TB"):
        y.to_coo()


def test_huge_batch_axes():
    b = ds.from_coo([[7, 10**12 - 1], [1, 0], [2, 2]], [2.0, 3.0], (10**12, 2, 3))
    assert as_dict(np.array([[1.0, 5]]) @ b) == {(7, 0, 2): 10, (10**12 - 1, 0, 2): 3}
    assert as_dict(b @ b.mT) == {(7, 1, 1): 4, (10**12 - 1, 0, 0): 9}
    assert as_dict(b @ np.arange(3)) == {(7, 1): 4, (10**12 - 1, 0): 6}


@pytest.mark.parametrize("large", ["dense", "dense.T", "csr", "csc"])
def test_an_ultra_sparse_side_keeps_the_product_small(large):
    rng = np.random.default_rng(2)
    dense = rng.integers(1, 9, (2500, 2500)) * (
        rng.random((2500, 2500)) < (1 if "dense" in large else 0.3)
    )
    forms = {
        "dense": np.array,
        "dense.T": np.asfortranarray,
        "csr": sp.csr_array,
        "csc": sp.csc_array,
    }
    other = ds.asarray(forms[large](dense * 1.0))
    few = ds.from_coo([[3, 10**12 - 1], [5, 9]], [2.0, 1.0], (10**12, 2500))
    for job, lines in ((lambda: few @ other, dense), (lambda: (other @ few.T).T, dense.T)):
        product, peak = peak_of(lambda: job().compute())  # noqa: B023
        assert peak < other.nbytes / 10 and "dense" not in product.formats
        sites, features = product.to_sites()
        assert sites.tolist() == [[3, 10**12 - 1]]
        assert_same(features, np.array([2.0 * lines[5], lines[9]]))


def test_a_few_entries_take_a_few_tasks_whatever_the_chunks():
    a = ds.from_coo([[5, 10**9 - 1], [10**9 - 1, 5]], 1.0, (10**9, 10**9), chunks=10**4)
    for split in SPLITS:
        product = ds.matmul(a, a, split=split)
        assert product.explain().tasks <= (6 if split == "fetch" else 4)  # 2 ask, 2 serve
        assert as_dict(product) == {(5, 5): 1, (10**9 - 1, 10**9 - 1): 1}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: ds.eye(10**7).to_numpy(), r"800 TB.*to_coo\(\)"),
        (lambda: ds.zeros((2**40, 2)).to_scipy(), r"csr_array.*to_coo\(\)"),
        (lambda: ds.random((10**7, 10**7), 0.5).compute(), "400 TB"),
        (lambda: ds.eye(2**45).persist(), "281 TB"),
        (lambda: ds.matmul(np.ones((10**6, 1)), np.ones((1, 10**6))).compute(), "8 TB"),
    ],
)
@pytest.mark.slow
def test_what_cannot_fit_is_refused(job, message):
    with pytest.raises(ds.TooLargeError, match=message):
        job()


def test_a_dense_convolution_that_cannot_fit_is_refused():
    x = ds.random((1, 1, 10**8, 10**8), 1e-13, seed=0)
    with pytest.raises(ds.TooLargeError, match="A block of a convolution") as refusal:
        ds.conv2d(x, [[[[1]]]], method="dense").compute()
    # Tiles differ in size, and any of them may be the first to be refused.
    stated = re.search(r"\(([\d,]+) bytes\)", str(refusal.value))[1]
    assert memory.available_bytes() < int(stated.replace(",", "")) <= 8 * 10**16


def test_what_no_worker_or_disk_can_hold_is_refused(client, tmp_path):
    endless = ds.eye(2**50)
    with pytest.raises(ds.TooLargeError, match=r"workers' memory.* 9\.01 PB"):
        endless.persist()
    with pytest.raises(ds.TooLargeError, match="larger disk"):
        endless.write(tmp_path / "x.dsparse")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "_UNCHECKED_BYTES", 0)
    process = memory.psutil.Process()
    room = [lambda: (process.memory_info().rss + 3_000_000) / memory._USABLE]
    monkeypatch.setattr(memory, "process_limits", room)


def test_a_product_is_counted_before_it_is_refused(little_memory):
    # 8,000,000 multiplications would not fit if each made an entry, but they make 40,000.
    block = sp.kron(sp.eye_array(1, 30), np.ones((200, 200)), format="csr")
    block.resize((6000, 6000))
    lazy = ds.asarray(block).rechunk((100, -1)) @ ds.asarray(block, dtype="f4")
    assert lazy.compute().nnz == 40_000
    spread = sp.random_array((5000, 5000), density=0.004, rng=0, format="csr")
    for split in ("rows", "inner"):
        with pytest.raises(ds.TooLargeError, match=r"needs at least .* MB"):
            ds.matmul(spread, spread, split=split).compute()


def test_counting_a_result_makes_its_shared_inputs_once(little_memory):
    made = []
    block = sp.kron(sp.eye_array(1, 30), np.ones((200, 200)), format="csr")
    block.resize((6000, 6000))

    def make_b():
        made.append(1)
        return block

    b = da.from_delayed(dask.delayed(make_b)(), block.shape, meta=block[:0, :0])
    a = ds.asarray(block).rechunk((5, -1))
    assert ds.matmul(a, b, split="rows").compute().nnz == 40_000
    assert len(made) == 2  # to count the result, and to keep it
