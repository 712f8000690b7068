"""Array operations on shapes far too large to be dense."""

import dask
import numpy as np
import pytest
from reference import assert_same, peak_of

import dsparse as ds

ROWS = 10**10


@pytest.fixture(scope="module")
def tall():
    """500 entries in 10^10 x 300, the ids of their rows and an empty row, and those rows dense."""
    rng = np.random.default_rng(0)
    rows, columns = np.sort(rng.integers(0, ROWS, 500)), np.arange(500) % 300
    small = np.zeros((501, 300))
    small[np.arange(500), columns] = 1 + rng.random(500)
    return (rows, columns), small[np.arange(500), columns], np.append(rows, 7), small


FILLS = {
    "x + 1": lambda x, mean, std: x + 1,
    "exp(x)": lambda x, mean, std: np.exp(x),
    "x == 0": lambda x, mean, std: x == 0,
    "x - mean": lambda x, mean, std: x - mean,
    "(x - mean) / std": lambda x, mean, std: (x - mean) / std,
}


@pytest.mark.parametrize("chunks", ["auto", (ROWS // 4, 200)])
@pytest.mark.parametrize("name", FILLS)
@pytest.mark.slow
def test_a_fill_stays_small(tall, name, chunks, tmp_path):
    coords, values, rows, small = tall
    x, mean = ds.from_coo(coords, values, (ROWS, 300), chunks=chunks), small.sum(0) / ROWS
    expected = FILLS[name](small, mean, np.sqrt((small**2).sum(0) / ROWS - mean**2))
    weights = np.append(np.ones(500), ROWS - 500)

    def job():
        y = FILLS[name](x, x.mean(axis=0), x.std(axis=0))
        y.write(tmp_path / "y.dsparse", overwrite=True)
        y = ds.read(tmp_path / "y.dsparse")
        return ds.compute(y, y.rechunk(-1)[::-1], y.sum(0), y.max(1), y.sum(1), y[rows])

    (y, flipped, sums, maxima, row_sums, picked), peak = peak_of(job)
    assert peak < 5e6 and y.nbytes < 5e4 and flipped.nbytes < 5e4
    np.testing.assert_allclose(picked.to_numpy(), expected, rtol=1e-12)
    np.testing.assert_allclose(flipped[ROWS - 1 - rows].to_numpy(), expected, rtol=1e-12)
    np.testing.assert_allclose(sums.to_numpy(), weights @ expected, rtol=1e-12, atol=1e-9)
    np.testing.assert_allclose(maxima[rows].to_numpy(), expected.max(1), rtol=1e-12)
    np.testing.assert_allclose(row_sums[rows].to_numpy(), expected.sum(1), rtol=1e-12)


def as_dict(tensor):
    coords, values = tensor.to_coo()
    return dict(zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True))


@pytest.mark.parametrize("chunks", ["auto", 2**38, 2**24])
@pytest.mark.slow
def test_cost_follows_the_entries(chunks):
    n, far = 2**40, 2**39 + 5
    a = ds.from_coo([[3, 3, far], [3, far, 0]], [1, 3, -2], (n, n), chunks=chunks)
    sums = a.sum(1, keepdims=True)
    assert as_dict(a * sums) == {(3, 3): 4, (3, far): 12, (far, 0): 4}
    assert as_dict(ds.normalize(a, 1, 1)) == {(3, 3): 0.25, (3, far): 0.75, (far, 0): -1}
    assert as_dict(ds.divide(a, sums, where=sums != 0)) == {
        (3, 3): 0.25,
        (3, far): 0.75,
        (far, 0): 1,
    }
    assert as_dict(sums * a.max(0)) == {(3, 3): 4, (3, far): 12, (far, 3): -2, (far, far): -6}
    assert as_dict(a + a.T) == {(3, 3): 2, (3, far): 3, (far, 3): 3, (far, 0): -2, (0, far): -2}
    assert as_dict(a.argmax(1)) == {(3,): far, (far,): 1}
    assert a.var(1)[3].compute() == pytest.approx(10 / n - 16 / n**2, rel=1e-12)
    assert ((a + 1.0).sum().compute(), (a == 0).prod().compute()) == (2.0**80, 0)
    assert (a * 0 - 1).prod().compute() == 1
    assert as_dict(a[::-2, 1::2]) == {((n - 4) // 2, 1): 1, ((n - 4) // 2, far // 2): 3}
    assert as_dict(a[[far, 3], [0, far]]) == {(0,): -2, (1,): 3}
    assert as_dict((a + 1).diagonal() - 1) == as_dict(ds.triu(a).diagonal()) == {(3,): 1}
    assert as_dict(a.reshape(2**20, 2**20, n)[0]) == {(3, 3): 1, (3, far): 3}
    assert as_dict(ds.tril(a, -1).reshape(2**50, 2**30)) == {(far * 2**10, 0): -2}
    assert as_dict(ds.pad(a + 1, 1)[2**40 - 1 :, -2:]) == {(0, 0): 1, (1, 0): 1}


def test_blocks_with_different_fills_join_without_growing():
    x = ds.from_coo([[5], [1]], 3.0, (ROWS, 3))
    joined = ds.concatenate([x + 1, x, x - [1, 2, 3]], axis=1)
    whole = ds.concatenate([joined, np.ones((2, 9))]).rechunk(-1).compute()
    assert whole.nbytes < 1000
    assert_same(whole[5], np.array([1.0, 4, 1, 0, 3, 0, -1, 1, -3]))


def test_broadcast_operands_are_joined_on_their_shared_axes():
    a, b = (ds.random((10**6, 10**6), 2e-8, seed=seed).compute() for seed in (0, 1))
    product, peak = peak_of(lambda: (a[:, None] * b[None]).compute())
    assert peak < 2e7
    assert as_dict(product.sum(axis=2)) == pytest.approx(as_dict(a @ b.T))


@pytest.mark.parametrize(
    "job",
    [
        lambda x: (x + 1).to_coo(),
        lambda x: (x + np.arange(10**6) + np.arange(10**6)[:, None]).compute(),
        lambda x: ds.triu(x + 1).compute(),
        lambda x: (x + 1).map_entries(lambda values, *_: values).compute(),
        lambda x: (x + np.arange(10**6)).reshape(10**6, 1000, 1000).compute(),
    ],
)
def test_a_fill_with_no_rule_is_materialised_or_refused(job):
    with pytest.raises(ds.TooLargeError, match="non-zero fill"):
        job(ds.random((10**6, 10**6), 1e-10, seed=0))


@pytest.mark.parametrize("first", [lambda x: x, np.log1p])
@pytest.mark.slow
def test_centring_from_store_to_store_holds_few_blocks(tmp_path, first):
    with dask.config.set({"dsparse.task-memory": "2 MB", "num_workers": 2}):
        ds.random((200_000, 200), 0.04, seed=0).write(tmp_path / "x.dsparse")
        x = first(ds.read(tmp_path / "x.dsparse"))
        centred = x - x.mean(axis=0)
        _, peak = peak_of(lambda: centred.write(tmp_path / "y.dsparse", overwrite=True))
    y = ds.read(tmp_path / "y.dsparse").persist()
    assert peak < y.nbytes / 3 and y.nbytes < 2.1e7
    matrix = x.to_scipy()
    np.testing.assert_allclose(y[-9:].to_numpy(), matrix[-9:] - matrix.mean(axis=0), rtol=1e-12)


def test_more_cells_than_int64_counts(tmp_path):
    a = ds.from_coo([[1], [2]], 1.0, (2**40, 2**40))
    assert (a == 0).mean().compute() == 1 and ds.count_nonzero(a).compute() == 1
    with pytest.raises(OverflowError, match="int64"):
        ds.count_nonzero(a + 1).compute()
    (a - 1).write(tmp_path / "a.dsparse")
    assert ds.read(tmp_path / "a.dsparse").compute().nnz == 2**80 - 1


def test_a_small_slice_avoids_materialising_the_fill():
    y = ds.from_coo([[1], [2]], 1.0, (ROWS, 4)) + np.arange(4)
    top = y[:5].to_numpy()
    assert_same(y.ravel()[9:2:-2], top.ravel()[9:2:-2])
    assert_same(ds.tril(y, 1)[1:5, 1:], np.tril(top, 1)[1:, 1:])
    assert_same(y.map_entries(lambda v, i, j: v * i)[2:5], (top * np.arange(5)[:, None])[2:])
    assert_same(ds.group_sum(y, [0, 1, 0, 1], axis=1)[:5], top[:, :2] + top[:, 2:])


def test_reductions_that_wait_for_the_same_results_share_a_pass(tmp_path):
    calls = []
    ds.random((1200, 5), 0.3, seed=0, chunks=(100, -1)).write(tmp_path / "x.dsparse")
    source = ds.read(tmp_path / "x.dsparse")
    x = ds.normalize(
        source.map_entries(lambda values, *_: calls.append(1) or values, float), axis=1
    )
    dense = source.to_numpy()
    dense /= np.linalg.norm(dense, axis=1, keepdims=True).clip(min=1e-300)
    with dask.config.set(num_workers=2):
        centred = x - x.mean(axis=0)
        results = ds.compute(x.var(axis=0), x.max(axis=0), centred.min(axis=0), centred.max(axis=0))
    assert len(calls) == 2 * 12
    spans = [extreme(axis=0) - dense.mean(axis=0) for extreme in (dense.min, dense.max)]
    expected = [dense.var(axis=0), dense.max(axis=0), *spans]
    np.testing.assert_allclose([result.to_numpy() for result in results], expected, rtol=1e-12)


@pytest.mark.slow
def test_shared_passes_over_a_store_hold_few_blocks(tmp_path):
    with dask.config.set({"dsparse.task-memory": "2 MB", "num_workers": 2}):
        ds.random((200_000, 200), 0.04, seed=0).write(tmp_path / "x.dsparse")
        x = ds.normalize(ds.read(tmp_path / "x.dsparse"), axis=1)
        scaled = (x - x.mean(axis=0)) / x.std(axis=0)
        (_, variances), peak = peak_of(lambda: ds.compute(scaled.max(axis=0), scaled.var(axis=0)))
    assert peak < 2e7 / 3
    np.testing.assert_allclose(variances.to_numpy(), np.ones(200))


@pytest.mark.parametrize("persist", [False, True])
def test_windows_over_a_band_are_planned_by_its_cells(persist):
    n, box = 20_000, np.ones((11, 11))
    band = ds.band(ds.diags([1.0] * 10, range(0, 100, 10), (n, n)), 0, 100)
    filtered = ds.correlate(band.persist() if persist else band, box)
    narrow = ds.band(filtered, 0, 9)
    highest = ds.max_pool2d(narrow[None, None], 11, 1, 5)[0, 0]
    steps = ds.where(narrow == highest, narrow, 0).explain().steps
    entries = {step.op: step.entries for step in steps}
    # The filter reaches 111 diagonals, and the pooling 30.
    assert 100 * n < entries["correlate"] < 3 * 111 * n and entries["max_pool2d"] < 3 * 30 * n
    assert entries["band"] == entries["where"] == 10 * n
