"""Name matching with SciPy: a stripe of the product at a time, cut to its best entries."""

import sys
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse as sp


def main(file: Path, into: Path) -> None:
    raw_names = pyarrow.csv.read_csv(file)["name"].to_pylist()
    names = [f" {normalize('NFKC', name).casefold()} " for name in raw_names]
    n = len(names)
    letters = np.frombuffer("".join(names).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(n, dtype=np.int32), [len(name) for name in names])
    grams = letters[:-2] << 42 | letters[1:-1] << 21 | letters[2:]
    whole = rows[:-2] == rows[2:]
    hashes = (grams[whole] * np.uint64(0x9E3779B97F4A7C15) >> 40).astype(np.int32)
    x = sp.csr_array((np.ones(len(hashes), "f4"), (rows[2:][whole], hashes)), (n, 2**24))
    x.data *= 1 + np.log((1 + n) / (1 + np.bincount(x.indices)[x.indices]))
    x.data /= np.repeat(np.sqrt((x * x).sum(axis=1)), np.diff(x.indptr))

    columns, stripes = x.T.tocsr(), []
    for first in range(0, n, 200):
        scores = x[first : first + 200] @ columns
        high = np.flatnonzero(scores.data >= 0.5)
        name = first + np.searchsorted(scores.indptr, high, "right") - 1
        is_other = name != scores.indices[high]
        name, high = name[is_other], high[is_other]
        match, similarity = scores.indices[high], scores.data[high]
        order = np.lexsort((match, -similarity, name))
        best = order[np.arange(len(name)) - np.searchsorted(name, name) < 10]
        stripes.append((name[best], match[best], similarity[best]))
    fields = [np.concatenate(pieces) for pieces in zip(*stripes, strict=True)]
    table = pa.table(fields, ["name", "match", "similarity"])
    pyarrow.parquet.write_table(table, into / "matches.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
