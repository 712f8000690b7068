"""Which inputs a model's outputs depend on, found by running it on a few sites.

Layers report their windows instead of computing. What lies between them is followed in two ways:
torch's calls show which layers feed which, and a second run with other sites and values shows
whether anything there mixes the rows of different sites.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dsparse.plan.tiles import spans_of
from dsparse.pytorch.core import SparseConvTensor
from dsparse.pytorch.observer import global_step, observer
from dsparse.pytorch.sites import Link, Sites
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.ids import ravel
from dsparse_blocks.windows.window import Window

_PROBES, _PATTERNS = 96, 257  # sites in a trial, and distinct rows of stand-in features
_NEIGHBOURS = 12  # of a site, at most, in the estimates of memory and time
_ESCAPES = frozenset("item tolist numpy __array__ __bool__ __float__ __int__ __dlpack__".split())


class Step(NamedTuple):
    """A layer, as far as positions go."""

    window: Window
    is_transposed: bool
    sizes: Shape  # of its input
    parents: frozenset[int]  # the steps that it reads, where 0 is the model's input

    def reads(self, axis: int, spans: Array) -> Array:
        """The (n, 2) half-open spans of input that the given spans of output depend on."""
        stride, first = self.window.stride[axis], self.window.offset(axis, 0)
        last = first + self.window.extents[axis] - 1
        low, high = spans[:, 0], spans[:, 1] - 1
        if self.is_transposed:
            low, high = -((last - low) // stride), (high - first) // stride
        else:
            low, high = low * stride + first, high * stride + last
        return np.stack([low, high + 1], axis=1).clip(0, self.sizes[axis])


@dataclass(frozen=True)
class Reach:
    steps: tuple[Step, ...]  # step n is steps[n - 1]
    last: frozenset[int]  # the steps that make the output
    shape: Shape  # of the output, channels last
    dtype: Any
    # For each site of the input, if sites are scattered:
    sites: float  # of the output
    working_bytes: float
    multiplications: float
    alignment: Shape  # the outputs for each site of the coarsest layer, by axis

    def halo_spans(self, axis: int, cuts: Sequence[int]) -> Array:
        """The spans of the input that the outputs between `cuts` depend on."""
        needed = dict.fromkeys(self.last, spans_of(cuts))
        for number in range(len(self.steps), 0, -1):
            if number in needed:
                step = self.steps[number - 1]
                spans = step.reads(axis, needed.pop(number))
                for parent in step.parents:
                    both = np.hstack([spans, needed.get(parent, spans)])
                    needed[parent] = np.stack([both[:, ::2].min(1), both[:, 1::2].max(1)], axis=1)
        return np.maximum.accumulate(needed[0], axis=1)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _address(tensor: Any) -> int | None:
    try:
        return tensor.untyped_storage().data_ptr()  # type: ignore[no-any-return]
    except RuntimeError:  # it has no storage, as in a sparse layout or under vmap
        return None


class _Origins(TorchFunctionMode):  # type: ignore[misc]
    """The steps from which each tensor's values come. Views share them, as they share a storage.

    Values made out of sight, as by TorchScript or an extension, may come from any step so far.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        # Each keeps its tensor alive, so that no other takes its address.
        self._known: dict[int | None, tuple[Any, frozenset[int]]] = {
            _address(x): (x, frozenset()) for x in (*model.parameters(), *model.buffers())
        }
        self._all: frozenset[int] = frozenset()
        self.escaped: frozenset[int] = frozenset()  # into Python or NumPy, so they may be anywhere

    def of(self, value: Any) -> frozenset[int]:
        steps: frozenset[int] = frozenset()
        for tensor in _tensors(value):
            if (address := _address(tensor)) is not None and address in self._known:
                steps |= self._known[address][1]
            elif tensor.is_floating_point():  # and so not a layer's indices
                steps |= self._all
        return steps

    def mark(self, value: Any, steps: frozenset[int]) -> None:
        self._all |= steps
        for tensor in _tensors(value):
            _, earlier = self._known.get(address := _address(tensor), (None, steps))
            self._known[address] = tensor, steps | earlier

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        steps = self.of((args, kwargs))
        self.mark(args[0] if name == "__setitem__" else result, steps)
        self.escaped |= steps if name in _ESCAPES else frozenset()
        return result


def _hashed(ids: Array) -> Array:
    return (ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)).astype(INT64)


def _is_varied(ids: Array) -> Array:
    return np.asarray(_hashed(ids) % 2 == 1)


