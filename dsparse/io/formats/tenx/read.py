"""Read Cell Ranger's .h5 files and folders, with the features and names that scanpy gives."""

import posixpath
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsparse.common.arguments import one_of
from dsparse.common.fill_values import FillValue
from dsparse.io.access.files import File
from dsparse.io.access.places import Place
from dsparse.io.common.archives import is_archive, members
from dsparse.io.common.containers import Container, clean_key, is_array, text_of, vector
from dsparse.io.common.entries import BATCH_BYTES
from dsparse.io.common.options import with_chunks
from dsparse.io.formats.matrix_market.header import read_header
from dsparse.io.formats.matrix_market.read import open_text
from dsparse.io.formats.tenx.names import files_with, matrix_prefixes, names_in
from dsparse.io.streaming.stripes import Header, Matrix, compressed_header, open_matrix
from dsparse.io.text.batches import Text
from dsparse.io.text.columns import split_lines
from dsparse.model.node import Node
from dsparse.nodes.arrays.indexing import Take
from dsparse.nodes.arrays.transpose import transposed
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, DType, Shape

_GENES = "Gene Expression"


class _Counts(NamedTuple):
    path: str
    shape: Shape
    open: Callable[[DType | None, Chunks, FillValue], Node]
    barcodes: Array
    ids: Array
    symbols: Array
    types: Array | None  # None before Cell Ranger 3, when all features were genes
    in_genome: Array | None = None


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str | None = None,
    feature_type: str | None = None,
) -> Node:
    counts = _counts(path, storage_options, key)
    node, kept = counts.open(dtype, "auto", fill_value), _kept(counts, feature_type)
    return with_chunks(node if kept.all() else Take(node, 1, np.flatnonzero(kept)), chunks)


def read_labels(
    path: str,
    *,
    storage_options: Mapping[str, Any] | None,
    key: str | None = None,
    feature_type: str | None = None,
    var_names: str = "gene_symbols",
) -> tuple[Array, Array]:
    one_of(var_names, "var_names", ("gene_symbols", "gene_ids"))
    counts = _counts(path, storage_options, key)
    names = counts.ids if var_names == "gene_ids" else counts.symbols
    return counts.barcodes, names[_kept(counts, feature_type)]


def _counts(path: str, storage_options: Mapping[str, Any] | None, key: str | None) -> _Counts:
    key = None if key is None else clean_key(key)
    is_folder = is_archive(path) or Place.at(path, storage_options).info().is_folder
    counts = (_in_folder if is_folder else _in_hdf5)(path, storage_options, key)
    features = (counts.ids, counts.symbols, counts.types, counts.in_genome)
    for sizes in {(len(counts.barcodes), len(names)) for names in features if names is not None}:
        if sizes != counts.shape:
            raise ValueError(
                f"{counts.path} has {sizes[0]:,} barcodes and {sizes[1]:,} features, but its "
                f"matrix has {counts.shape[0]:,} and {counts.shape[1]:,}"
            )
    return counts


def _kept(counts: _Counts, feature_type: str | None) -> Array:
    """Which features are read. By default the genes, if there are any."""
    types = np.full(len(counts.ids), _GENES, object) if counts.types is None else counts.types
    present = sorted(set(types.tolist()))
    if feature_type is None:
        feature_type = _GENES if _GENES in present else "all"
    one_of(feature_type, f"For {counts.path}, feature_type", [*present, "all"])
    kept = np.asarray((types == feature_type) | (feature_type == "all"))
    return kept if counts.in_genome is None else kept & counts.in_genome


def _chosen(keys: Sequence[str], key: str | None, what: str) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return keys[0] if key is None else key
    fault = f"holds {len(keys)} genomes or samples" if key is None else f"has no {key!r}"
    raise ValueError(f"{what} {fault}; pass key=, one of {list(keys[:20])}")


def _find_matrix(root: Any, key: str) -> tuple[Any, Header]:
    """The file has genes by cells as CSC, which is cells by genes as CSR."""
    group = root[key]
    return group, compressed_header(group, key, "csr", vector(group, "shape", "iu")[:][::-1])


