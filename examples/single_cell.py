"""Principal components of single-cell counts, which stay sparse even when centred.

Writes pca.npz: the numbers of the `cells` and `genes` kept, their `scores` and the `components`.
"""

from typing import Any

import numpy as np

import command
import dsparse as ds
import generated


def pca(counts: ds.Tensor, min_genes: int, variable_genes: int, components: int) -> dict[str, Any]:
    cells = np.flatnonzero(counts.count_nonzero(axis=1).to_numpy() >= min_genes)
    counts = counts[cells]
    genes = np.flatnonzero(counts.count_nonzero(axis=0).to_numpy() >= 3)
    if not len(genes):
        raise SystemExit(f"No gene is in 3 cells that have {min_genes} genes. Lower --min-genes.")
    logs = ds.log1p(10_000 * ds.normalize(counts[:, genes], axis=1, ord=1))

    dispersion = (logs.var(axis=0) / logs.mean(axis=0)).to_numpy()
    if not (dispersion >= 0).all():
        raise SystemExit("The values are not counts: some are negative or NaN. Try --key raw/X.")
    variable = np.sort(np.argsort(-dispersion, kind="stable")[:variable_genes])
    x = logs[:, variable].persist()

    u, s, vt = ds.linalg.svds(x - x.mean(axis=0), min(components, *x.shape))
    return {"cells": cells, "genes": genes[variable], "scores": u * s, "components": vt}


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "counts of cells by genes, such as an .h5ad", 20_000, "cells")
    parser.add_argument("--key", help="the matrix in an AnnData file, such as raw/X")
    parser.add_argument("--transpose", action="store_true", help="rows are genes, as 10x writes")
    parser.add_argument("--min-genes", type=command.positive, default=200, help="in a cell (200)")
    parser.add_argument("--genes", type=command.positive, default=2000, help="to pick (2000)")
    parser.add_argument("--components", type=command.positive, default=50, help="(50)")
    with command.running(parser, words) as args:
        if args.file:
            counts = ds.read(args.file, **{"key": args.key} if args.key else {})
            counts = counts.T if args.transpose else counts
        else:
            counts = generated.counts(args.size).persist()
        if counts.ndim != 2:
            raise SystemExit(f"Counts must be cells by genes, but have shape {counts.shape}.")
        result = pca(counts, args.min_genes, args.genes, args.components)
    np.savez(args.into / "pca.npz", **result)
    print(f"Kept {len(result['cells']):,} of {counts.shape[0]:,} cells")
    print("Variance along the first components:", result["scores"][:, :5].var(axis=0).round(2))


if __name__ == "__main__":
    main()
