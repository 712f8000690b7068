"""Running cheap steps in the task that makes their input."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dsparse.model.part import Key, Part, Source, digest

# A chain that is made again for a second pass has at most this many steps.
_MAX_REMADE = 32


def input_keys(source: Source) -> Iterator[tuple[Key, bool]]:
    """Each key that a task reads, and whether the step that reads it is a cheap one."""
    pending = [source]
    while pending:
        step = pending.pop()
        for part in step.inputs:
            if part.inline:
                pending.append(part.source)
            else:
                yield part.source.key, step.is_fusible


def fused(parts: Sequence[Part], outputs: Sequence[Part]) -> list[list[Part]]:
    """`parts`, which are all that `outputs` need, in groups that are each run as one task.

    A group's last part is the only one that is read outside it. It has one costly step at most,
    so that such steps still run side by side.
    """
    by_key = {part.source.key: part for part in parts}
    reads = {key: list(input_keys(part.source)) for key, part in by_key.items()}
    if not any(is_cheap for own in reads.values() for _, is_cheap in own):
        return [[part] for part in parts]
    waiting: dict[Key, int] = defaultdict(int)
    for own in reads.values():
        for key, _ in own:
            waiting[key] += 1
    # The group that all of a key's takers so far are in; None once it must have a task of its own.
    homes: dict[Key, Key | None] = {part.source.key: None for part in outputs}
    groups: dict[Key, list[Part]] = {}
    costly: set[Key] = set()
    ready = [key for key in by_key if not waiting[key]]
    while ready:
        key = ready.pop()
        source, home = by_key[key].source, homes[key]
        if home is None or source.function is None or (not source.is_fusible and home in costly):
            home = key
        groups.setdefault(home, []).append(by_key[key])
        if not source.is_fusible and home != key:
            costly.add(home)
        for taken, is_cheap in reads[key]:
            homes[taken] = home if is_cheap and homes.get(taken, home) == home else None
            waiting[taken] -= 1
            if not waiting[taken]:
                ready.append(taken)
    return [group[::-1] for group in groups.values()]


def recomputed(part: Part) -> Part:
    """The same part under other keys, if cheap steps make it from a file or from nothing.

    A first pass that takes this shares nothing with a second, whose blocks would all be held.
    Passes that wait for the same results get the same keys, and so go through the data together.
    """
    is_remade: dict[Key, bool] = {}
    awaited: set[str] = set()

    def survey(own: Part) -> bool:
        source = own.source
        if source.key not in is_remade:
            is_remade[source.key] = source.function is not None and not source.inputs
            if (
                source.inputs
                and (source.is_fusible or own.inline)
                and len(is_remade) <= _MAX_REMADE
            ):
                found = {id(taken): survey(taken) for taken in source.inputs}
                is_remade[source.key] = found[id(max(source.inputs, key=lambda x: x.nbytes))]
            if source.inputs and not is_remade[source.key]:
                awaited.add(source.key[0])
        return is_remade[source.key]

    def again(own: Any) -> Any:
        if type(own) is list:
            return list(map(again, own))
        if type(own) is not Part or not is_remade[(source := own.source).key]:
            return own
        if source.key not in copies:
            # What an earlier pass has remade drops that pass's mark.
            key = source.key[0], f"{source.key[1].partition('-')[0]}-{mark}"
            arguments, inputs = again(list(source.arguments)), again(list(source.inputs))
            copies[source.key] = replace(source, key=key, arguments=tuple(arguments), inputs=inputs)
        return replace(own, source=copies[source.key])

    survey(part)
    mark = digest(repr(sorted(awaited)))
    copies: dict[Key, Source] = {}
    return again(part)  # type: ignore[no-any-return]
