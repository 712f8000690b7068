"""Appending, rechunking and looking up cells cost what they touch, however often they are done."""

import dask
import numpy as np
import pytest
from chains import with_fill
from reference import DTYPES, assert_same, assert_tensor, peak_of

import dsparse as ds

ROWS = np.eye(50)[np.arange(1200) % 50] * np.arange(1, 1201)[:, None]


def appended(steps, finish=lambda x: x):
    x = ds.asarray(ROWS[:1])
    for row in range(1, steps):
        x = finish(ds.concatenate([x, ROWS[row : row + 1]]))
    return x


def rechunked(steps):
    x = ds.asarray(ROWS[:60])
    for step in range(steps):
        x = x.rechunk({step % 2: 7 + step % 5})
    return x


@pytest.mark.parametrize(("build", "rows"), [(appended, 1200), (rechunked, 60)])
@pytest.mark.slow
def test_the_memory_of_a_long_chain_is_linear(build, rows):
    (_, short), (result, long) = (peak_of(lambda n=n: build(n).to_numpy()) for n in (300, 1200))
    assert_same(result, ROWS[:rows])
    assert long < 5 * short


@pytest.mark.slow
def test_a_chain_does_not_keep_the_plan_of_each_link():
    def planned(x):
        assert len(x.chunks[0]) == x.shape[0]
        return x

    (_, short), (result, long) = (peak_of(lambda n=n: appended(n, planned)) for n in (60, 240))
    assert_same(result, ROWS[:240])
    assert long < 5 * short


def test_appending_to_a_persisted_tensor_keeps_few_blocks_and_all_its_chunks():
    x = appended(200, ds.Tensor.persist)
    assert sum(x.formats.values()) < 40 and x.chunks == ((1,) * 200, (50,))
    assert_tensor(x, ROWS[:200])
    assert appended(200).chunks == x.chunks


def test_merged_joins_and_rechunks_have_the_chunks_of_separate_ones():
    a = ds.asarray(ROWS[:12], chunks=(5, 20))
    twice = ds.concatenate([a, a])
    tensors = [
        ds.concatenate([twice, ds.concatenate([twice, a]), a]),
        ds.concatenate([twice, ds.concatenate([a, a])], axis=1),
        a.rechunk((4, None)).rechunk({1: 25}),
        a.rechunk("auto").rechunk({0: 3}),
        a.rechunk({0: "100 B"}).rechunk((2, "auto")),
    ]
    merged = [(tensor.chunks, tensor.to_numpy()) for tensor in tensors]
    assert "merge concatenations" in tensors[0].explain().rewrites
    assert "merge rechunks" in tensors[2].explain().rewrites
    with dask.config.set({"dsparse.rewrites": False}):
        for tensor, (chunks, values) in zip(tensors, merged, strict=True):
            assert tensor.chunks == chunks
            assert_tensor(tensor, values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("task_memory", ["auto", 2000])
def test_cells_by_index_arrays(task_memory, anywhere):
    rng = np.random.default_rng(0)
    for _ in range(6 if anywhere else 60):
        shape = tuple(map(int, rng.choice([1, 5, 12], rng.integers(2, 4))))
        dense, tensor = with_fill(rng, shape, rng.choice(DTYPES))
        picks = [(0,), (1,), (40,), (3, 5)][rng.integers(4)]
        index = tuple(rng.integers(-size, size, picks) for size in shape)
        single = tensor.rechunk(-1).compute()
        with dask.config.set({"dsparse.task-memory": task_memory}):
            assert_same(single[index], dense[index])
            assert_tensor(tensor[index], dense[index])


def test_cells_of_a_huge_shape():
    far = 2**40 - 1
    a = ds.from_coo([[3, far], [far, 7]], [5, 6], (2**40, 2**40))
    index = [far, 3, 3, 0], [7, far, 7, 0]
    assert_same(a[index], np.array([6, 5, 0, 0]))
    assert_tensor(a[index], np.array([6, 5, 0, 0]))
