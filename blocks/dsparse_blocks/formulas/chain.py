"""A chain: element-wise steps that are evaluated together, as one function of their operands."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dsparse_blocks.core.block import long_axes
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.outer import without_repeats
from dsparse_blocks.formulas.formula import Formula

# Values in general position, which show what a chain makes of operands that are not zero.
_PROBES = np.array([0.13, 0.71, 1.37, 2.9, 7.3])


class Step(NamedTuple):
    formula: Formula
    arguments: tuple[int, ...]  # numbers of values: the chain's operands first, and then its steps


@dataclass(frozen=True, repr=False, eq=False)
class Chain:
    """Its result is that of the last step. Every operand and step is used."""

    operands: int
    steps: tuple[Step, ...]
    sign = 0

    @cached_property
    def dtype(self) -> DType:
        return self.steps[-1].formula.dtype

    @cached_property
    def nanoseconds(self) -> float:
        return sum(step.formula.nanoseconds for step in self.steps)

    @cached_property
    def itemsize(self) -> int:
        return max(step.formula.itemsize for step in self.steps)

    @cached_property
    def warns(self) -> bool:
        return any(step.formula.warns for step in self.steps)

    @cached_property
    def gates(self) -> tuple[int, ...]:
        return tuple(n for n in range(self.operands) if self.is_zero({n}))

    @property
    def factors(self) -> tuple[int, ...]:
        """Finite operands do not make a longer chain's own values finite."""
        formula, arguments = self.steps[0]
        return () if self.steps[1:] else tuple(arguments[factor] for factor in formula.factors)

    @cached_property
    def likely_gates(self) -> tuple[int, ...]:
        """The operands whose zero probably makes the result a constant. For estimates only."""
        if not self.steps[1:]:
            return (*self.gates, *self.factors)
        return tuple(n for n in range(self.operands) if self.is_likely_constant({n}))

    @cached_property
    def operand_dtypes(self) -> list[DType]:
        pairs = (zip(step.arguments, step.formula.dtypes, strict=True) for step in self.steps)
        dtypes = {number: dtype for step_pairs in pairs for number, dtype in step_pairs}
        return [dtypes[number] for number in range(self.operands)]

    @cached_property
    def last_uses(self) -> list[list[int]]:
        """For each step, the values that no later one reads."""
        last = {number: n for n, step in enumerate(self.steps) for number in step.arguments}
        uses: list[list[int]] = [[] for _ in self.steps]
        for number, place in last.items():
            uses[place].append(number)
        return uses

    def is_zero(self, zeros: Container[int]) -> bool:
        """Whether the result is zero where these operands are, whatever the others hold."""
        known = [number in zeros for number in range(self.operands)]
        for formula, arguments in self.steps:
            is_gated = any(known[arguments[gate]] for gate in formula.gates)
            known.append(is_gated or (formula.keeps_zero and all(known[n] for n in arguments)))
        return known[-1]

    def is_likely_constant(self, zeros: Iterable[int]) -> bool:
        """Whether the result is a constant where these operands are zero, in a few trials."""
        return len(_outcomes(self, frozenset(zeros))) <= 1

    def is_likely_zero(self, zeros: Iterable[int]) -> bool:
        return _outcomes(self, frozenset(zeros)) == {0}

    def likely_constant(self, fills: Mapping[int, float]) -> Array | None:
        """The result where these operands hold their fills, if a few trials give only one."""
        arrays = [
            np.full(1, fills[number], dtype) if number in fills else _probes(number, dtype)
            for number, dtype in enumerate(self.operand_dtypes)
        ]
        try:
            with np.errstate(all="ignore"):
                values = without_repeats(self(*arrays))
        except (ValueError, OverflowError):
            return None
        return values if values.size == 1 else None

    def axes_varied_by(self, vectors: Mapping[int, Array], zeros: Container[int]) -> set[int]:
        """The axes along which the odd values of these vectors make the result vary, at `zeros`."""
        if not vectors:
            return set()
        arrays = [
            _odd_values(vectors[n]) if n in vectors else _probes(n, dtype)[:1] * (n not in zeros)
            for n, dtype in enumerate(self.operand_dtypes)
        ]
        try:
            with np.errstate(all="ignore"):
                return set(long_axes(without_repeats(self(*arrays)).shape))
        except (ValueError, OverflowError):
            return set()

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        values = dict(enumerate(arrays))
        for number, (step, unused) in enumerate(
            zip(self.steps, self.last_uses, strict=True), self.operands
        ):
            arguments = [values[argument] for argument in step.arguments]
            for argument in unused:
                del values[argument]
            values[number] = step.formula(*arguments, out=out if step is self.steps[-1] else None)
        return values[number]

    def part(self, result: int, given: Iterable[int] = ()) -> tuple["Chain", list[int]]:
        """A chain for the value `result`, and which of the operands and `given` values it reads."""
        known, needed, places = {*range(self.operands), *given}, {result}, []
        for number in range(result, self.operands - 1, -1):
            if number in needed and number not in known:
                places.append(number)
                needed.update(self.steps[number - self.operands].arguments)
        read = sorted(needed & known)
        numbers = {old: new for new, old in enumerate([*read, *places[::-1]])}
        steps = [self.steps[number - self.operands] for number in places[::-1]]
        renumbered = [Step(f, tuple(numbers[n] for n in arguments)) for f, arguments in steps]
        return Chain(len(read), tuple(renumbered)), read

    @cached_property
    def _text(self) -> str:
        return repr(self.steps)

    def __repr__(self) -> str:
        return self._text


@lru_cache(maxsize=1024)
def _outcomes(chain: Chain, zeros: frozenset[int]) -> set[Any]:
    """The chain's values other than NaN, when these operands are zero and the others are probes."""
    arrays = [
        _probes(number, dtype) * dtype.type(number not in zeros)
        for number, dtype in enumerate(chain.operand_dtypes)
    ]
    try:
        with np.errstate(all="ignore"):
            values = chain(*arrays)
    except (ValueError, OverflowError):  # as from an integer to a negative power
        values = _PROBES
    return set(values[values == values].tolist())


def _odd_values(vector: Array) -> Array:
    """A vector's first value of each kind: zero, infinite, NaN, negative and positive."""
    finite = np.where(np.isfinite(vector), vector.real, 0)
    kinds = vector == 0, np.isinf(vector), np.isnan(vector), finite < 0, finite > 0
    places = sorted({int(is_kind.argmax()) for is_kind in kinds})
    return vector.take(places, int(np.argmax(vector.shape)))


def _probes(number: int, dtype: DType) -> Array:
    values = np.roll(_PROBES, number) * (1 + 1 / (number + 3))
    if dtype.kind == "b":
        return np.asarray(values > 1)
    return np.asarray(values if dtype.kind in "fc" else np.ceil(values)).astype(dtype)


@lru_cache(maxsize=1024)
def chain_of(arguments: tuple[tuple[int, ...], ...], *formulas: Formula) -> Chain:
    """The chain whose steps apply these formulas to these values."""
    numbers = {number for step in arguments for number in step}
    return Chain(len(numbers) - len(formulas) + 1, tuple(map(Step, formulas, arguments)))


@lru_cache(maxsize=1024)
def one_step(formula: Formula) -> Chain:
    return chain_of((tuple(range(len(formula.dtypes))),), formula)