@dataclass
class _Trial:
    """One run of a model, as its observer. In a second run, half of all sites get other values."""

    names: dict[Any, str]
    is_second: bool
    origins: _Origins
    steps: list[Step] = field(default_factory=list)
    made: list[tuple[Sites, bool]] = field(default_factory=list)  # by step; and if they are new
    seen: list[tuple[str, Sites, Any]] = field(default_factory=list)  # each step's inputs
    sizes: list[tuple[float, float, float]] = field(default_factory=list)  # pairs, C and K

    def features(self, sites: Sites, are_new: bool, channels: int, dtype: Any) -> Any:
        number = len(self.made)
        self.made.append((sites, are_new))
        rows = np.random.default_rng(number).normal(size=(_PATTERNS, channels))
        rows = rows[_hashed(sites.ids) % _PATTERNS]
        if self.is_second:
            rows[_is_varied(sites.ids)] = 1 + 3 * rows[_is_varied(sites.ids)]
        features = torch.tensor(sites.in_row_order(rows), dtype=dtype)
        self.origins.mark(features, frozenset([number]))
        return features

    def parents(self, x: SparseConvTensor, where: str) -> frozenset[int]:
        sites, origins = x._checked_sites(), self.origins.of(x.features) | self.origins.escaped
        alike = [n for n, (made, _) in enumerate(self.made) if made.is_same_set(sites)]
        if not alike:
            raise ValueError(
                f"map_tiles cannot find this model's halo: {where}, it has sites or a "
                "spatial_shape of its own making, which no layer gave it."
            )
        self.seen.append((where, sites, x.features.clone()))
        return frozenset(n for n in alike if n in origins or self.made[n][1])

    def step(self, what: Any, inputs: Sequence[Any], link: Link, channels: int) -> Any:
        where = f"before {self.names.get(what, what)}"
        parents = frozenset().union(*(self.parents(x, where) for x in inputs))
        self.steps.append(
            Step(link.window, link.kind == "transposed", link.inputs.shape[1:], parents)
        )
        features, count = inputs[0].features, max(len(link.inputs.ids), len(link.outputs.ids))
        reads = min(link.window.taps / math.prod(link.window.stride), _NEIGHBOURS)
        self.sizes.append((count * max(reads, 1), features.shape[1], channels))
        are_new = link.kind != "submanifold" and not link.is_inverse
        return self.features(link.outputs, are_new, channels, features.dtype)

    def run(
        self, model: Any, sites: Sites, channels: int, dtype: Any
    ) -> tuple[SparseConvTensor, frozenset[int]]:
        """The model's output, and the steps that make it."""
        features = self.features(sites, True, channels, dtype)
        x = SparseConvTensor(features, sites.as_torch(), sites.shape[1:], sites.shape[0])
        token = observer.set(self)
        try:
            with torch.no_grad(), self.origins:
                y = model(x)
        finally:
            observer.reset(token)
        if not isinstance(y, SparseConvTensor):
            raise TypeError(
                f"map_tiles needs a model that returns one SparseConvTensor, not a "
                f"{type(y).__name__}. Features for each site go in one by replace_feature."
            )
        return y, self.parents(y, "at its output")


def _probes(shape: Shape) -> Iterator[Sites]:
    """Scattered sites of the first item, and then the same with a neighbour for each.

    Some lie on coarser grids, so that strides never skip them all. Neighbours lie along every axis
    and at several distances, so that some share any cell, window or column that a model groups by.
    """
    rng, numbers = np.random.default_rng(0), np.arange(_PROBES)
    coords, shifts = rng.integers(0, shape[1:], (_PROBES, len(shape) - 1)), numbers[:, None] % 8
    scattered = np.c_[np.zeros(_PROBES, INT64), coords >> shifts << shifts]
    neighbours, (turns, axes) = scattered.copy(), np.divmod(rng.permutation(numbers), len(shape))
    neighbours[numbers, axes] ^= np.where(axes > 0, 1 << turns % 8, 1)
    for sites in (scattered, np.r_[scattered, neighbours[(neighbours < shape).all(axis=1)]]):
        yield Sites.of_ids(np.unique(ravel(list(sites.T), shape, len(sites))), shape)


def _require_local(first: _Trial, second: _Trial) -> None:
    if [step.window for step in first.steps] != [step.window for step in second.steps]:
        raise global_step("which layers it runs depends on the data")
    for (where, sites, rows), (_, others, other_rows) in zip(first.seen, second.seen, strict=False):
        ids, ours, theirs = np.intersect1d(sites.ids, others.ids, return_indices=True)
        kept = ~_is_varied(ids)
        before = sites.ascending(rows.numpy())[ours[kept]]
        after = others.ascending(other_rows.numpy())[theirs[kept]]
        rounding = 1e-5 * np.abs(before[np.isfinite(before)]).max(initial=0)
        if before.shape != after.shape or not np.allclose(before, after, 0, rounding, True):
            raise global_step(
                f"{where}, a site's features depend on other sites or on chance, as with a mean, "
                "a normalisation or attention over all of them or over groups of them"
            )


def reach_of(model: Any, shape: Shape, dtype: Any) -> Reach:
    """For inputs of a channels-last `shape`. Raises if the model cannot be run in tiles."""
    names = {layer: f"{type(layer).__name__} {name!r}" for name, layer in model.named_modules()}
    trial, second = _Trial(names, False, _Origins(model)), _Trial(names, True, _Origins(model))
    scattered, paired = _probes((max(shape[0], 1), *shape[1:-1]))
    y, last = trial.run(model, scattered, shape[-1], dtype)
    second.run(model, paired, shape[-1], dtype)
    _require_local(trial, second)

    count = len(scattered.ids)
    pairs, ins, outs = np.array([(count, shape[-1], 0), *trial.sizes]).T
    rows = np.array([len(made.ids) for made, _ in trial.made])
    layer_bytes = rows * np.maximum(ins, outs) * y.features.element_size()
    # A few layers' features are alive at once, and one for each skip. So are all keys' lists.
    are_new = np.array([is_new for _, is_new in trial.made])
    held = 4 * layer_bytes.max() + layer_bytes @ are_new + 48 * pairs.max() + 32 * pairs @ are_new
    coarsest = np.min([made.shape[1:] for made, _ in trial.made], axis=0)
    alignment = tuple(max(round(n / m), 1) for n, m in zip(y.spatial_shape, coarsest, strict=True))
    return Reach(
        tuple(trial.steps),
        last,
        (shape[0], *y.spatial_shape, y.features.shape[1]),
        y.features.dtype,
        len(y.features) / count,
        held / count,
        (pairs * ins) @ outs / count,
        alignment,
    )
