"""`chunks=` as `dask.array` spells it, with "auto" following stored bytes instead of shape."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from dsparse.model.grid import Cuts, count_cells, uncut
from dsparse.model.machine import Machine
from dsparse.model.sample import Sample, balanced_cuts
from dsparse.model.settings import parse_size
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import Shape

Chunks = int | str | Sequence[Any] | Mapping[int, Any] | None

MAX_BLOCKS = 1 << 22  # more blocks on an axis, or tasks in a step, would take minutes just to list
MAX_AUTOMATIC_BLOCKS = 1 << 14  # automatic cuts stop at this many; blocks then grow instead
_MIN_SPREAD_BYTES = 1 << 20  # the smallest blocks made just to give a cluster's threads a few each
KEEP = "keep"  # in place of an axis's cuts: leave them as they are


@dataclass(frozen=True)
class Chunking:
    """A parsed `chunks=` argument."""

    shape: Shape
    axes: tuple[tuple[int, ...] | str | None, ...]  # for each axis: cuts, KEEP, or None for "auto"
    block_bytes: int | None = None  # the target for automatic cuts, from a size such as "8 MiB"

    @property
    def is_automatic(self) -> bool:
        return all(axis is None for axis in self.axes) and self.block_bytes is None

    def cuts(
        self,
        nbytes: float,
        order: Order,
        sample: Callable[[], Sample],
        machine: Machine,
        present: Cuts | None = None,
    ) -> Cuts:
        """All the cuts of a tensor of `nbytes`. Automatic cuts prefer the axes stored first."""
        kept = present or uncut(self.shape)
        cuts = [
            spec if isinstance(spec, tuple) else kept[axis] if spec == KEEP else (0, size)
            for axis, (spec, size) in enumerate(zip(self.axes, self.shape, strict=True))
        ]
        free = [axis for axis in order if self.axes[axis] is None]
        pieces = block_count(nbytes, machine, self.block_bytes)
        pieces /= count_cells(tuple(cuts))
        if not free or pieces <= 1:
            return tuple(cuts)
        return tuple(balanced_cuts(sample(), cuts, free, math.ceil(pieces)))


def block_count(nbytes: float, machine: Machine, block_bytes: int | None = None) -> float:
    """How many blocks a tensor of `nbytes` should have."""
    count = nbytes / (block_bytes or machine.block_bytes)
    if machine.on_cluster and block_bytes is None:
        count = max(count, min(2 * machine.threads, nbytes // _MIN_SPREAD_BYTES))
    if count > machine.threads:  # so that the last round of tasks leaves no thread idle
        count = math.ceil(count / machine.threads) * machine.threads
    return min(max(math.ceil(count), 1), MAX_AUTOMATIC_BLOCKS)


def parse_chunks(chunks: Chunks, shape: Shape, unnamed: Any = -1) -> Chunking:
    """`unnamed` is what None means for an axis, and so for the axes that a dict leaves out."""
    if isinstance(chunks, str) and chunks == "auto":
        return Chunking(shape, (None,) * len(shape))
    if isinstance(chunks, Mapping):
        for axis in chunks:
            if not isinstance(axis, Integral) or not -len(shape) <= int(axis) < len(shape):
                raise ValueError(
                    f"chunks={chunks!r} names axis {axis!r}, which shape {shape} lacks"
                )
        named = {int(axis) % len(shape): spec for axis, spec in chunks.items()}
        per_axis = [named.get(axis) for axis in range(len(shape))]
    elif isinstance(chunks, tuple | list):
        per_axis = list(chunks)
        if len(shape) == 1 and len(chunks) > 1 and all(isinstance(n, Integral) for n in chunks):
            per_axis = [chunks]
        if len(per_axis) != len(shape):
            raise ValueError(f"chunks={chunks!r} needs an entry for each axis of shape {shape}")
    else:
        per_axis = [chunks] * len(shape)

    axes: list[tuple[int, ...] | str | None] = []
    block_bytes = None
    for spec, size in zip(per_axis, shape, strict=True):
        if spec is None and unnamed == KEEP:
            axes.append(KEEP)
        elif isinstance(spec, str):
            block_bytes = block_bytes if spec == "auto" else parse_size(spec, "chunks")
            axes.append(None)
        else:
            axes.append(_axis_cuts(-1 if spec is None else spec, size, chunks))
    return Chunking(shape, tuple(axes), block_bytes)


def _axis_cuts(spec: Any, size: int, chunks: Chunks) -> tuple[int, ...]:
    lengths = spec if isinstance(spec, tuple | list) else [spec]
    if not all(isinstance(n, Integral) and not isinstance(n, bool) for n in lengths):
        raise TypeError(f"chunks={chunks!r} must be made of integers, 'auto' or sizes like '8 MiB'")
    if lengths is spec:
        if sum(spec) != size or min(spec, default=0) < 0:
            raise ValueError(f"chunks {tuple(spec)} do not add up to an axis of size {size}")
        return (0, *sorted(set(itertools.accumulate(map(int, spec))) - {0} or {0}))
    if spec == -1 or (size == 0 and spec >= 0):
        return (0, size)
    if spec < 1:
        raise ValueError(f"chunks={chunks!r} must be positive, or -1 for a whole axis")
    if (blocks := size // spec) > MAX_BLOCKS:
        raise ValueError(
            f"chunks={chunks!r} cuts an axis of size {size} into {blocks:,} blocks; the limit "
            f"is {MAX_BLOCKS:,}. Use larger chunks, or 'auto'."
        )
    return (*range(0, size, int(spec)), size)
