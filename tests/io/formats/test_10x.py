"""Cell Ranger's .h5 files and folders."""

import gzip
import io
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from reference import assert_same, assert_tensor

import dsparse as ds

COUNTS = np.array([[0, 2, 0, 9, 1], [5, 0, 1, 0, 0]], "i4")  # cells by features
CELLS, IDS, SYMBOLS = ["AAC-1", "TTG-1"], list("pqrst"), ["NA", "B", "B", "CD3", "B-1"]
TYPES = ["Gene Expression"] * 3 + ["Antibody Capture", "Gene Expression"]
GENES = [0, 1, 2, 4]


def labels_of(path, **options):
    return [axis.tolist() for axis in ds.read_labels(path, **options)]


def add_group(path, name, counts, **words):
    matrix = sp.csc_array(counts.T)
    with h5py.File(path, "a") as root:
        for member in ("data", "indices", "indptr", "shape"):
            root[f"{name}/{member}"] = getattr(matrix, member)
        for member, values in {"barcodes": CELLS, **words}.items():
            root[f"{name}/{member}"] = np.array(values, "S")
    return path


def add_files(folder, counts, is_v3, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.coo_array(counts.T))
    features = zip(IDS, SYMBOLS, *[TYPES] * is_v3, strict=True)
    for name, content in {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "\r\n".join(CELLS).encode("utf-8-sig"),
        f"{'features' if is_v3 else 'genes'}.tsv": "\n".join(map("\t".join, features)).encode(),
    }.items():
        path = folder / (prefix + name + ".gz" * is_v3)
        path.write_bytes(gzip.compress(content) if is_v3 else content)
    return folder


def test_the_layout_of_version_3(tmp_path, pieces):
    features = {"id": IDS, "name": SYMBOLS, "feature_type": TYPES, "genome": [*"hhm", "", "m"]}
    words = {f"features/{name}": values for name, values in features.items()}
    path = add_group(tmp_path / "a.h5", "matrix", COUNTS, **words)
    assert_tensor(ds.read(path), COUNTS[:, GENES])
    assert labels_of(path) == [CELLS, ["NA", "B", "B", "B-1"]]
    assert_tensor(ds.read(path, feature_type="all", dtype="f4", chunks=1), COUNTS.astype("f4"))
    assert_same(ds.read(path, feature_type="Antibody Capture"), COUNTS[:, [3]])
    assert_same(ds.read(path, key="m"), COUNTS[:, [2, 4]])
    assert labels_of(path, key="m", var_names="gene_ids")[1] == ["r", "t"]
    with pytest.raises(ValueError, match="feature_type must be one of 'Antibody Capture'"):
        ds.read(path, feature_type="Peaks")


def test_the_older_layout_has_a_group_for_each_genome(tmp_path):
    path = add_group(tmp_path / "a.h5", "hg19", COUNTS, genes=IDS, gene_names=SYMBOLS)
    assert_tensor(ds.read(path), COUNTS)
    add_group(path, "mm10", 2 * COUNTS, genes=IDS, gene_names=IDS)
    with pytest.raises(ValueError, match=r"pass key=, one of \['hg19', 'mm10'\]"):
        ds.read(path)
    assert_same(ds.read(path, key="mm10"), 2 * COUNTS)
    assert labels_of(path, key="hg19") == [CELLS, SYMBOLS]


def test_folders_and_their_archives(tmp_path):
    folder = add_files(tmp_path / "outs/matrix", COUNTS, True)
    for path in (folder, shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "outs")):
        assert_tensor(ds.read(path, dtype="i4"), COUNTS[:, GENES])
        assert labels_of(path) == [CELLS, ["NA", "B", "B-2", "B-1"]]
    assert_same(ds.read(folder / "matrix.mtx.gz", dtype="i4"), COUNTS.T)


def test_several_genomes_or_samples_in_a_folder(tmp_path):
    for factor, name in enumerate(["hg19", "mm10"], 1):
        add_files(tmp_path / "genomes" / name, factor * COUNTS, False)
        add_files(tmp_path / "samples", factor * COUNTS, False, f"{name}_")
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "genomes")
    for path in (tmp_path / "genomes", tmp_path / "samples", archive):
        with pytest.raises(ValueError, match=r"pass key=, one of \['hg19', 'mm10'\]"):
            ds.read(path)
        assert_same(ds.read(path, key="mm10", dtype="i4"), 2 * COUNTS)
    assert_same(ds.read(tmp_path / "genomes/*", dtype="i4"), np.vstack([COUNTS, 2 * COUNTS]))


def test_what_does_not_fit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="2 barcodes and 5 features, but its matrix has 1 and 5"):
        ds.read(add_files(tmp_path / "a", COUNTS[:1], True))
    (tmp_path / "a/barcodes.tsv.gz").unlink()
    with pytest.raises(ValueError, match=r"lacks .*barcodes\.tsv"):
        ds.read(tmp_path / "a", format="10x")
    ds.eye(2).write(tmp_path / "b.h5", format="h5ad")
    with pytest.raises(ValueError, match="pass format='h5ad'"):
        ds.read(tmp_path / "b.h5")


def test_real_files(data, anywhere):
    folder, file = data / "tables/10x_v3", data / "published/10x_v3.h5"
    expected = scipy.io.mmread(folder / "matrix.mtx.gz", spmatrix=False).toarray().T
    assert (expected.shape, np.count_nonzero(expected)) == ((1107, 507), 23866)
    assert_same(ds.read(folder), expected)
    assert_same(ds.read(file, dtype=int), expected)
    assert labels_of(folder, var_names="gene_ids") == labels_of(file, var_names="gene_ids")
    for key in ("hg19_chr21", "another_genome"):
        old = ds.read(data / "published/10x_v2_two_genomes.h5", key=key).compute()
        assert (old.shape, old.nnz) == ((12, 343), 12)