def _in_hdf5(path: str, storage_options: Mapping[str, Any] | None, key: str | None) -> _Counts:
    def words(name: str) -> Array:
        return np.array(list(map(text_of, group[name][:])), object)

    container = Container.at(path, "10x", storage_options)
    with container.root() as root:
        groups = {name: x for name, x in root.items() if x is not None and not is_array(x)}
        keys = [name for name, group in groups.items() if "barcodes" in group]
        if not keys:
            raise ValueError(
                "it has no 10x Genomics matrix; for another kind of HDF5 file, pass format='h5ad', "
                "'cool' or 'mat'"
            )
        is_v3 = "matrix/features" in root
        group = groups[name := "matrix" if is_v3 else _chosen(keys, key, "it")]
        header = _find_matrix(root, name)[1]
        opener = partial(open_matrix, Matrix(container, _find_matrix, name, header))
        counts = partial(_Counts, container.path, header.shape, opener, words("barcodes"))
        if not is_v3:
            return counts(words("genes"), words("gene_names"), None)
        in_genome = None
        if key is not None:
            genomes = words("features/genome")
            in_genome = genomes == _chosen(sorted(set(genomes) - {""}), key, "it")
        ids, symbols, types = (words(f"features/{x}") for x in ("id", "name", "feature_type"))
        return counts(ids, symbols, types, in_genome)


def _in_folder(path: str, storage_options: Mapping[str, Any] | None, key: str | None) -> _Counts:
    place, is_packed = Place.at(path, storage_options), is_archive(path)
    names = [member.name for member in members(File.of(place))] if is_packed else names_in(place)
    if not (prefixes := matrix_prefixes(names)):
        raise ValueError(f"{place.name} lacks matrix.mtx, barcodes.tsv or features.tsv")
    # An archive has its genomes' folders inside one more.
    shared = posixpath.dirname(posixpath.commonprefix([x.rstrip("/") for x in prefixes]))
    by_key = {prefix.removeprefix(shared).strip("/").rstrip("_.-"): prefix for prefix in prefixes}
    matrix, barcodes, features = (
        Text.at(path, storage_options, name)
        if is_packed
        else Text.at((place / name).url, storage_options, None)
        for name in files_with(by_key[_chosen(list(by_key), key, place.name)], names)
    )

    def open_transposed(dtype: DType | None, chunks: Chunks, fill_value: FillValue) -> Node:
        return transposed(open_text(matrix, dtype, "auto", fill_value), (1, 0))

    if len(shape := read_header(matrix)[0].shape[::-1]) != 2:
        raise ValueError(f"{matrix.path} holds a vector, not genes by cells")
    ids, *others = _columns(features)
    symbols, types = _made_unique(others[0] if others else ids), next(iter(others[1:]), None)
    return _Counts(place.name, shape, open_transposed, _columns(barcodes)[0], ids, symbols, types)


def _columns(text: Text) -> list[Array]:
    """The first three columns of a table with tabs and no header, as far as it has them."""
    content = b"".join(batch.data for batch in text.batches(text.start, None, BATCH_BYTES))
    lines = enumerate(split_lines(content).to_pylist())
    rows = {at: line.rstrip().split("\t")[:3] for at, line in lines if line.strip()}
    width = max(map(len, rows.values()), default=1)
    for at, row in rows.items():
        if len(row) < width:
            raise text.error(text.start, at, f"expected {width} fields with tabs between them")
    return [np.array([row[at].strip('" ') for row in rows.values()], object) for at in range(width)]


def _made_unique(names: Array) -> Array:
    """A repeated name gets -1, -2 and so on, unless that name is taken."""
    taken, repeats, unique = set(names), Counter[str](), []
    for name in names:
        new = name
        while name in repeats and new in taken:
            repeats[name] += 1
            new = f"{name}-{repeats[name]}"
        repeats[name] += 0
        taken.add(new)
        unique.append(new)
    return np.array(unique, object)
