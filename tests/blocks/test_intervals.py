"""A formula's interval holds NumPy's value for every choice of arguments from theirs."""

import operator

import numpy as np
import pytest
from reference import DTYPES

from dsparse.api.arrays.ufuncs import NAMES
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.formula import formula_of
from dsparse_blocks.formulas.intervals import bounds_of, bounds_of_sum, covering

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ROUNDS = 40
UFUNCS = sorted({getattr(np, name) for name in NAMES}, key=lambda ufunc: ufunc.__name__)
FLOATS = [0, 1e-320, 1e-200, 1e-42, 1e-25, 0.3, 0.5, 1, 1.5, 2, 3, 90, 800, 1e25, 1e200, np.inf]


def some_values(rng, dtype):
    """Mostly neighbours in a list of awkward values, so that the interval is narrow."""
    if dtype.kind in "fc":
        pool = np.array([*-np.array(FLOATS[:0:-1]), *FLOATS])
    elif dtype.kind == "b":
        pool = np.array([0, 0, 1, 1])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = {low, low + 1, low // 2, -12, -2, -1, 0, 1, 2, 3, 12, high // 2 + 1, high}
        pool = np.array(sorted(n for n in numbers if n >= low), dtype)
    first = rng.integers(len(pool))
    values = pool[first : first + rng.choice([1, 2, 4, 9, 40])].astype(dtype)
    if dtype.kind == "c":
        values = np.append(values, values * rng.choice([1j, -1, 0.6 + 0.8j])).astype(dtype)
    if dtype.kind in "fc" and rng.random() < 0.15:
        values = np.append(values[: rng.choice([0, 99])], dtype.type(np.nan))
    return values + dtype.type(0)  # the sign of zero is unspecified


def assert_holds(interval, values):
    is_nan = np.isnan(values)
    assert interval.has_nan or not is_nan.any()
    known = np.abs(values[~is_nan]) if values.dtype.kind == "c" else values[~is_nan]
    assert (known >= interval.low).all() and (known <= interval.high).all()


def check(rng, function, count, constants=(0, 1, 2, -1, 0.5, -2.5, np.inf), **details):
    """Whether the interval of a random case was narrower than its dtype."""
    template = [None] * count
    if count > 1 and rng.random() < 0.3:
        template[rng.integers(count)] = constants[rng.integers(len(constants))]
    dtypes = [rng.choice(DTYPES)] * template.count(None)
    dtypes = [rng.choice(DTYPES) if rng.random() < 0.3 else dtype for dtype in dtypes]
    if isinstance(function, np.ufunc) and rng.random() < 0.15:
        template, dtypes, details = [*template, None], [*dtypes, DTYPES[0]], {"is_masked": True}
    arrays = [some_values(rng, dtype) for dtype in dtypes]
    try:
        formula = formula_of(function, template, dtypes, **details)
        values = formula(*np.meshgrid(*arrays))
    except (TypeError, ValueError, OverflowError):  # as NumPy refuses these dtypes or values
        return False
    interval = bounds_of(formula, [covering([array]) for array in arrays])
    assert_holds(interval, values)
    return bool(interval.low > -1e30 and interval.high < 1e30)


@pytest.mark.parametrize("ufunc", [x for x in UFUNCS if x.nout == 1], ids=lambda x: x.__name__)
def test_every_ufunc(ufunc):
    rng = np.random.default_rng(0)
    assert sum(check(rng, ufunc, ufunc.nin) for _ in range(ROUNDS * ufunc.nin**2)) > 0


def test_the_other_functions():
    rng = np.random.default_rng(0)
    for _ in range(2 * ROUNDS):
        check(rng, functions.where, 3)
        check(rng, functions.clip, 3, sides=(True, True))
        check(rng, functions.times, 2, gates=[0, 1])
        check(rng, functions.as_type, 1, to=rng.choice(DTYPES))
        check(rng, np.nan_to_num, 1, nan=5.0, posinf=-1.0)
        check(rng, np.round, 1, decimals=int(rng.integers(-1, 3)))
        check(rng, np.real, 1)
        check(rng, operator.pow, 2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sums(dtype):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        values, count = some_values(rng, dtype), int(rng.choice([1, 3, 100]))
        terms = np.concatenate([rng.choice(values, (count, 20)), [values] * count], axis=1)
        assert_holds(bounds_of_sum(covering([values]), count), terms.sum(0, dtype))
