"""Random tensors."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, integer
from dsparse.nodes.sources.random import Random
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.dtypes import value_dtype


def random(
    shape: int | Sequence[int],
    density: float,
    *,
    seed: int | np.random.Generator | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """Return a lazy tensor of `shape` with round(`density` * size) non-zeros at random cells.

    seed: an integer or a NumPy `Generator`. The workers make the same values for any chunks.
    dtype, chunks: as in `asarray`. Floats, the default, are uniform in (0, 1]; integers in 1..100.

    >>> ds.random((10**9, 10**9), 1e-15, seed=0).compute().nnz
    1000
    """
    sizes = as_shape(shape)
    if not isinstance(density, Real):
        raise TypeError(f"density must be a number, not {density!r}")
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    if seed is None or isinstance(seed, np.random.Generator):
        seed = int(np.random.default_rng(seed).integers(2**63))
    nnz = round(Fraction(float(density)) * math.prod(sizes))
    chunking = parse_chunks(chunks, sizes)
    return Tensor(Random(chunking, value_dtype(dtype or float), nnz, integer(seed, "seed", 0)))
