"""Large buffers are reused within a run, but never while anything can read them."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.recycling import recycling

SHAPE = (1000, 1000)


@pytest.mark.parametrize("hold", [lambda x: x[5], lambda x: x[5].data, lambda x: pa.array(x[5])])
def test_a_buffer_is_reused_once_its_last_view_is_gone(hold):
    with recycling():
        first = allocate(SHAPE, "f8", "A test")
        first[...] = 1
        address, held = first.ctypes.data, hold(first)
        del first
        second = allocate(SHAPE, "f8", "A test")
        second[...] = 2
        assert (np.asarray(held) == 1).all()
        del held
        assert not allocate(SHAPE, "f8", "A test", zeros=True).any()
        third = allocate(SHAPE, "f8", "A test")
        assert third.ctypes.data == address and (third == 1).all()


def test_nothing_is_kept_after_the_run():
    tracemalloc.start()
    try:
        with recycling():
            arrays = [allocate(SHAPE, "f8", "A test") for _ in range(3)]
            arrays.pop()
        arrays.clear()
        assert tracemalloc.get_traced_memory()[0] < 10**6
    finally:
        tracemalloc.stop()
