"""Named and skipped groups, against pandas' groupby."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import assert_same

import dsparse as ds

DENSE = np.arange(18).reshape(6, 3) % 5
NAMES = ["t", "b", "nk", "t", "b", "t"]
GAPPED = ["t", None, "nk", "t", None, "b"]
CONTAINERS = [list, np.array, pd.Series, pd.Index, pd.Categorical, pd.array, pa.array, pl.Series]


def grouped(labels):
    return pd.DataFrame(DENSE).groupby(pd.Series(labels), observed=False).sum().to_numpy()


@pytest.mark.parametrize("container", CONTAINERS)
def test_names(container):
    assert_same(ds.group_sum(DENSE, container(NAMES)), grouped(NAMES))
    assert_same(
        ds.group_sum(DENSE.T + 1, container(NAMES), 1), grouped(NAMES).T + np.array([2, 1, 3])
    )
    assert_same(ds.group_sum(DENSE, container(NAMES), skip="nk"), grouped(NAMES)[[0, 2]])
    for skip in (-1, np.nan):
        assert_same(ds.group_sum(DENSE, container(GAPPED), skip=skip), grouped(GAPPED))
    with pytest.raises(ValueError, match="null at position 1; skip=-1"):
        ds.group_sum(DENSE, container(GAPPED))


def test_a_categorical_keeps_its_order_and_its_unused_categories():
    labels = pd.Series(pd.Categorical(GAPPED, ["t", "unused", "nk", "b", "last"]))
    assert_same(ds.group_sum(DENSE, labels, skip=-1), grouped(labels))
    assert_same(ds.group_sum(DENSE, labels.cat.codes, groups=5, skip=-1), grouped(labels))


@pytest.mark.parametrize("container", CONTAINERS)
def test_skipped_integers_leave_the_others_in_place(container):
    labels = container([2, 255, 0, 2, 255, 0])
    expected = np.array([DENSE[2] + DENSE[5], [0, 0, 0], DENSE[0] + DENSE[3]])
    assert_same(ds.group_sum(DENSE, labels, skip=255), expected)
    assert_same(ds.group_sum(DENSE, container([7] * 6), skip=7, groups=0), expected[:0])


def test_a_list_of_arrays_with_no_axes_is_a_list_of_integers():
    assert_same(ds.group_sum([1, 2], [np.array(1), np.array(0)]), np.array([2, 1]))


def test_a_skipped_slice_adds_no_nan():
    assert_same(ds.group_sum([1, np.nan, 2], [0, -1, 0], skip=-1), np.array([3.0]))


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([0, -1, -2], {"skip": -1}, ValueError, "holds -2"),
        ([-1, 0, 5], {"skip": -1, "groups": 2}, IndexError, "5 at position 2"),
        (["a", "b", "c"], {"groups": 2}, ValueError, "too few for the 3 groups"),
        (["a", 1, "c"], {}, TypeError, "cannot be sorted"),
        ([0, 1, 2], {"skip": [0, 1]}, TypeError, "one label"),
    ],
)
def test_bad_labels(labels, options, error, message):
    with pytest.raises(error, match=message):
        ds.group_sum([1, 2, 3], labels, **options)


def test_the_hint_for_float_labels_keeps_a_nan_missing():
    labels = pd.Series([3, None, 1, 3])
    with pytest.raises(TypeError, match=r"pandas\.Categorical"):
        ds.group_sum([1, 2, 4, 8], labels, skip=-1)
    assert ds.group_sum([1, 2, 4, 8], pd.Categorical(labels), skip=-1).to_numpy().tolist() == [4, 9]
