"""Each name's ten nearest others, by the cosine of their TF-IDF vectors of 3-grams.

Writes matches.parquet: `name`, `match` and `similarity`. The first two number the names from 0,
skipping blank lines.
"""

from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.csv

import command
import dsparse as ds
import generated

HASH_BITS = 24


def read_names(path: str, column: str) -> list[str]:
    only = pyarrow.csv.ConvertOptions(include_columns=[column], column_types={column: pa.string()})
    quoted = pyarrow.csv.ParseOptions(newlines_in_values=True)
    try:
        return list(pyarrow.csv.read_csv(path, None, quoted, only)[column].to_pylist())
    except pa.ArrowException as error:
        raise SystemExit(f"{path} needs commas, and a header with {column!r}: {error}") from None


def count_grams(names: list[str]) -> ds.Tensor:
    padded = [f" {normalize('NFKC', name).casefold()} " for name in names]
    letters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(len(names)), [len(name) for name in padded])
    grams = letters[:-2] << 42 | letters[1:-1] << 21 | letters[2:]
    hashes = grams * np.uint64(0x9E3779B97F4A7C15) >> 64 - HASH_BITS
    is_in_one_name = rows[:-2] == rows[2:]
    coords = rows[2:][is_in_one_name], hashes[is_in_one_name]
    return ds.from_coo(coords, 1, (len(names), 2**HASH_BITS), dtype="float32")


def nearest(counts: ds.Tensor, threshold: float) -> ds.Tensor:
    n = counts.shape[0]
    rarity = 1 + ds.log((1 + n) / (1 + counts.count_nonzero(axis=0)))
    x = ds.normalize(counts * rarity.astype("float32"), axis=1).persist()
    return ds.matmul(x, x.T, mask=ds.eye(n) == 0, threshold=threshold, top_k=10)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "a CSV file with a header", 50_000, "names")
    parser.add_argument("--column", default="name", help="the header of the names (name)")
    parser.add_argument("--threshold", type=float, default=0.5, help="the least similarity (0.5)")
    with command.running(parser, words) as args:
        names = read_names(args.file, args.column) if args.file else generated.names(args.size)
        matches = nearest(count_grams(names), args.threshold).persist()
        columns = ["name", "match", "similarity"]
        matches.write(args.into / "matches.parquet", names=columns, overwrite=True)
        print(f"{matches.nnz:,} matches among {len(names):,} names")
        coords, similarities = ds.top_k(matches[:100], 1).to_coo()
    for name, match, similarity in [*zip(*coords, similarities, strict=True)][:5]:
        print(f"  {similarity:.2f}  {names[name]!r} and {names[match]!r}")


if __name__ == "__main__":
    main()
