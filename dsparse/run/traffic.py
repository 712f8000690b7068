"""The bytes that a plan's tasks are likely to draw from other workers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dsparse.model.machine import Machine
from dsparse.model.part import Key, Part, Source

_FEW_USES = 2  # with more, Dask spreads a block's consumers over the workers


def _keyed_inputs(source: Source) -> Iterator[Part]:
    for part in source.inputs:
        yield from _keyed_inputs(part.source) if part.inline else (part,)


def _inputs_of(group: Sequence[Part]) -> dict[Key, Part]:
    own = {part.source.key for part in group}
    inputs = (child for part in group for child in _keyed_inputs(part.source))
    return {child.source.key: child for child in inputs if child.source.key not in own}


def traffic(groups: Sequence[Sequence[Part]], machine: Machine) -> dict[Key, float]:
    """For each task, by the key of its first part. `groups` are from `task_groups`.

    A task goes to its inbox, or else to the largest input that few others take, and draws the rest
    there. A worker draws each block once. Data in the client comes by way of the scheduler.
    """
    moved: dict[Key, float] = defaultdict(float)
    if not machine.on_cluster:
        return moved
    inputs = [_inputs_of(group) for group in groups]
    uses = Counter(key for parts in inputs for key in parts)
    drawers: dict[Key, tuple[Part, list[Key]]] = {}
    for group, parts in zip(groups, inputs, strict=True):
        first, sources = group[0].source.key, [part.source for part in group]
        moved[first] += sources[0].sent_bytes
        hosts = [key for key in parts if uses[key] <= _FEW_USES or sources[0].only_crops]
        is_placed = any(source.pin or source.runs_anywhere for source in sources)
        host = None if is_placed else max(hosts, key=lambda key: parts[key].nbytes, default=None)
        for key, part in parts.items():
            moved[first] += part.nbytes * (key not in drawers and part.source.value is not None)
            drawers.setdefault(key, (part, []))[1].extend([first] * (key != host))
    for part, tasks in drawers.values():
        if tasks:
            copies = (machine.workers - 1) * (1 - machine.remote_share ** len(tasks))
            moved[tasks[0]] += part.nbytes * copies
    return moved
