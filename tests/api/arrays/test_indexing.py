"""Sub-tensors and shapes, beyond what the random chains reach."""

import numpy as np
import pytest
from reference import any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds
from dsparse.engine.planning import plan_node

S = np.s_


@pytest.mark.parametrize(
    "index",
    [
        S[[0, 3], :, [1, 1]],
        S[:, [0, 3], [1, -1]],
        S[2, :, [1, 0]],
        S[None, [[0], [2]], ..., [1, 4, 4]],
        S[:, [[1, 2], [0, 0]]],
        np.ix_([3, 0], [1], [5, 2, 2]),
        S[[], 1:],
        S[np.uint8(3), -1, np.array(2)],
        S[..., np.arange(30).reshape(5, 6) % 4 == 0],
        S[(0, 1), 10**30 :: -(10**30)],
        (),
    ],
    ids=lambda index: repr(index)[:40],
)
def test_indices_mean_what_they_do_in_numpy(index):
    rng = np.random.default_rng(0)
    for _ in range(4):
        dense = random_dense(rng, (4, 5, 6))
        assert_tensor(any_tensor(rng, dense)[index], np.asarray(dense[index]))


def test_tensors_as_indices():
    dense = random_dense(np.random.default_rng(1), (9, 8), density=0.3)
    tensor = ds.asarray(dense, chunks=4)
    assert_same(tensor[tensor.sum(1) > 0], dense[dense.sum(1) > 0])
    assert_same(tensor[tensor < 0], dense[dense < 0])
    assert_same(tensor[:, tensor.argmax(1)], dense[:, dense.argmax(1)])
    assert_same(tensor.take([5, 70]), dense.take([5, 70]))


def test_an_index_array_is_copied():
    picks = np.array([0, 2])
    selected = ds.eye(3)[picks]
    picks[:] = 1
    assert_same(selected, np.eye(3)[[0, 2]])


def test_compact():
    dense = np.zeros((6, 6))
    dense[1, 4], dense[4, 5] = 1, np.nan
    for axis, ids in ((0, [1, 4]), (-1, [4, 5])):
        small, kept_ids = ds.compact(ds.asarray(dense, chunks=2), axis)
        assert_same(kept_ids, np.array(ids))
        assert_tensor(small, dense.take(ids, axis))
    small, kept_ids = ds.compact(dense, axis=(0, 1))
    assert_same(small, dense[np.ix_([1, 4, 5], [1, 4, 5])])
    assert ds.compact(ds.zeros((4, 3)))[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("shape", "chunks", "new", "expected"),
    [
        ((12, 10), (4, -1), (3, 4, 10), ((1, 1, 1), (4,), (10,))),
        ((12, 10), (4, 5), (6, 2, 2, 5), ((2, 2, 2), (2,), (1, 1), (5,))),
        ((6, 4, 5), (2, -1, 3), (24, 5), ((8, 8, 8), (3, 2))),
        ((2, 12), (1, 6), (24,), ((6, 6, 6, 6),)),
        ((24,), 6, (2, 12), ((1, 1), (6, 6))),
    ],
)
def test_a_reshape_takes_each_block_by_itself_where_chunks_allow(shape, chunks, new, expected):
    dense = np.arange(1, np.prod(shape) + 1).reshape(shape)
    tensor = ds.asarray(dense, chunks=chunks).reshape(new)
    assert tensor.chunks == expected
    parts = plan_node(tensor._node).parts.values()
    assert all(part.block or part.source.inputs[0].block for part in parts)
    assert_tensor(tensor, dense.reshape(new))


def test_a_reshape_with_no_cuts_in_common_stays_in_pieces():
    dense = random_dense(np.random.default_rng(0), (101, 99), density=0.2)
    tensor = ds.asarray(dense, chunks=(10, -1)).reshape(99, 101)
    assert len(tensor.chunks[0]) > 8
    assert_tensor(tensor, dense.reshape(99, 101))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t[3], IndexError, "index 3 .* axis 0 with size 3"),
        (lambda t: t[:, -5], IndexError, "index -5 .* axis 1"),
        (lambda t: t[[0, 3]], IndexError, "index 3"),
        (lambda t: t[np.array([2**64 - 1], "u8")], IndexError, "out of bounds"),
        (lambda t: t[0, 0, 0], IndexError, "Too many"),
        (lambda t: t[..., ...], IndexError, "one ellipsis"),
        (lambda t: t[1.0], IndexError, "1.0"),
        (lambda t: t[[True, False]], IndexError, r"\(2,\).*\(3,\)"),
        (lambda t: t[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
        (lambda t: t[::0], ValueError, "step"),
        (lambda t: t.reshape(5, -1), ValueError, r"\(3, 4\).*\(5, -1\)"),
        (lambda t: t.reshape(12, order="F"), ValueError, "order"),
        (lambda t: ds.zeros((2**40, 2**40)).ravel(), ValueError, "too large"),
        (lambda t: t.squeeze(0), ValueError, "length one"),
        (lambda t: ds.concatenate([t, t.T]), ValueError, r"\(3, 4\).*position 1.*\(4, 3\)"),
        (lambda t: ds.stack([]), ValueError, "at least one"),
        (lambda t: ds.broadcast_to(t, (3, 1)), ValueError, "broadcast"),
        (lambda t: ds.pad(t, -1), ValueError, "pad_width"),
        (lambda t: ds.pad(t.astype("i1"), 1, constant_values=300), OverflowError, "300"),
        (lambda t: ds.pad(t, 2**50, "edge"), ds.TooLargeError, "border"),
        (lambda t: ds.band(t, 2, 1), ValueError, "negative"),
        (lambda t: ds.compact(t, (0, 1)), ValueError, "one size"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.eye(3, 4))
