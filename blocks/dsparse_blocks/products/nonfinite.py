"""Products in which a fill meets NaN or infinity, from products of finite blocks alone.

A term that is not finite depends only on the kinds of its two factors: their signs, and whether
they are NaN or infinite. Adding it once is the same as adding it many times. So a boolean product
for each such term says which cells get it.
"""

from collections.abc import Callable

import numpy as np

from dsparse_blocks.arrays.elementwise import SimpleFormula, apply
from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import Array, DType

_BOOL = np.dtype(bool)

# A real value of each kind, at the position that `_kinds` gives.
_REAL_KINDS = np.array([-np.inf, -1, 0, 1, np.inf, np.nan])
_ZERO, _NAN, _COUNT = 2, 5, len(_REAL_KINDS)


def _kinds(values: Array) -> Array:
    if values.dtype.kind == "c":
        return np.asarray(_kinds(values.real) * _COUNT + _kinds(values.imag))
    signs = np.subtract(values > 0, values < 0, dtype=np.int8)
    return np.where(np.isnan(values), np.int8(_NAN), _ZERO + signs + signs * np.isinf(values))


def _examples(dtype: DType) -> Array:
    """A value of each kind."""
    if dtype.kind != "c":
        return _REAL_KINDS.astype(dtype)
    examples = np.empty((_COUNT, _COUNT), dtype)
    examples.real, examples.imag = _REAL_KINDS[:, None], _REAL_KINDS
    return examples.ravel()


def _nonzero_kinds(block: Block, examples: Array) -> Array:
    is_present = np.zeros(len(examples), bool)
    is_present[_kinds(block.values)] = is_present[_kinds(fill_array(block))] = True
    return np.flatnonzero(is_present & (examples != 0))


def _mapped(block: Block, function: Callable[[Array], Array], dtype: DType) -> Block:
    return apply(SimpleFormula(function, dtype), [block], block.shape)


def _is_of_kinds(block: Block, kinds: Array) -> Block:
    return _mapped(block, lambda values: np.isin(_kinds(values), kinds), _BOOL)


def _finite_part(block: Block) -> Block:
    zero = block.dtype.type(0)
    return _mapped(block, lambda values: np.where(np.isfinite(values), values, zero), block.dtype)


def _add_where(total: Block, is_hit: Block, term: Array) -> Block:
    formula = SimpleFormula(lambda sums, hit: np.where(hit, sums + term, sums), total.dtype)
    return apply(formula, [total, is_hit], total.shape)


@np.errstate(all="ignore")
def nonfinite_product(a: Block, b: Block, multiply: Callable[[Block, Block], Block]) -> Block:
    """a @ b, given a `multiply` for finite blocks. A zero factor contributes nothing."""
    examples = _examples(a.dtype)
    total, right = multiply(_finite_part(a), _finite_part(b)), _nonzero_kinds(b, examples)
    for left in _nonzero_kinds(a, examples):
        terms = examples[left] * examples[right]
        for term in examples[np.unique(_kinds(terms[~np.isfinite(terms)]))]:
            partners = right[~differs(terms, term)]
            is_hit = multiply(_is_of_kinds(a, left), _is_of_kinds(b, partners))
            total = _add_where(total, is_hit, term)
    return total
