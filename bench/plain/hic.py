"""Loops with SciPy: dense tiles along the diagonal, through FFTs and running sums."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import maximum_filter, uniform_filter
from scipy.signal import fftconvolve

RADIUS, REACH, TILE = 5, 200, 200
SIDE, MARGIN = 2 * RADIUS + 1, 2 * RADIUS


def main(file: Path, into: Path) -> None:
    contacts = sp.load_npz(file).tocoo()
    n, distances = contacts.shape[0], contacts.col - contacts.row
    near = (distances >= 0) & (distances <= REACH + MARGIN)
    counts, distances = contacts.data[near], distances[near]
    totals = np.bincount(distances, counts)
    means = totals / (n - np.arange(len(totals)))
    x = sp.csr_array((counts / means[distances], (contacts.row[near], contacts.col[near])), (n, n))
    del contacts

    bell = np.exp(-(np.arange(-RADIUS, RADIUS + 1) ** 2) / 4)
    spot = np.outer(bell, bell) - np.outer(bell, bell).mean()
    spot /= np.linalg.norm(spot)
    loops = []
    for first in range(0, n, TILE):
        start = max(first - MARGIN, 0)
        tile = x[start : first + TILE + MARGIN, start : first + TILE + REACH + MARGIN].toarray()
        mean, square = (uniform_filter(power, SIDE, mode="constant") for power in (tile, tile**2))
        spread = SIDE**2 * (square - mean**2)
        scores = fftconvolve(tile, spot, "same") / np.sqrt(np.where(spread > 1e-6, spread, np.inf))
        scores = np.tril(np.triu(scores, MARGIN), REACH)
        i, j = np.nonzero((scores >= 0.6) & (scores == maximum_filter(scores, SIDE)))
        peaks = np.column_stack([start + i, start + j, scores[i, j]])
        loops.append(peaks[(peaks[:, 0] >= first) & (peaks[:, 0] < first + TILE)])
    header = "first,second,correlation"
    np.savetxt(into / "loops.csv", np.vstack(loops), "%d,%d,%.17g", header=header, comments="")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
