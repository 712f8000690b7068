"""Checks of large results, each far cheaper than computing the result again."""

from collections.abc import Callable
from typing import Any

import numpy as np

import dsparse as ds
from bench.harness import expect
from bench.inputs import Array


def _values(tensor: ds.Tensor) -> Any:
    return tensor.to_scipy() if tensor.ndim == 2 else tensor.to_numpy()


def product_check(a: ds.Tensor, b: ds.Tensor) -> Callable[[ds.Tensor], None]:
    """Compares (A @ B) @ v with SciPy's A @ (B @ v), for a random v."""
    probe = np.random.default_rng(1).random(b.shape[1:])
    expected = _values(a) @ np.asarray(_values(b) @ probe if probe.ndim else _values(b))

    def check(product: ds.Tensor) -> None:
        actual = _values(product) @ probe if probe.ndim else _values(product)
        expect(np.allclose(actual, expected, rtol=1e-9), "a product is wrong")

    return check


def convolution_check(x: ds.Tensor, weight: Array) -> Callable[[ds.Tensor], None]:
    """Compares each filter's total, for channels-last images with full padding."""
    expected = x.to_sites()[1].sum(axis=0, dtype=float) @ weight.sum(axis=(0, 1), dtype=float)

    def check(y: ds.Tensor) -> None:
        totals = y.to_sites()[1].sum(axis=0, dtype=float)
        expect(np.allclose(totals, expected, rtol=1e-5), "a convolution is wrong")

    return check
