"""Flipping, repeating, stacking and updating, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from filled import any_axes, any_filled
from reference import any_tensor, assert_same, assert_tensor

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
N = 10**12


def test_against_numpy():
    rng = np.random.default_rng(0)
    for number in range(36):
        tensor, dense = any_filled(rng, dtype=[float, "i8", bool][number % 3])
        axes, axis = any_axes(rng, dense.ndim), int(rng.integers(-dense.ndim, dense.ndim))
        counts, size = rng.integers(0, 3, dense.shape[axis]), int(rng.integers(4))
        for function, *arguments in [
            (np.flip, axes),
            (np.roll, int(rng.integers(-50, 50)), axes),
            (np.roll, (1, -3), (axis, 0)),
            (np.repeat, size, axis),
            (np.repeat, counts, axis),
            (np.repeat, 2),
            (np.tile, tuple(rng.choice([0, 1, 2, 2, 17], rng.integers(3)).tolist())),
            (np.diff, size, axis),
            (np.diff, 1, axis, dense.dtype.type(1), dense),
            (np.triu, size - 2),
            (np.tril, size - 2),
        ]:
            assert_tensor(function(tensor, *arguments), function(dense, *arguments))
        for function in (np.hstack, np.vstack):
            assert_same(function([tensor, dense]), function([dense, dense]))
        assert_same(np.unstack(tensor, axis=axis)[-1], np.asarray(np.unstack(dense, axis=axis)[-1]))
        if dense.ndim < 3:
            assert_tensor(np.diag(tensor, size - 2), np.diag(dense, size - 2))
            expected = scipy.linalg.block_diag(dense, [[True]], dense.T)
            assert_tensor(ds.block_diag([tensor, True, tensor.T]), expected)
        if dense.ndim > 1:
            assert_same(tensor.trace(size - 1, -1, 0), np.asarray(dense.trace(size - 1, -1, 0)))


def test_take_along_axis():
    rng = np.random.default_rng(1)
    for _ in range(40):
        tensor, dense = any_filled(rng)
        axis = int(rng.integers(dense.ndim))
        shape = [n if rng.random() < 0.7 else 1 for n in dense.shape]
        shape[axis], size = int(rng.integers(4)), dense.shape[axis]
        picks = rng.integers(-size, size, shape) * (rng.random(shape) < rng.choice([0.2, 1]))
        actual = np.take_along_axis(tensor, any_tensor(rng, picks), axis)
        assert_same(actual, np.take_along_axis(dense, picks, axis))


def any_index(rng, shape):
    items, count = [], int(rng.integers(5))
    for size in shape[: rng.integers(len(shape) + 1)]:
        ends = [None if rng.random() < 0.4 else int(rng.integers(-size, size + 1)) for _ in "ab"]
        span = slice(*ends, int(rng.choice([1, 1, 1, -1, 2, -3])))
        options = [span, span, int(rng.integers(-size, size)), rng.integers(-size, size, count)]
        options.append(rng.integers(0, size, (2, 1)))
        items += [None] * (rng.random() < 0.1) + [options[rng.integers(5)]]
    return tuple(items) if items else rng.random(shape[: rng.integers(len(shape) + 1)]) < 0.4


def test_updates():
    rng = np.random.default_rng(2)
    for number in range(220):
        tensor, dense = any_filled(rng, dtype=[float, float, "i8", bool][number % 4])
        index = any_index(rng, dense.shape)
        sizes = [n if rng.random() < 0.7 else 1 for n in np.shape(dense[index])]
        values, given = any_filled(rng, tuple(sizes[rng.integers(len(sizes) + 1) :]), dense.dtype)
        assigned, added = dense.copy(), dense.copy()
        assigned[index] = given
        np.add.at(added, index, np.broadcast_to(given, np.shape(dense[index])))
        index = index if isinstance(index, tuple) else any_tensor(rng, np.asarray(index))
        assert_tensor(tensor.at[index].set(values), assigned)
        assert_same(tensor.at[index].add(values), added)


def test_an_update_keeps_the_dtype_and_leaves_its_input():
    counts = ds.asarray(np.array([1, 0, 250], "u1"))
    assert_same(counts.at[1].set(2.9), np.array([1, 2, 250], "u1"))
    assert_same(counts.at[[2, 2]].add(5), np.array([1, 0, 4], "u1"))
    assert_same(counts, np.array([1, 0, 250], "u1"))
    assert_same(ds.asarray(3).at[()].add(1).at[...].add(1), np.array(5))


def entries(tensor):
    coords, values = tensor.to_coo()
    return dict(zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True))


def test_cost_follows_the_entries(anywhere):
    cells = {(1, 2): 3.0, (N - 1, 7): -4.0}
    x = ds.from_coo(np.transpose([*cells]), [*cells.values()], (N, N), chunks=N // 2)
    assert entries(x.at[5, N - 5].set(1).at[1, 2].add(1)) == cells | {(5, N - 5): 1, (1, 2): 4}
    for index in [1, (slice(None), 2), [0, 1], slice(N // 3), (slice(9), slice(0, 9, 2)), x > 0]:
        assert entries(x.at[index].set(0)) == {(N - 1, 7): -4}
    assert entries(x.at[0].set(x[-1])) == cells | {(0, 7): -4}
    assert entries(x.at[:, 9].add(x[:, 2])) == cells | {(1, 9): 3}
    assert x.at[: N // 3, 5:].set(2).at[x == 0].add(1).compute().nbytes < 1000
    assert entries(ds.flip(x)) == {(N - 2, N - 3): 3, (0, N - 8): -4}
    assert entries(ds.roll(x, 2, 0)) == {(3, 2): 3, (1, 7): -4}
    assert entries(ds.diff(x)) == {(1, 1): 3, (1, 2): -3, (N - 1, 6): -4, (N - 1, 7): 4}
    assert [*entries(ds.repeat(x, 2, 1))] == [(1, 4), (1, 5), (N - 1, 14), (N - 1, 15)]
    assert [*entries(ds.repeat(x[1], 2))] == [(4,), (5,)]
    assert [*entries(ds.tile(x[1], 20))] == [(2 + copy * N,) for copy in range(20)]
    assert [*entries(ds.tile(x, (20, 1)) > 0)] == [(1 + copy * N, 2) for copy in range(20)]
    assert entries(ds.diag(x[1], -1)) == {(3, 2): 3}
    assert entries(ds.block_diag([x, x > 0])) == cells | {(N + 1, N + 2): 1}
    assert entries(ds.outer(x[1], x[-1])) == {(2, 7): -12}
    assert entries(ds.vecdot(x, x)) == {(1,): 9, (N - 1,): 16}
    assert entries(ds.take_along_axis(x, x.argmax(1, keepdims=True), 1)) == {(1, 0): 3}
    assert ds.allclose(x + 1, x * (1 + 1e-9) + 1) and not ds.array_equal(x, x.T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.at[3].set(1), IndexError, "out of bounds"),
        (lambda t: t.at[0].set([1, 2]), ValueError, r"\(2,\) do not fit .* \(3,\)"),
        (lambda t: t.at[0].add(0.5), TypeError, "astype"),
        (lambda t: t.astype("i1").at[0].set(300), OverflowError, "300"),
        (lambda t: t.__setitem__(0, 1), TypeError, r"at\[index\]\.set.*at\[index\]\.add"),
        (lambda t: ds.roll(t, (1, 2, 3), (0, 1)), ValueError, "pair"),
        (lambda t: ds.roll(t, 0.5, 0), TypeError, "shift"),
        (lambda t: ds.repeat(t, [1, 2], 0), ValueError, "each of 3"),
        (lambda t: ds.repeat(t, -1), ValueError, "from zero up"),
        (lambda t: ds.repeat(t, 1.5), TypeError, "integers"),
        (lambda t: ds.tile(t, -1), ValueError, "reps"),
        (lambda t: ds.diag(t[None]), ValueError, "vector or a matrix"),
        (lambda t: ds.block_diag([t[None]]), ValueError, "matrices"),
        (lambda t: ds.hstack([]), ValueError, "at least one"),
        (lambda t: ds.take_along_axis(t, t * 3, 1), IndexError, "out of bounds"),
        (lambda t: ds.take_along_axis(t, t * 1.0, 1), IndexError, "integers"),
        (lambda t: ds.take_along_axis(t, [0], 1), ValueError, "axes"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.eye(3, dtype=int))
