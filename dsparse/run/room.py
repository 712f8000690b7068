"""Refusing a result that cannot fit where it would be held, before it is made."""

import shutil
from collections.abc import Sequence
from typing import Any

from dsparse.model.grid import Grid
from dsparse.model.part import Part, new_task, opaque_part
from dsparse.run.execute import Options, evaluate, summary_task
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.memory import available_bytes, fits, require, require_within, total_bytes

_MAX_TOTALS = 1024
_REMEDY = "A cluster with room for it can persist() it, and write() streams it to a store."


def _worker_capacity(dask_worker: Any) -> int:
    memory = dask_worker.memory_manager.memory_limit or total_bytes()
    return int(memory + shutil.disk_usage(dask_worker.local_directory).free)


def require_cluster_room(grid: Grid, client: Any) -> None:
    """Refuse to persist a grid that the workers' memory and disks certainly cannot hold."""
    min_bytes = grid.statistics.min_bytes
    if min_bytes and not fits(grid.nbytes) and (capacities := client.run(_worker_capacity)):
        what = f"Holding a result of shape {grid.shape} in the workers' memory and on their disks"
        require_within(int(min_bytes()), sum(capacities.values()), what, "Add workers.")


def _size(block: Block) -> int:
    return block.nbytes


def _total_within(sizes: list[int], counted: int, room: int, what: str) -> int:
    require_within(counted + sum(sizes), room, what, _REMEDY)
    return sum(sizes)


def require_room(grids: Sequence[Grid], options: Options) -> None:
    """Refuse to bring grids into this process if they cannot fit. Never on an estimate alone."""
    parts = [part for grid in grids for part in grid.parts.values() if part.source.value is None]
    estimate = sum(part.nbytes for part in parts)
    if fits(estimate):
        return
    what = f"A result of shape {' and '.join(str(grid.shape) for grid in grids)}"
    bounds = filter(None, (grid.statistics.min_bytes for grid in grids))
    require(int(sum(bound() for bound in bounds)), what, _REMEDY)
    # Measure the blocks by making and dropping them. It is one graph, so that what they share is
    # made once, and a running total ends it as soon as they are known not to fit.
    counted = sum(part.summary.nbytes for part in parts if part.summary)
    require(counted, what, _REMEDY)
    sizes = [summary_task("count", _size, part.inlined()) for part in parts if not part.summary]
    totals: list[Part] = []
    room, batch = available_bytes(), max(len(sizes) // _MAX_TOTALS, 2)
    for first in range(0, len(sizes), batch):
        terms = sizes[first : first + batch] + totals
        totals = [opaque_part(new_task("total", _total_within, terms, counted, room, what))]
    require(counted + sum(evaluate(totals, options)), what, _REMEDY)
