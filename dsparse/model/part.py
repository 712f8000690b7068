"""A part: one block of a planned tensor, as where it is or how to make it."""

import gc
import hashlib
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, Box, Order, inverse, whole_box
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.export import count_nonzero
from dsparse_blocks.core.formats import expected_bytes
from dsparse_blocks.core.survey import Summary, nonfinite_value, sample_points, subsample

# A Dask key: the name of a group of tasks, and an id within it. Dask names a barrier by a string.
Key = tuple[str, Any] | str
SLOTS = 1 << 13  # consumers of exchanges whose numbers agree modulo this are on one worker

# Assumed of a block whose size is unknown, such as a chunk of a user's Dask array.
_GUESSED_DENSITY, _MAX_GUESSED_ENTRIES = 0.01, 1 << 20


class Pin(NamedTuple):
    """Ties a task to the worker to which an exchange delivers. A task can have only one slot."""

    slot: int
    inbox: "Source"  # opening it moves the task to that worker


@dataclass(slots=True, eq=False)
class Source:
    """Where a value comes from. Exactly one of `value`, `future`, `function`, `graph` is set."""

    key: Key
    value: Any = None  # held in this process
    future: Any = None  # held on a cluster
    function: Callable[..., Any] | None = None  # made by a task, as function(*arguments)
    arguments: tuple[Any, ...] = ()  # the parts among them are replaced by their values
    graph: Mapping[Any, Any] | None = field(default=None, repr=False)  # another Dask collection's
    inputs: Sequence["Part"] = ()  # the parts among the arguments
    only_crops: bool = False  # the task crops its inputs, so is not charged for holding them whole
    runs_anywhere: bool = False  # the task goes to any idle worker, instead of to its inputs
    is_fusible: bool = False  # the step is cheap, so it may run in the task that makes its input
    is_variable: bool = False  # `value` is only an example: the plan will run on other values too
    is_repeatable: bool = False  # the task only joins what an inbox holds, so it may run twice
    pin: Pin | None = None  # set if the task opens an inbox, itself or through inline inputs
    task_type: Callable[..., Any] | None = None  # used in place of Dask's `Task`, for P2P
    sent_bytes: float = 0  # of a barrier: what its producers send to other processes


@dataclass(slots=True, eq=False)
class Part:
    """A source with what is known or estimated of it. Parts are never changed once shared."""

    source: Source
    shape: Shape
    order: Order  # the storage order of the axes; a hint, unless the block is held or summarised
    entries: float  # counted or estimated
    nbytes: float  # counted or estimated
    bounds: Box | None = None  # a box of the block that certainly holds every non-zero
    scratch: float = 0  # bytes needed to make the block, beyond its inputs and itself
    summary: Summary | None = None  # measurements of the source's block, before `axes` applies
    axes: Order | None = None  # a transpose that each consumer applies, so that it needs no task
    inline: bool = False  # made again inside each consumer's task, and never kept

    @property
    def block(self) -> Block | None:
        """The block, if it is in this process and a plan may rely on its content."""
        return None if self.source.is_variable else self.example

    @property
    def example(self) -> Block | None:
        """A block in this process from which to estimate."""
        return None if self.source.value is None else self.view(self.source.value)

    @property
    def is_held(self) -> bool:
        """Whether the block exists, in this process or on a cluster."""
        return self.source.value is not None or self.source.future is not None

    @property
    def is_mapped(self) -> bool:
        """Whether the block is in a local file, which costs little to open."""
        return self.inline and self.summary is not None

    @property
    def is_zero(self) -> bool:
        """Whether this is a `zero_part`."""
        return self.source.function is Block.empty

    @property
    def has_fill(self) -> bool:
        """Whether the block is known to have a non-zero fill."""
        if self.summary is not None:
            return self.summary.nnz != self.summary.entries or bool(self.summary.nonfinite_fill)
        return getattr(self.source.value, "fill", None) is not None

    @property
    def nonfinite_fill(self) -> float:
        """The block's fill if that is infinite or NaN. The block must be held or summarised."""
        if self.summary is not None:
            return self.summary.nonfinite_fill
        return nonfinite_value(self.source.value.fill)

    @property
    def nnz(self) -> int:
        """The non-zero cells. The block must be held or summarised."""
        return self.summary.nnz if self.summary else count_nonzero(self.source.value)

    def view(self, block: Block) -> Block:
        """This part's block, given its source's."""
        return block if self.axes is None else block.transpose(self.axes)

    def transpose(self, axes: Order) -> "Part":
        total = axes if self.axes is None else permuted(self.axes, axes)
        shape, order = permuted(self.shape, axes), permuted(inverse(axes), self.order)
        bounds = self.bounds and permuted(self.bounds, axes)
        pending = None if total == tuple(range(len(total))) else total
        return replace(self, shape=shape, order=order, bounds=bounds, axes=pending)

    def inlined(self) -> "Part":
        """The same part, made inside its only consumer's task instead of by a separate task."""
        return self if self.inline or self.source.function is None else replace(self, inline=True)

    def occupied(self) -> Box:
        return self.bounds or whole_box(self.shape)

    def points(self, count: int) -> Array | None:
        """Up to `count` coordinates spread evenly over the stored values, if any are known."""
        if self.source.value is not None:
            points = sample_points(self.source.value, count)
        elif self.summary is not None:
            points = subsample(self.summary.points, count)
        else:
            return None
        return points if self.axes is None else points[list(self.axes)]

    def working_bytes(self, is_here: bool = False) -> float:
        """What a task holds while it makes this part. Here, values in this process cost nothing."""
        inputs = () if self.source.only_crops else self.source.inputs
        inputs = [part for part in inputs if part.source.value is None] if is_here else inputs
        return self.nbytes + self.scratch + sum(p.nbytes + p.scratch * p.inline for p in inputs)


