"""Each rewrite does what it says, shows in `explain`, and is off with the setting."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from reference import assert_same

import dsparse as ds
from dsparse.rewrites import simplify

DENSE = np.arange(48.0).reshape(6, 8) % 5


def check(tensor, expected, rewrite, ops):
    """The steps are `ops` because of `rewrite`, and the values are right either way."""
    plan = tensor.explain()
    assert [step.op for step in plan.steps] == ops
    assert any(rewrite in name for name in plan.rewrites) and rewrite in str(plan)
    ran = []
    with Callback(pretask=lambda key, *_: ran.append(key)):
        assert_same(tensor.compute(), expected)
    assert len(ran) == plan.tasks
    with dask.config.set({"dsparse.rewrites": False}):
        plain = tensor.explain()
        assert not plain.rewrites
        assert plain.tasks > plan.tasks or [step.op for step in plain.steps] != ops
        assert_same(tensor, expected)
    return plan


def counted(dense, chunks):
    """A lazy tensor, and a list that records the index of each block as it is computed."""
    computed = []

    def note(block, block_id=None):
        computed.append(block_id)
        return block

    return ds.asarray(da.from_array(dense, chunks).map_blocks(note, meta=dense[:0, :0])), computed


def test_a_chain_runs_in_the_task_that_makes_its_input():
    product = ds.matmul(ds.asarray(DENSE, chunks=(2, -1)), DENSE.T, split="rows")
    y = DENSE @ DENSE.T
    ops = ["in memory", "in memory", "matmul", "subtract", "absolute", "multiply"]
    plan = check(abs(product - 9) * product, abs(y - 9) * y, "fuse", ops)
    assert plan.tasks == plan.steps[2].tasks == 3


def test_what_is_shared_is_not_fused_twice():
    calls = []
    shared = ds.asarray(DENSE).map_entries(lambda v, *_: calls.append(1) or v, float) + 1
    first, second = ds.compute(shared * 2, shared.T - 1)
    assert len(calls) == 1
    assert_same(first, DENSE * 2 + 2)
    assert_same(second, DENSE.T)


def test_costly_steps_still_run_side_by_side():
    a = ds.asarray(DENSE)
    assert (a @ a.T + a[::-1] @ a.T).explain().tasks >= 2


def test_transposes_merge_and_cancel():
    cube = DENSE.reshape(2, 3, 8)
    tensor = ds.asarray(cube)
    check(tensor.T.T, cube, "merge transposes", ["in memory"])
    check(tensor.T.mT, cube.T.mT, "merge transposes", ["in memory", "transpose"])


def test_reshapes_merge_and_cancel():
    tensor = ds.asarray(DENSE, chunks=3).reshape(4, 12)
    check(tensor.reshape(6, 8), DENSE, "merge reshapes", ["in memory"])
    check(tensor.reshape(48), DENSE.ravel(), "merge reshapes", ["in memory", "reshape"])


def test_a_slice_of_a_slice_is_one_slice():
    tensor = ds.asarray(DENSE)[1:, ::-1][::2, 5:1:-2]
    check(tensor, DENSE[1:, ::-1][::2, 5:1:-2], "merge slices", ["in memory", "slice"])


def test_a_slice_goes_before_element_wise_steps():
    tensor = (ds.asarray(DENSE) + DENSE[:1])[2:4]
    ops = ["in memory", "slice", "in memory", "add"]
    check(tensor, (DENSE + DENSE[:1])[2:4], "push a slice", ops)


def test_a_slice_goes_before_a_transpose():
    check(
        ds.asarray(DENSE).T[1:3], DENSE.T[1:3], "push a slice", ["in memory", "slice", "transpose"]
    )


def test_a_slice_goes_before_a_reshape():
    tensor = ds.asarray(DENSE).reshape(3, 2, 8)[1:, :, ::3]
    ops = ["in memory", "slice", "reshape"]
    check(tensor, DENSE.reshape(3, 2, 8)[1:, :, ::3], "push a slice", ops)


def test_a_slice_goes_before_a_reduction():
    check(ds.sum(DENSE, 0)[5:], DENSE.sum(0)[5:], "push a slice", ["in memory", "slice", "sum"])


def test_only_the_blocks_under_a_slice_are_made():
    for rewrites in (True, False):
        for index, blocks in (
            (np.s_[3, 5:], [(1, 1)]),
            (np.s_[[5, 0], ::7], [(0, 0), (0, 1), (2, 0), (2, 1)]),
        ):
            tensor, computed = counted(DENSE, (2, 4))
            with dask.config.set({"dsparse.rewrites": rewrites}):
                assert_same(np.exp(tensor)[index], np.exp(DENSE)[index])
            assert sorted(computed) == blocks


def test_a_reshape_moves_through_broadcast_operands():
    tensor = (ds.asarray(DENSE[None]) * DENSE[:, :1]).reshape(2, 3, 2, 4)
    ops = ["in memory", "reshape", "in memory", "reshape", "multiply"]
    check(tensor, (DENSE * DENSE[:, :1]).reshape(2, 3, 2, 4), "move a reshape", ops)
    # An operand that spans only some of the merged axes keeps the reshape from moving.
    held_back = (ds.asarray(DENSE) * DENSE[:, :1]).reshape(48)
    assert held_back.explain().steps[-1].op == "reshape"


def test_a_detector_head_is_one_reshape_and_one_task_a_block():
    rng = np.random.default_rng(0)
    dense, scale = rng.integers(-128, 128, (1, 255, 40, 40), "i1"), np.full((1, 1, 1, 1), 0.3, "f4")

    def head(x, constant):
        return (x.astype("f4") * constant).reshape(1, 3, 85, 40, 40).transpose(0, 1, 3, 4, 2)

    ops = ["in memory", "in memory", "reshape", "astype", "multiply", "transpose"]
    for chunks in ("auto", (1, 85, 20, 40), (1, 51, 40, 40)):
        tensor = head(ds.asarray(dense, chunks=chunks), ds.asarray(scale))
        plan = check(tensor, head(dense, scale), "move a reshape", ops)
        assert plan.tasks == np.prod([len(lengths) for lengths in tensor.chunks])


def test_a_slice_does_not_go_before_what_is_shared():
    tensor, dense = ds.asarray(DENSE), DENSE
    for _ in range(3):
        tensor, dense = (x[1:, 1:] + x[:-1, 1:] + x[1:, :-1] for x in (tensor, dense))
    assert [step.op for step in tensor.explain().steps].count("add") == 6
    assert_same(tensor, dense)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_rewrite_does_not_depend_on_what_was_planned_before(order):
    inner = ds.asarray(DENSE) * 2
    rows = inner[:2]
    cases = [
        (rows, DENSE[:2] * 2, ["in memory", "slice", "multiply"]),
        (rows + inner[2:4], (DENSE[:2] + DENSE[2:4]) * 2, ["in memory", "multiply", "slice"]),
    ]
    for tensor, expected, ops in (cases[place] for place in order):
        assert [step.op for step in tensor.explain().steps][:3] == ops
        assert_same(tensor, expected)


def test_a_growing_chain_is_rewritten_a_node_at_a_time(monkeypatch):
    rewritten, original = [], simplify._rewriting
    monkeypatch.setattr(simplify, "_rewriting", lambda *a: rewritten.append(1) or original(*a))
    tensor = ds.asarray(DENSE).T.T
    for _ in range(100):
        tensor = tensor + 1
        assert tensor.chunks == tuple((size,) for size in DENSE.shape)
    assert len(rewritten) == 103


def test_a_slice_goes_before_a_selection_a_band_or_a_map():
    tensor = ds.tril(ds.asarray(DENSE)[[5, 0, 3]]).map_entries(lambda v, i, j: v + j)[1:, 1:]
    lower = np.tril(DENSE[[5, 0, 3]])
    expected = np.where(lower, lower + np.arange(8), 0)[1:, 1:]
    check(tensor, expected, "push a slice", ["in memory", "slice", "take", "band", "map_entries"])


@pytest.mark.parametrize(("stripes", "tasks"), [(2, 6), (10, 10)])
def test_finely_cut_products_share_the_task_that_joins_them(stripes, tasks):
    rng = np.random.default_rng(0)
    a, *weights = (rng.integers(1, 9, shape) * 1.0 for shape in [(40, 5), *[(5, 3)] * 3])
    x = ds.asarray(a, chunks=(40 // stripes, -1)).persist()
    u, v, w = (ds.matmul(x, weight, split="rows") for weight in weights)
    joined = u * v - w
    assert joined.explain().tasks == tasks
    np.testing.assert_array_equal(
        joined.to_numpy(), (a @ weights[0]) * (a @ weights[1]) - a @ weights[2]
    )
