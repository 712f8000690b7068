"""Finding out whether a chain's NaNs came from 0/0 or 0 x inf, which can make a result dense."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import Shape, has_nan, is_finite
from dsparse_blocks.core.export import count_nonzero
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.chain import Chain, Step
from dsparse_blocks.formulas.evaluate import evaluate
from dsparse_blocks.formulas.formula import formula_of, invalid_quotients
from dsparse_blocks.formulas.operands import Operand

_BOOL = np.dtype(bool)
_GROWTH = 2  # 0 x inf is reported once the result has this many times its operands' non-zeros

_ZERO_BY_ZERO = (
    "invalid value encountered in divide: 0/0 gave NaN, as it does in NumPy. To leave such cells "
    "zero, use dsparse.normalize(), dsparse.divide(a, b, where=b != 0) or map_entries()."
)
_ZERO_TIMES_INFINITY = (
    "invalid value encountered in multiply: 0 x inf gave NaN, as it does in NumPy, so the result "
    "has many more non-zeros than its operands. To leave such cells zero, use "
    "dsparse.normalize() or dsparse.multiply(a, b, where=a != 0)."
)


def evaluate_with_warning(
    chain: Chain, operands: Sequence[Operand], shape: Shape, is_final: bool
) -> tuple[Block, str | None]:
    """The result, and a warning if it holds a NaN from 0/0 or has grown by NaNs from 0 x inf."""
    flags: list[bool] = []
    token = invalid_quotients.set(flags)
    try:
        result = evaluate(chain, operands, shape, is_final)
    finally:
        invalid_quotients.reset(token)
    return result, _warning(chain, operands, result, bool(flags))


def _warning(
    chain: Chain, operands: Sequence[Operand], result: Block, is_flagged: bool
) -> str | None:
    causes: dict[Any, tuple[Any, str]] = {}
    suspects = {step.formula.function for step in chain.steps if step.formula.warns}
    if np.divide in suspects and is_flagged:
        causes[np.divide] = functions.both_zero, _ZERO_BY_ZERO
    if np.multiply in suspects and _has_grown(operands, result):
        causes[np.multiply] = functions.zero_and_infinity, _ZERO_TIMES_INFINITY
    if not causes or not any(map(has_nan, result.buffers().values())):
        return None
    for number, (formula, arguments) in enumerate(chain.steps):
        if formula.warns and formula.function in causes:
            function, message = causes[formula.function]
            test = replace(formula, function=function, dtype=_BOOL, options=(), factors=())
            test = replace(test, keeps_zero=False, gates=formula.gates[-1:] * formula.is_masked)
            is_last = number == len(chain.steps) - 1
            if _occurs(chain, Step(test, arguments), is_last, operands, result):
                return message
    return None


def _has_grown(operands: Sequence[Operand], result: Block) -> bool:
    spanning = [x for x in operands if isinstance(x, Block) and x.shape == result.shape]
    if not spanning or any(block.format == "dense" for block in spanning):
        return False
    if result.fill is None and result.values.size <= _GROWTH * spanning[0].values.size:
        return False
    # A fill that is not finite, as of log(a), is the cause and not a part of the data.
    counts = (count_nonzero(x) if is_finite(fill_array(x)) else x.entries for x in spanning)
    return count_nonzero(result) > _GROWTH * sum(counts)


def _occurs(
    chain: Chain, test: Step, is_last: bool, operands: Sequence[Operand], result: Block
) -> bool:
    """Whether the test holds in a cell where the result is NaN."""
    steps, number = [*chain.steps, test], chain.operands + len(chain.steps)
    if not is_last:
        is_nan = formula_of(np.isnan, [None], [chain.dtype])
        both = formula_of(np.logical_and, [None, None], [_BOOL, _BOOL])
        steps += [Step(is_nan, (number - 1,)), Step(both, (number, number + 1))]
    tests, read = Chain(chain.operands, tuple(steps)).part(chain.operands + len(steps) - 1)
    return bool(count_nonzero(evaluate(tests, [operands[n] for n in read], result.shape)))
