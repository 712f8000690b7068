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
    """A tensor with round(density * size) non-zeros at random places, made on the workers.

    Floats are uniform in (0, 1] and integers in 1..100. The result depends on the seed, shape
    and density, never on the chunks.

    >>> import dsparse as ds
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
    total = round(Fraction(float(density)) * math.prod(sizes))
    node = Random(
        parse_chunks(chunks, sizes), value_dtype(dtype or float), total, integer(seed, "seed", 0)
    )
    return Tensor(node)
