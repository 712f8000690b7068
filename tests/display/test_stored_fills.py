"""`explain()` marks the steps that store a fill out, and no others."""

import dataclasses
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import dsparse as ds

X = ds.from_coo([[1, 20], [2, 30]], 3.0, shape=(60, 60))
IMAGE, W = X.reshape(1, 1, 60, 60) * np.ones((2, 1, 1)), np.ones((2, 2, 3, 3))
IMAGE = IMAGE.compute()
LINE, BIAS = np.arange(1.0, 61), np.array([1.0, 2]).reshape(2, 1, 1)
SITES = ds.from_coo([[5], [7]], True, shape=(60, 60))

# The step, an expression of an input, that input, and a fill that the step has to store.
STORING = {
    "triu": ("band", ds.triu, X, 1),
    "band": ("band", lambda x: ds.band(x, -1, 1), X, 1),
    "map_entries": ("map_entries", lambda x: ds.map_entries(x, lambda v, i, j: v), X, 1),
    "top_k": ("top_k", lambda x: ds.top_k(x, 2), X, 1),
    "pruned product": ("matmul", lambda x: ds.matmul(x, X, top_k=2), X, 1),
    "kron": ("kron", lambda x: ds.kron(ds.eye(2), x), X, 1),
    "reshape": ("reshape", lambda x: x.compute().reshape(60, 6, 10), X, LINE),
    "lazy reshape": ("reshape", lambda x: x.T.reshape(6, 10, 60), X, LINE),
    "im2col": ("im2col", lambda x: ds.im2col(x, 3), IMAGE, BIAS),
    "transposed": ("spread", lambda x: ds.conv_transpose2d(x, W, stride=2), IMAGE, BIAS),
    "conv by column": ("conv2d", lambda x: ds.conv2d(x, W), IMAGE, LINE),
    "infinite weights": ("conv2d", lambda x: ds.conv2d(x, W * np.inf), IMAGE, BIAS),
    "fill of NaN": ("conv2d", lambda x: ds.conv2d((x * 1).compute(), W), IMAGE, np.nan),
    "pool by column": ("max_pool2d", lambda x: ds.max_pool2d(x, 2), IMAGE, LINE),
}

KEEPING = {
    "reduction": lambda: (X + 1).sum(0),
    "product": lambda: (X - LINE) @ (X + np.inf),
    "masked top k": lambda: ds.matmul(X + 1, X, mask=SITES, top_k=1),
    "reshape of a number": lambda: (X + 1).compute().reshape(60, 6, 10),
    "reshape of another axis": lambda: (X + LINE).compute().reshape(6, 10, 60),
    "network": lambda: ds.conv2d(ds.max_pool2d(ds.relu(ds.conv2d(IMAGE + BIAS, W, [1, 2])), 2), W),
    "masked conv": lambda: ds.conv2d(IMAGE + LINE, W * np.inf, padding=1, mask=SITES),
    "masked transposed": lambda: ds.conv_transpose2d(
        IMAGE + BIAS, W, stride=2, mask=ds.eye(121) != 0
    ),
    "dense input": lambda: ds.triu(ds.asarray(np.ones((9, 9))) + 1),
}


def marked(tensor):
    return [step.op for step in tensor.explain().steps if step.stores_fill]


@pytest.mark.parametrize(("op", "make", "x", "fill"), STORING.values(), ids=STORING)
def test_a_step_is_marked_only_if_its_input_has_the_fill(op, make, x, fill):
    assert marked(make(x + fill)) == [op]
    assert marked(make(x)) == []


@pytest.mark.parametrize("make", KEEPING.values(), ids=KEEPING)
def test_a_step_that_keeps_the_fill_is_not_marked(make):
    assert marked(make()) == []


def test_the_text_and_the_page_say_it_in_words():
    for shown in (repr, lambda plan: "".join(ET.fromstring(plan._repr_html_()).itertext())):
        for word in ("fill", "background", "dense"):
            assert word in shown(ds.triu(X + 1).explain())
            assert word not in shown(ds.triu(X).explain())


def test_a_step_can_be_made_without_the_mark():
    step = X.explain().steps[0]
    assert type(step)(*dataclasses.astuple(step)[:11]) == step
