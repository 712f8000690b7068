"""Chromatin loops in a Hi-C map: the peaks of its correlation with a spot, near the diagonal.

Writes loops.csv: the bins `first` and `second` of each loop, and its `correlation`.
"""

import numpy as np

import command
import dsparse as ds
import generated

RADIUS = 5
BELL = np.exp(-(np.arange(-RADIUS, RADIUS + 1) ** 2) / 4)
SPOT = np.outer(BELL, BELL)


def enrichment(contacts: ds.Tensor, reach: int) -> ds.Tensor:
    """The counts up to `reach` above the diagonal, each over the mean at its distance."""
    n, band = len(contacts), ds.band(contacts, 0, reach)
    band = ds.where(ds.isnan(band), 0, band).persist()  # balancing leaves NaN in unmapped bins
    if not ds.triu(band, 1).any():
        raise SystemExit("The map has no contacts just above its diagonal. Is it a lower triangle?")
    # Reshaping to rows one cell longer turns each diagonal into a column.
    totals = ds.pad(band.ravel(), (0, n)).reshape(n, n + 1).sum(axis=0)[: min(reach + 1, n)]
    means = totals.to_numpy() / (n - np.arange(len(totals)))
    return ds.map_entries(band, lambda counts, i, j: counts / means[j - i], "float64")


def correlation(x: ds.Tensor, pattern: np.ndarray) -> ds.Tensor:
    """Pearson's r between `pattern` and the window around each cell, or zero if that is flat."""
    centred, box = pattern - pattern.mean(), np.ones(pattern.shape)
    spread = ds.correlate(x**2, box) - ds.correlate(x, box) ** 2 / box.size
    covariance = ds.correlate(x, centred / np.linalg.norm(centred))
    scores: ds.Tensor = ds.divide(covariance, ds.sqrt(abs(spread)), where=spread > 1e-6)
    return scores


def find_loops(contacts: ds.Tensor, reach: int, threshold: float) -> ds.Tensor:
    scores = correlation(enrichment(contacts, reach + 2 * RADIUS), SPOT)
    scores = ds.band(ds.where(scores >= threshold, scores, 0), 2 * RADIUS, reach)
    highest = ds.max_pool2d(scores[None, None], 2 * RADIUS + 1, stride=1, padding=RADIUS)[0, 0]
    return ds.where(scores == highest, scores, 0)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "a .cool file or a square matrix", 50_000, "bins")
    parser.add_argument("--reach", type=command.positive, default=200, help="in bins (200)")
    parser.add_argument("--threshold", type=float, default=0.6, help="the least correlation (0.6)")
    with command.running(parser, words) as args:
        contacts = ds.read(args.file) if args.file else generated.contacts(args.size)
        if contacts.shape != (len(contacts), len(contacts)):
            raise SystemExit(f"A contact map must be square, but has shape {contacts.shape}.")
        loops = find_loops(contacts, args.reach, args.threshold).compute()
        columns = ["first", "second", "correlation"]
        loops.write(args.into / "loops.csv", columns=columns, overwrite=True)
    print(f"{loops.nnz:,} loops in {len(loops):,} bins")


if __name__ == "__main__":
    main()
