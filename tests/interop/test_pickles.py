"""Pickles of in-memory tensors are stored data: those of every release load."""

import copy
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from reference import assert_same, assert_tensor

import dsparse as ds

FIXTURES = sorted(Path(__file__).with_name("pickles").glob("*.pickle"))
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)

COUNT = np.arange(48).reshape(6, 8)
MATRIX = np.where(COUNT % 5 == 0, COUNT, 0)
CUBE = np.where(np.arange(60) % 7 == 0, np.arange(60), 0).reshape(3, 4, 5)
FINE = np.zeros((1000, 1000), bool)
FINE[[5, 900], [7, 3]] = True

# What each fixture holds besides "huge": the values, and their chunks.
EXPECTED = {
    "csr": (MATRIX * 0.5, ((6,), (8,))),
    "chunked": (MATRIX.astype("i2"), ((4, 2), (3, 3, 2))),
    "transposed": (CUBE.astype("f4").transpose(0, 2, 1), ((2, 1), (2, 2, 1), (2, 2))),
    "fill": (MATRIX - np.arange(8.0), ((3, 3), (8,))),
    "fine": (FINE, ((10,) * 100,) * 2),
    "striped": (COUNT * 1.0, ((1, 2, 1, 2), (8,))),
    "striped, transposed": (COUNT.T * 1.0, ((8,), (1, 2, 1, 2))),
    "square, transposed": (COUNT[:, :6].T * 1.0, ((6,), (1, 2, 1, 2))),
    "image": (np.tile(MATRIX * 1.0, (1, 2, 1, 1)), ((1,), (2,), (6,), (8,))),
    "zeros": (np.zeros((0, 3), "u1"), ((0,), (3,))),
    "scalar": (np.array(2.5), ()),
}


def assert_whole(tensors):
    assert tensors.keys() == {*EXPECTED, "huge"}
    for name, (dense, chunks) in EXPECTED.items():
        assert_same(tensors[name].to_numpy(), dense)
        assert (tensors[name].chunks, tensors[name].nnz) == (chunks, np.count_nonzero(dense))
    assert_tensor(tensors["striped"] @ tensors["csr"].T, COUNT @ MATRIX.T * 0.5)
    coords, values = tensors["huge"].to_coo()
    assert (coords.tolist(), values.tolist()) == ([[5, 10**11], [7, 3]], [1j, 2])
    assert tensors["huge"].shape == (10**12, 10**12)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_pickles_of_every_release_load(path):
    assert_whole(pickle.loads(path.read_bytes()))


@pytest.mark.parametrize("name", ["d722fb3-protocol-2", "version-1-protocol-4"])
@pytest.mark.slow
def test_a_pickle_loads_before_dsparse_is_imported(name):
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['csr'].shape)"
    path = FIXTURES[0].with_stem(name)
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "(6, 8)\n"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_keeps_values_chunks_and_token(protocol):
    tensors = pickle.loads(FIXTURES[0].read_bytes())
    loaded = pickle.loads(pickle.dumps(tensors, protocol))
    assert_whole(loaded)
    assert all(
        dask.tokenize.tokenize(loaded[x]) == dask.tokenize.tokenize(tensors[x]) for x in loaded
    )


def test_a_pickle_names_one_dsparse_function():
    stream = pickle.dumps(pickle.loads(FIXTURES[0].read_bytes()), 2)
    names = {name for op, name, _ in pickletools.genops(stream) if op.name == "GLOBAL"}
    assert {name for name in names if "dsparse" in name} == {"dsparse _load_pickle"}


def test_buffers_go_out_of_band_and_a_deep_copy_works():
    tensor, buffers = ds.asarray(np.ones((100, 100))), []
    stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert len(stream) < 1000
    for twin in (pickle.loads(stream, buffers=buffers), copy.deepcopy(tensor)):
        assert_tensor(twin, np.ones((100, 100)))


@pytest.mark.parametrize("hold", [lambda x: x, ds.Tensor.compute, lambda x: ds.compute(x)[0]])
def test_a_loaded_transpose_works_beside_its_original(hold):
    dense = np.arange(600.0 * 600).reshape(600, 600) % 7
    with dask.config.set({"dsparse.task-memory": "8 MB"}):
        original = ds.asarray(dense)
        loaded = pickle.loads(pickle.dumps(hold(original.T)))
        assert_same(loaded @ original, dense.T @ dense)
        assert_same(loaded @ original.T, dense.T @ dense.T)


def test_a_later_version_is_refused():
    load, (state,) = ds.asarray([1]).__reduce__()
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        load(state | {"version": 2})
