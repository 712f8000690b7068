"""Programs that hold both tensors and torch tensors."""

import operator
import warnings

import numpy as np
import pytest
import torch
from reference import assert_same
from torch import nn
from torch_models import Forward

import dsparse as ds

DENSE = np.array([[1.0, 2], [4, 3]])


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow matmul eq ne lt ge iadd imul itruediv".split()
)
def test_operators_give_ordinary_tensors_with_numpys_dtypes(name):
    function, other = getattr(operator, name), DENSE.T.astype("f4")
    plain = getattr(operator, name.removeprefix("i"))
    torch_tensor = torch.tensor(other)
    for actual, expected in (
        (function(torch_tensor, ds.asarray(DENSE)), plain(other, DENSE)),
        (function(ds.asarray(DENSE), torch_tensor), plain(DENSE, other)),
    ):
        assert type(actual) is ds.Tensor
        assert_same(actual, expected)
    np.testing.assert_array_equal(torch_tensor, other)


def test_torch_still_reads_a_tensor_as_a_number():
    count = ds.asarray(2)
    assert torch.zeros(count, count).shape == (2, 2)
    assert torch.arange(5)[:count].tolist() == [0, 1]
    assert torch.reshape(torch.arange(4), (count, -1)).tolist() == [[0, 1], [2, 3]]


def test_an_ordinary_tensor_keeps_numpys_meanings():
    def forward(x):
        return x.max(1) + x.var() + x.transpose(0, 1)[0] + x.size

    x, expected = ds.asarray(DENSE), forward(DENSE)
    assert_same(Forward(forward)(x), expected)
    assert type(x.size) is int
    with pytest.raises(TypeError, match="dim"):
        x.sum(dim=0)
    with pytest.raises(AttributeError, match="not known for a lazy tensor"):
        _ = (x + 1).nnz


def test_a_result_takes_numpys_keywords_and_dsparses_functions():
    y = torch.relu(ds.asarray(DENSE[None]))
    assert_same(y.max(axis=1, keepdims=True), DENSE[None].max(axis=1, keepdims=True))
    assert_same(y.var(ddof=0) + np.var(y) + ds.var(y), np.asarray(3 * DENSE.var()))
    assert_same(y.transpose(2, 0, 1), DENSE[None].transpose(2, 0, 1))
    assert_same(ds.transpose(y[0], (0, 1)) @ y[0].T, DENSE @ DENSE.T)
    assert y.size == 4 and y.size() == (1, 2, 2)


@pytest.mark.parametrize(
    "job",
    [
        lambda x, layer: layer(x),
        lambda x, layer: ds.conv1d(x, layer.weight),
        lambda x, layer: layer.weight * x,
        lambda x, layer: torch.relu(x) * layer.bias[0],
        lambda x, layer: ds.asarray(layer.weight.to_sparse()),
    ],
)
def test_a_parameter_that_needs_a_gradient_warns(job):
    x, layer = ds.asarray(np.ones((1, 1, 2), "f4")), nn.Conv1d(1, 1, 2).eval()
    with pytest.warns(UserWarning, match="requires a gradient.*no_grad") as caught:
        job(x, layer)
    assert {warning.filename for warning in caught} == {__file__}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for context in (torch.no_grad, torch.inference_mode):
            with context():
                job(x, layer)
        job(x, layer.requires_grad_(False))


def test_a_lazy_result_keeps_the_weights_that_it_was_made_with():
    layer = nn.Linear(2, 2).double().requires_grad_(False)
    y, expected = layer(ds.asarray(DENSE)), layer(torch.tensor(DENSE))
    layer.weight.zero_()
    np.testing.assert_allclose(y.to_numpy(), expected)
