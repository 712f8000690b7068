"""In-place operations mean what they do in torch, and an ordinary tensor still never changes."""

import pickle

import dask
import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_models import Forward, assert_as_dense, sparse_images

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("error")

# Each runs with `y` a result of torch, and `x` the model's input.
PROGRAMS = """
z = y; y += x; y *= 2; y -= 1; y /= 4; y **= 2
z = y; y = y + x
z = y * 2; F.relu(y, inplace=True)
z = y; nn.Hardswish(inplace=True)(y); F.leaky_relu_(y, 0.5); torch.sigmoid_(y); y.mul_(x).add_(y)
z = F.dropout(y, training=False); z += 1
z = y.contiguous().double().detach(); z.relu_()
z = y.clone(); z.relu_()
z = y.view(2, -1); y.relu_()
z = y.flatten(1).unsqueeze(0); z += 1; y *= 2
z = y.permute(0, 2, 3, 1); z.mul_(torch.arange(4.0))
z = y.transpose(1, 2).contiguous(); y += 1; z *= 2
z = y.transpose(1, 2).reshape(2, -1); z.relu_()
z = y[:, 1:3, ::2]; y += 1
z = y[:, [1, 2]]; y += 1; z *= 2
_, z = y.chunk(2, 1); y.relu_()
z = torch.cat([y]); y += 1
z = F.pad(y, (0, 0)); y += 1
z = F.adaptive_avg_pool2d(y, (5, 6)); y += 1
z = F.interpolate(y, scale_factor=1); y += 1
z = y.float(); z += y
z = nn.LeakyReLU(0.5, inplace=True)(x); y = torch.tanh(x) + (y + x)
z = x.view(2, -1); z.add_(1); y = y * x
""".strip().splitlines()


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_change_shows_where_it_does_in_torch(program):
    def forward(x):
        names = {"x": x, "y": torch.sub(x, 0.5)}
        exec(program, {"torch": torch, "nn": torch.nn, "F": F}, names)
        return torch.cat([names["y"].flatten(), names["z"].flatten()])

    assert_as_dense(Forward(forward), sparse_images(2, 4, 5, 6))


def test_a_change_to_the_input_lasts_for_one_call():
    model, x = Forward(lambda x: x.mul_(2) + x), ds.eye(2)
    for _ in range(2):
        np.testing.assert_array_equal(model(x).to_numpy(), 4 * np.eye(2))


def test_outside_a_model_an_ordinary_tensor_warns_and_stays():
    x = ds.asarray([-1.0, 2])
    with pytest.warns(UserWarning, match="relu works in place.*never changes") as caught:
        y = F.relu(x, inplace=True)
    assert caught[0].filename == __file__
    alias = x
    alias += y
    assert [t.to_numpy().tolist() for t in (x, y, alias)] == [[-1, 2], [0, 2], [-1, 4]]


def test_what_was_taken_from_a_result_does_not_follow_it():
    y = torch.relu(ds.eye(2))
    taken = [ds.asarray(y), y.copy(), y.compute(), ds.sum(y, ()), pickle.loads(pickle.dumps(y))]
    assert y.chunks == ((2,), (2,))
    y += 1
    assert [t.sum().compute() for t in (y, *taken)] == [6, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (lambda y: y[0].relu_(), TypeError, "relu_ in place is not supported for a slice"),
        (lambda y: y.unsqueeze_(0), TypeError, "unsqueeze_ in place is not supported"),
        (lambda y: y.add_(torch.ones(3, 2, 2)), ValueError, r"\(3, 2, 2\) in \(2, 2\)"),
        (lambda y: y.div_(2), TypeError, "float64 result in a int64"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(job, error, message):
    y = torch.relu(ds.eye(2, dtype=int))
    with pytest.raises(error, match=message):
        job(y)
    assert y.to_numpy().tolist() == [[1, 0], [0, 1]]


def test_dask_computes_the_value_after_a_change():
    whole = torch.clone(ds.asarray(np.eye(2)))
    flat = whole.view(-1)
    dask.compute(whole, flat)
    whole.mul_(5)
    results = [result.to_numpy().tolist() for result in dask.compute(whole, flat)]
    assert results == [[[5, 0], [0, 5]], [5, 0, 0, 5]]
