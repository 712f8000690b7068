"""Running cheap steps in the task that makes their input."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dsparse.model.part import Key, Part, Source, digest

Step = tuple[str, ...]

_MAX_RECOMPUTED = 32  # steps in a chain that `recomputed` copies for a second pass
_FINELY_CUT, _MAX_COSTLY = 8, 4  # tasks of a step, and costly steps in one task


def input_keys(source: Source) -> Iterator[tuple[Key, bool]]:
    """Each key that a task reads, and whether the step that reads it is fusible."""
    pending = [source]
    while pending:
        step = pending.pop()
        for part in step.inputs:
            if part.inline:
                pending.append(part.source)
            else:
                yield part.source.key, step.is_fusible


def _step_of(source: Source) -> Step:
    """What tells the tasks of one operation from another's. A name follows the first input."""
    return source.key[0], *(part.source.key[0] for part in source.inputs[1:])


def fused(parts: Sequence[Part], outputs: Sequence[Part]) -> list[list[Part]]:
    """`parts`, which are all that `outputs` need, in groups that are each run as one task.

    Only a group's last part is read outside the group. A group has one costly (not fusible) part,
    so that those still run in parallel. It may have one each of a few steps that are all finely
    cut, whose blocks would otherwise wait for each other and travel between workers.
    """
    by_key = {part.source.key: part for part in parts}
    reads = {key: list(input_keys(part.source)) for key, part in by_key.items()}
    if not any(is_cheap for inputs in reads.values() for _, is_cheap in inputs):
        return [[part] for part in parts]
    # Keys are visited from the outputs down, each once all its consumers have been grouped.
    waiting = Counter(key for inputs in reads.values() for key, _ in inputs)
    # The group that holds all of a key's consumers so far; None if the key needs a separate task.
    joins: dict[Key, Key | None] = {part.source.key: None for part in outputs}
    groups: dict[Key, list[Part]] = {}  # by the key of the last part
    costly: dict[Key, list[Step]] = defaultdict(list)  # those that each group has absorbed
    sizes = Counter(key[0] for key in by_key)

    def has_room(root: Key, source: Source) -> bool:
        steps = [*costly[root], _step_of(source)]
        are_fine = all(sizes[step[0]] >= _FINELY_CUT for step in steps)
        return len(steps) == 1 or (are_fine and len(set(steps)) == len(steps) <= _MAX_COSTLY)

    slots: dict[Key, int] = {}  # of the groups that are pinned
    ready = [key for key in by_key if not waiting[key]]
    while ready:
        key = ready.pop()
        source, root = by_key[key].source, joins[key]
        if root is None or not source.function or not (source.is_fusible or has_room(root, source)):
            root = key
        if source.pin and slots.setdefault(root, source.pin.slot) != source.pin.slot:
            root, slots[key] = key, source.pin.slot
        groups.setdefault(root, []).append(by_key[key])
        if not source.is_fusible and root != key:
            costly[root].append(_step_of(source))
        for child, is_cheap in reads[key]:
            joins[child] = root if is_cheap and joins.get(child, root) == root else None
            waiting[child] -= 1
            if not waiting[child]:
                ready.append(child)
    return [group[::-1] for group in groups.values()]


def recomputed(part: Part, after: str = "") -> Part:
    """The same part under other keys, if cheap steps make it from a file, an inbox or nothing.

    A first pass that reads this copy shares no task with a second pass, for which Dask would hold
    every block. Passes that await the same results get the same keys, and so read the data once.
    `after` names anything else that this pass awaits.
    """
    is_copied: dict[Key, bool] = {}
    awaited: set[str] = set()  # the task groups that the chain reads but does not copy

    def mark_copied(step: Part) -> bool:
        source = step.source
        if source.key not in is_copied:
            is_copied[source.key] = source.function is not None and not source.inputs
            is_cheap = source.is_fusible or step.inline
            if source.is_repeatable:
                is_copied[source.key] = True
                is_copied.update({child.source.key: False for child in source.inputs})
            elif source.inputs and is_cheap and len(is_copied) <= _MAX_RECOMPUTED:
                marks = {id(child): mark_copied(child) for child in source.inputs}
                is_copied[source.key] = marks[id(max(source.inputs, key=lambda p: p.nbytes))]
            if source.inputs and not is_copied[source.key]:
                awaited.add(source.key[0])
        return is_copied[source.key]

    def copy(argument: Any) -> Any:
        if type(argument) is list:
            return list(map(copy, argument))
        if type(argument) is not Part or not is_copied[(source := argument.source).key]:
            return argument
        if source.key not in copies:
            # The suffix replaces any that an earlier pass gave the key.
            key = source.key[0], f"{source.key[1].partition('-')[0]}-{suffix}"
            arguments, inputs = copy(list(source.arguments)), copy(list(source.inputs))
            copies[source.key] = replace(source, key=key, arguments=tuple(arguments), inputs=inputs)
        return replace(argument, source=copies[source.key])

    mark_copied(part)
    suffix = digest(repr((sorted(awaited), after)))
    copies: dict[Key, Source] = {}
    return copy(part)  # type: ignore[no-any-return]
