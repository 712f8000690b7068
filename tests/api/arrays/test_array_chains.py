"""Random chains of array operations against dense NumPy, over formats, orders, fills and chunks."""

import dask
import numpy as np
import pytest
from chains import binary, cast, indexing, random_chain, reshaping, unary
from reference import assert_same, assert_tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_chains_with_rewrites_on_and_off(seed):
    rng = np.random.default_rng(seed)
    for length in [1, 1, 2, 3, 4, 6] * 3:
        dense, tensor = random_chain(rng, length)
        for rewrites in (True, False):
            with dask.config.set({"dsparse.rewrites": rewrites, "scheduler": "sync"}):
                assert_tensor(tensor, dense)


def test_chains_that_rewrites_change():
    rng, applied = np.random.default_rng(0), set()
    for _ in range(80):
        dense, tensor = random_chain(rng, 5, [binary, cast, unary, indexing, reshaping, reshaping])
        assert_same(tensor, dense)
        applied.update(tensor.explain().rewrites)
    assert len(applied) == 7


def test_chains_on_a_cluster(client):
    rng = np.random.default_rng(1)
    for _ in range(12):
        dense, tensor = random_chain(rng, 4)
        assert_same(tensor, dense)
