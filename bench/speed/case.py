"""What a workload is, and how one is measured."""

import math
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from bench.harness import Contender, Timing, race
from bench.memory import added_peak

OURS, OURS_FROM_SCIPY = "dsparse", "dsparse, SciPy in and out"
TIME_OUT = 60  # seconds, for a peer that runs in a separate process

# A contender this many times slower than the best stops after two rounds.
_HOPELESS = 6


class Entrant(NamedTuple):
    run: Callable[[], Any]  # from resident operands to a finished result
    convert: Callable[[Any], Any] = lambda result: result  # a result to what `Case.check` takes
    operands: tuple[Any, ...] = ()  # dsparse's input tensors, whose bytes are reported


@dataclass
class Case:
    check: Callable[[Any], bool]
    entrants: dict[str, Callable[[], Entrant]]  # dsparse, and the peers that count in the ratio
    min_bytes: float  # what any implementation must read and write
    flops: float
    dtype: Any
    beside: dict[str, Callable[[], Entrant]] = field(default_factory=dict)  # not in the ratio
    # Peers that may not finish. Each runs in a separate process and returns its time in seconds.
    apart: dict[str, Callable[[], float]] = field(default_factory=dict)


class Workload(NamedTuple):
    group: str
    name: str
    target: float  # the ratio to reach: the fastest peer's time over dsparse's
    make: Callable[[], Case]
    is_quick: bool = True


class Outcome(NamedTuple):
    timing: Timing | None
    peak_bytes: int | None = None  # above what the process held before
    remark: str = ""  # why there is no time
    is_peer: bool = True


class Result(NamedTuple):
    workload: Workload
    outcomes: dict[str, Outcome]
    floor_seconds: float
    operand_bytes: int  # as dsparse stores them
    result_bytes: int

    @property
    def seconds(self) -> float:
        timing = self.outcomes[OURS].timing
        assert timing is not None
        return timing.median

    @property
    def ratio(self) -> float | None:
        peers = [
            outcome.timing.median
            for outcome in self.outcomes.values()
            if outcome.timing and outcome.is_peer
        ]
        return min(peers) / self.seconds if peers else None


@cache
def bandwidth() -> float:
    """Bytes a second that all cores together read and write, in pages already touched."""
    from concurrent.futures import ThreadPoolExecutor

    cores = psutil.cpu_count() or 1
    sources, targets = np.ones((2, cores, (1 << 25) // cores))
    with ThreadPoolExecutor(cores) as pool:
        copy = Contender(lambda: list(pool.map(np.copyto, targets, sources)), lambda _: None)
        return 2 * int(sources.nbytes) / race({"": copy}, 5, 0)[""].median


@cache
def gemm_rate(dtype: str) -> float:
    square = np.ones((1536, 1536), dtype)
    product = Contender(lambda: square @ square, lambda _: None)
    return 2 * 1536**3 / race({"": product}, 5, 0)[""].median


def _run_apart(make: Callable[[], Case], name: str) -> float:
    return make().apart[name]()


def _apart(workload: Workload, name: str) -> Outcome:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            seconds = pool.apply_async(_run_apart, (workload.make, name)).get(TIME_OUT)
        except multiprocessing.TimeoutError:
            return Outcome(None, remark=f"over {TIME_OUT} s")
        except ImportError:
            return Outcome(None, remark="not installed")
        except (AssertionError, MemoryError, RuntimeError) as error:
            return Outcome(None, remark=str(error) or "out of memory")
    return Outcome(Timing(seconds, math.nan))


def measure(workload: Workload, rounds: int, is_thorough: bool) -> Result:
    """Races `case.entrants`. `is_thorough` adds `beside`, `apart` and the peers' peak memory."""
    case, outcomes, contenders, peaks = workload.make(), dict[str, Outcome](), {}, {}
    operand_bytes = 0
    for name, enter in (case.entrants | (case.beside if is_thorough else {})).items():
        try:
            entrant = enter()
        except ImportError:
            outcomes[name] = Outcome(None, remark="not installed")
            continue
        operand_bytes += sum(tensor.nbytes for tensor in entrant.operands)
        contenders[name] = Contender(entrant.run, partial(_checked, case, name, entrant))
    times = race(contenders, rounds, hopeless=_HOPELESS)
    for name, contender in contenders.items():
        peaks[name] = added_peak(contender.run) if is_thorough or name == OURS else None
    for name, timing in times.items():
        outcomes[name] = Outcome(
            timing, peaks[name], is_peer=name in case.entrants and name != OURS
        )
    outcomes |= {name: _apart(workload, name) for name in case.apart if is_thorough}
    floor = max(case.min_bytes / bandwidth(), case.flops / gemm_rate(np.dtype(case.dtype).str[1:]))
    return Result(workload, outcomes, floor, operand_bytes, contenders[OURS].run().nbytes)


def _checked(case: Case, name: str, entrant: Entrant, result: Any) -> None:
    if not case.check(entrant.convert(result)):
        raise AssertionError(f"{name} gave a wrong result")
