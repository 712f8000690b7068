"""What the cost model plans for 10^10 entries on 100 workers. Nothing is run."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

import dsparse as ds
from bench.harness import print_table
from dsparse.io.common.entries import Outline, Span
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.model.machine import Machine
from dsparse.model.node import Node, bottom_up
from dsparse.plan.costs import CLUSTER_TASK, EXCHANGE_ENTRY, PASS_BYTE, WIRE_BYTE
from dsparse.rewrites.simplify import simplify
from dsparse.run.graph import keyed_parts
from dsparse_blocks.core.memory import format_bytes

_CLUSTER = Machine(workers=100, threads=400, task_memory=1_600_000_000, on_cluster=True)
_ENTRIES, _SIDE = 10**10, 25 * 10**8
_PERMUTED_SIDE = 10**8  # the permutation itself is a NumPy array


def _graph(side: int = _SIDE) -> ds.Tensor:
    return ds.random((side, side), _ENTRIES / side**2, seed=0)


def _from_coo() -> ds.Tensor:
    rng = da.random.default_rng(0)
    rows, columns = (rng.integers(0, _SIDE, _ENTRIES, chunks=2_500_000) for _ in range(2))
    return ds.from_coo((rows, columns), 1.0, (_SIDE, _SIDE))


class _RandomEdges(Outline):
    """What a look at a file of edges in random order would show."""

    entries, can_seek = _ENTRIES, True

    def spans(self, count: int) -> list[Span]:
        return [Span(number, number + 1) for number in range(count)]


def _edge_list(folder: Path) -> ds.Tensor:
    (folder / "edges.csv").write_text("0,1\n1,2\n")
    node = ds.read(folder / "edges.csv", shape=(_SIDE, _SIDE))._node
    assert isinstance(node, Shuffled)
    node.outline = _RandomEdges()
    return ds.Tensor(node)


def _jobs(folder: Path) -> dict[str, Callable[[], ds.Tensor]]:
    permutation = np.random.default_rng(0).permutation(_PERMUTED_SIDE)
    filters = np.ones((3, 3, 1, 4), "f4")
    return {
        "A @ A": lambda: (a := _graph()) @ a,
        "A + A.T": lambda: (a := _graph()) + a.T,
        "A[permutation]": lambda: _graph(_PERMUTED_SIDE)[permutation],
        "rows to columns": lambda: _graph().rechunk((-1, "auto")),
        "from_coo": _from_coo,
        "edge list": lambda: _edge_list(folder),
        "A @ W": lambda: (
            ds.random((10**9, 10**6), 1e-5, seed=0) @ ds.random((10**6, 10**6), 2e-6, seed=1)
        ),
        "X.T @ X": lambda: (x := ds.random((10**8, 2000), 0.05, seed=0)).T @ x,
        "conv2d": lambda: ds.conv2d(
            ds.random((1, 10**7, 10**7, 1), 1e-4, seed=0, dtype="f4"),
            filters,
            padding=1,
            layout="NHWC",
        ),
    }


def _work_seconds(node: Node, step_overheads: float) -> float:
    """The kernels' share of a step's time, with every thread busy."""
    grid = node.planned
    if grid.choice:
        return max(grid.choice.seconds - step_overheads, 0)
    is_exchanged = any(part.source.pin for part in keyed_parts(list(grid.parts.values())[:1]))
    entries = min([x.planned.entries for x in node.inputs] or [grid.entries])
    return (grid.nbytes * PASS_BYTE + entries * EXCHANGE_ENTRY * is_exchanged) / _CLUSTER.threads


def _row(label: str, make: Callable[[], ds.Tensor]) -> list[Any]:
    start, job = time.perf_counter(), make()
    root = simplify(job._node)
    root.plan_for(_CLUSTER)
    plan, planning = job.explain(), time.perf_counter() - start

    def overheads(tasks: int, moved: int) -> tuple[float, float]:
        return tasks * CLUSTER_TASK, moved * WIRE_BYTE / (_CLUSTER.workers / 2)

    last = sum(overheads(plan.steps[-1].tasks, plan.steps[-1].moved_bytes))
    work = sum(_work_seconds(node, last) for node in bottom_up([root]))
    scheduling, sending = overheads(plan.tasks, plan.moved_bytes)
    total = work + scheduling + sending
    return [
        label,
        plan.steps[-1].split or "",
        f"{planning:.1f} s",
        f"{plan.tasks:,}",
        format_bytes(plan.peak_bytes),
        format_bytes(plan.moved_bytes),
        f"{total:.0f} s",
        f"{work / total:.0%}",
        f"{scheduling / total:.0%}",
    ]


def _rows() -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        for label, make in _jobs(Path(folder)).items():
            yield _row(label, make)


def run(rounds: int) -> None:
    columns = "job, split, planning, tasks, peak a task, moved, time, efficiency, scheduler"
    print_table(f"Modelled, not measured, for {_CLUSTER}", columns.split(", "), _rows())
