"""Results as a table, as JSON and as a chart."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.harness import Timing
from bench.speed.case import OURS, OURS_FROM_SCIPY, Outcome, Result
from dsparse_blocks.core.memory import format_bytes

COLUMNS = ("workload", OURS, "peers", "ratio", "target", "above floor", "our peak")
BESIDE_COLUMNS = ("matrix", "SciPy in and out", "over resident", "peers, unsorted", "ratio")


def _shown(name: str, outcome: Outcome) -> str:
    return f"{name} {outcome.timing or outcome.remark}"


def _peak(result: Result, added: int) -> str:
    """What a run added to resident memory, and the peak against the operands and the result."""
    operand_bytes, result_bytes = result.operand_bytes, result.result_bytes
    ratio = (operand_bytes + max(added, result_bytes)) / (operand_bytes + result_bytes)
    return f"+{format_bytes(added)}, {ratio:.2f}x"


def row(result: Result) -> list[str]:
    workload, ours = result.workload, result.outcomes[OURS]
    others = [(name, outcome) for name, outcome in result.outcomes.items() if name != OURS]
    ratio = "" if result.ratio is None else f"{result.ratio:.{1 + (result.ratio < 2)}f}x"
    return [
        f"{workload.group}: {workload.name}",
        str(ours.timing),
        "; ".join(_shown(*other) for other in others if other[1].is_peer),
        ratio if (result.ratio or 0) >= workload.target else f"**{ratio}**",
        f"{workload.target:g}x",
        f"{result.seconds / result.floor_seconds:,.0f}x",
        "" if ours.peak_bytes is None else _peak(result, ours.peak_bytes),
    ]


def beside(result: Result) -> dict[str, Timing]:
    """The times that are outside the ratio."""
    others = ((name, x.timing) for name, x in result.outcomes.items() if not x.is_peer)
    return {name: timing for name, timing in others if timing and name != OURS}


def beside_row(result: Result) -> list[str]:
    peers = beside(result)
    ours = peers.pop(OURS_FROM_SCIPY)
    return [
        result.workload.name,
        str(ours),
        f"{ours.median / result.seconds:.2f}x",
        "; ".join(f"{name.removesuffix(', unsorted')} {time}" for name, time in peers.items()),
        f"{min(timing.median for timing in peers.values()) / ours.median:.2f}x",
    ]


def write_json(results: Sequence[Result], machine: dict[str, Any], path: Path) -> None:
    def described(outcome: Outcome) -> dict[str, Any]:
        seconds, spread = outcome.timing or (None, math.nan)
        rest = {
            "added_peak_bytes": outcome.peak_bytes,
            "in_ratio": outcome.is_peer,
            "remark": outcome.remark,
        }
        return {"seconds": seconds, "spread": None if math.isnan(spread) else spread} | rest

    workloads = [
        {
            "group": result.workload.group,
            "name": result.workload.name,
            "target": result.workload.target,
            "ratio": result.ratio,
            "floor_seconds": result.floor_seconds,
            "operand_bytes": result.operand_bytes,
            "result_bytes": result.result_bytes,
            "contenders": {name: described(outcome) for name, outcome in result.outcomes.items()},
        }
        for result in results
    ]
    path.write_text(json.dumps({"machine": machine, "workloads": workloads}, indent=1) + "\n")


def write_chart(results: Sequence[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [
        (result.workload, result.ratio) for result in results[::-1] if result.ratio is not None
    ]
    names = [f"{workload.group}: {workload.name}" for workload, _ in shown]
    figure = Figure((9, 1.2 + 0.28 * len(shown)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if ratio >= workload.target else "#d9822b" for workload, ratio in shown]
    axes.barh(names, [ratio - 1 for _, ratio in shown], 0.6, left=1, color=colours)
    axes.scatter(
        [workload.target for workload, _ in shown], names, 120, "black", "|", label="target"
    )
    for name, (_, ratio) in zip(names, shown, strict=True):
        axes.annotate(
            f"{ratio:.2g}x", (1.01, name), xycoords=("axes fraction", "data"), va="center"
        )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="fastest peer's time / dsparse's; orange is below target", ymargin=0.02)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
