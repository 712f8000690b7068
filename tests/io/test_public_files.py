"""Public matrices, tensors and edge lists have the shapes and counts that their sources give."""

import csv
import gzip

import numpy as np
import pytest
import scipy.sparse as sp

import dsparse as ds

# The shape, and the number of listed values minus the explicit zeros.
COUNTS = {
    "matrices/pkustk02.mtx.gz": ((10800, 10800), 810000),
    "matrices/bodyy6.mtx.gz": ((19366, 19366), 134748 - 540),
    "matrices/PGPgiantcompo.mtx.gz": ((10680, 10680), 48632),
    "matrices/bayer10.mtx.gz": ((13436, 13436), 94926 - 23332),
    "matrices/rajat01.mtx.gz": ((6833, 6833), 43250),
    "matrices/adder_dcop_05.mtx.gz": ((1813, 1813), 11097),
    "matrices/Groebner_id2003_aug.mtx.gz": ((4967, 2456), 173670),
    "matrices/lp_e226.mtx.gz": ((223, 472), 2768),
    "matrices/young1c.mtx.gz": ((841, 841), 4089),
    "matrices/usroads.mtx.gz": ((129164, 129164), 330870),
    "matrices/wave.mtx.gz": ((156317, 156317), 2118662),
    "matrices/email-Enron.txt.gz": ((36692, 36692), 367662),
    "images/mnist_32x32_1200.mtx.gz": ((1200, 1024), 122713),
    "tensors/med.tns.gz": ((2425, 10816, 29567), 100000),
    "tensors/med4.tns.gz": ((60114, 83826, 23034, 1132), 100000),
    "tensors/small4_zeroidx.tns": ((3, 3, 4, 3), 8),
    "tables/10x_v3/matrix.mtx.gz": ((507, 1107), 23866),
    "tables/wiki-Vote.txt.gz": ((8298, 8298), 103689),
}


@pytest.mark.parametrize("name", COUNTS)
def test_read_as_it_is(data, name):
    tensor = ds.read(data / name).compute()
    assert (tensor.shape, tensor.nnz) == COUNTS[name]


@pytest.mark.parametrize(
    ("name", "hint", "options", "shape", "nnz"),
    [
        ("matrices/citeseer.npz", "key=.*'adj'", {"key": "adj"}, (3312, 3312), 4715),
        ("matrices/citeseer.npz", "key=.*'attr'", {"key": "attr"}, (3312, 3703), 105165),
        (
            "tensors/KG_JF17K_3_ids_1based.tns.gz",
            "values=False",
            {"values": False},
            (104, 11540, 11541, 11539),
            34544,
        ),
        (
            "tables/agaricus.txt.train.gz",
            "format=.*'svmlight'",
            {"format": "svmlight"},
            (6513, 126),
            143286,
        ),
        (
            "tables/soc-sign-bitcoinotc.csv.gz",
            r"columns=\['v1', 'v2', 'weight'\]",
            {"columns": ["v1", "v2", "weight"]},
            (6006, 6006),
            35592,
        ),
    ],
)
def test_refused_with_the_option_that_reads_it(data, name, hint, options, shape, nnz):
    with pytest.raises(ValueError, match=hint):
        ds.read(data / name)
    tensor = ds.read(data / name, **options).compute()
    assert (tensor.shape, tensor.nnz) == (shape, nnz)


def test_values_equal_numpys_reading(data):
    path = data / "tables/soc-sign-bitcoinotc.csv.gz"
    rows, columns, values = np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=(0, 1, 2)).T
    ratings = ds.read(path, columns=[0, 1, 2], index_base=1).to_scipy()
    assert (ratings != sp.csr_array((values, (rows - 1, columns - 1)), (6005, 6005))).nnz == 0

    listed = np.loadtxt(data / "tensors/med4.tns.gz")
    coords, values = ds.read(data / "tensors/med4.tns.gz").to_coo()
    assert (np.column_stack([coords.T + 1, values]) == listed[np.lexsort(listed.T[::-1])]).all()


def test_labels(data):
    path = data / "tables/agaricus.txt.train.gz"
    with gzip.open(path) as file:
        expected = [float(line.split()[0]) for line in file]
    assert ds.read_labels(path, format="svmlight")[0].tolist() == expected

    path = data / "tables/nasdaq-listed-symbols.csv.gz"
    with pytest.raises(ValueError, match="columns="):
        ds.read(path)
    options = {"columns": ["Company Name", "Symbol"], "square": False}
    with pytest.raises(ValueError, match=r"line 557\d: .*missing='skip'"):
        ds.read(path, **options)
    companies, symbols = ds.read_labels(path, missing="skip", **options)
    with gzip.open(path, "rt") as file:
        pairs = {(row[1].strip(), row[0]) for row in list(csv.reader(file))[1:] if row[1]}
    rows, columns = ds.read(path, missing="skip", **options).to_coo()[0]
    assert set(zip(companies[rows], symbols[columns], strict=True)) == pairs
