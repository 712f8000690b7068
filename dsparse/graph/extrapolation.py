"""Anderson's extrapolation, which about halves the steps of a slow fixed-point iteration."""

import numpy as np

from dsparse_blocks.core.dtypes import Array

_DEPTH = 4


class Extrapolation:
    """Mixes the last few results, in the shares that make the mix of their changes least."""

    def __init__(self, length: int) -> None:
        self._results, self._changes = np.empty((2, _DEPTH, length))
        self._products, self._steps = np.empty((_DEPTH, _DEPTH)), 0

    def restart(self) -> None:
        self._steps = 0

    def next_input(self, result: Array, change: Array) -> Array:
        """For a step that gave `result`, which is its input plus `change`."""
        slot, self._steps = self._steps % _DEPTH, self._steps + 1
        self._results[slot], self._changes[slot], known = result, change, min(self._steps, _DEPTH)
        # Not by BLAS, whose threads would go on spinning through the next product.
        latest = np.einsum("ij,j", self._changes[:known], change)
        self._products[slot, :known] = self._products[:known, slot] = latest
        products = self._products[:known, :known]
        with np.errstate(all="ignore"):
            scales = products.diagonal() ** -0.5
            cosines = products * np.outer(scales, scales) + 1e-12 * np.eye(known)
            shares = np.linalg.solve(cosines, scales) * scales
            shares /= shares.sum()
        is_sound = np.isfinite(shares).all()
        return np.einsum("i,ij", shares, self._results[:known]) if is_sound else result