def permuted(values: Sequence[Any], axes: Order) -> tuple[Any, ...]:
    return tuple([values[axis] for axis in axes])


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would traverse thousands of new parts many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _fingerprint(argument: Any) -> Any:
    """Something whose repr differs whenever the argument could give another result."""
    kind = type(argument)
    if kind is Part:
        return argument.source.key, argument.axes, argument.inline
    if kind is list:
        return [(part.source.key, part.axes, part.inline) for part in argument]
    if isinstance(argument, np.ndarray):
        return argument.dtype.str, argument.shape, hashlib.sha256(argument.tobytes()).digest()
    if kind is tuple and argument and isinstance(argument[0], np.ndarray):
        return tuple(map(_fingerprint, argument))
    return argument.str if isinstance(argument, np.dtype) else argument


@lru_cache(maxsize=256)
def _group(name: str, parent: str) -> str:
    return f"{name}-{digest(parent)}"


def new_task(
    name: str,
    function: Callable[..., Any],
    *arguments: Any,
    runs_anywhere: bool = False,
    is_fusible: bool = False,
) -> Source:
    """A task. Its arguments are parts, lists of parts, arrays, or values that `repr` tells apart.

    The key hashes all of them. Tasks with the same name whose first inputs are of one group share
    a key prefix, by which Dask groups them for scheduling and in its dashboard.
    """
    inputs: list[Part] = []
    for argument in arguments:
        if type(argument) in (Part, list):
            inputs += argument if type(argument) is list else [argument]
    pins = [part.source.pin for part in inputs if part.inline and part.source.pin]
    if pins and any(pin.slot != pins[0].slot for pin in pins):
        apart = [_kept_apart(argument, pins[0].slot) for argument in arguments]
        return new_task(name, function, *apart, runs_anywhere=runs_anywhere, is_fusible=is_fusible)
    identity = function.__module__, function.__name__, runs_anywhere, *map(_fingerprint, arguments)
    parent = inputs[0].source.key[0] if inputs else repr(_fingerprint(arguments[0]))
    key = (_group(name, parent), digest(repr(identity)))
    source = Source(key, function=function, arguments=arguments, inputs=inputs)
    source.runs_anywhere, source.is_fusible = runs_anywhere, is_fusible
    source.pin = pins[0] if pins else None
    return source


def _kept_apart(argument: Any, slot: int) -> Any:
    """The argument, with a separate task for each part that is pinned to another slot."""
    if type(argument) is list:
        return [_kept_apart(part, slot) for part in argument]
    pin = argument.source.pin if type(argument) is Part else None
    return replace(argument, inline=False) if pin and pin.slot != slot else argument


def estimated_part(
    source: Source,
    shape: Shape,
    order: Order,
    dtype: DType,
    entries: float,
    bounds: Box | None = None,
    scratch: float = 0,
) -> Part:
    entries = min(entries, math.prod(shape))
    nbytes = bytes_for(shape, order, entries, dtype)
    return Part(source, shape, order, entries, nbytes, bounds, scratch)


def opaque_part(source: Source, nbytes: float = 0) -> Part:
    """A value that tasks pass on, which is not a block or of which nothing is known."""
    return Part(source, (), (), 0, nbytes)


def shared_value(name: str, value: Any) -> Part:
    """An argument that many tasks take, held and hashed once instead of once for each."""
    return opaque_part(Source((_group(name, repr(_fingerprint(value))), 0), value=value))


def part_of_unknown_size(source: Source, shape: Shape, dtype: DType) -> Part:
    """A sparse block made outside the library, so that its entries can only be guessed."""
    entries = min(math.prod(shape) * _GUESSED_DENSITY + 1, _MAX_GUESSED_ENTRIES)
    return estimated_part(source, shape, tuple(range(len(shape))), dtype, entries)


def bytes_for(shape: Shape, order: Order, entries: float, dtype: DType) -> int:
    columns = shape[order[-1]] if order else 1
    return expected_bytes(math.prod(shape) // max(columns, 1), columns, entries, dtype)


def fresh_name() -> str:
    """A name for data in memory, which is not worth hashing."""
    return f"block-{uuid.uuid4().hex}"


def in_memory_part(block: Block, key: Key, is_variable: bool = False) -> Part:
    # The entries of a view of a dense block are not known, and not worth counting for a plan.
    entries = block.values.size if block.known_entries is None else block.known_entries
    source = Source(key, value=block, is_variable=is_variable)
    return Part(source, block.shape, block.order, entries, block.nbytes)


def zero_part(shape: Shape, dtype: DType) -> Part:
    """Stands in a task's arguments for a grid cell that has no part."""
    source = new_task("zeros", Block.empty, shape, dtype)
    return Part(source, shape, tuple(range(len(shape))), 0, 0, inline=True)


def foreign_part(key: Key, graph: Mapping[Any, Any]) -> Part:
    """A chunk of another Dask collection, which is not a block."""
    return opaque_part(Source(key, graph=graph))


def summarized_part(source: Source, shape: Shape, summary: Summary) -> Part:
    counts = (summary.order, summary.entries, summary.nbytes, summary.bounds)
    return Part(source, shape, *counts, summary=summary)
