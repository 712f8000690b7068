"""An exchange as parts: producers, the tasks between, and an inbox for each consumer."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dsparse.model.machine import Machine, current_worker
from dsparse.model.part import SLOTS, Part, Pin, Source, digest, new_task, opaque_part
from dsparse.run.exchange import tasks

_FAN = 8  # without P2P: the ways that a stage splits, and the pieces that it joins
_FEW_PAIRS = 2  # for each producer and consumer; up to this many go directly, with no barrier
_MIN_READ_BYTES = 8 << 10  # of a consumer from each spilled run, so that reading takes linear time


class Producer(NamedTuple):
    source: Source  # gives an iterable of `Batch`
    sent_bytes: float
    peak_bytes: float
    reach: Any = None  # the consumers that it may send to, if not all


def spool_bytes(consumers: int, machine: Machine) -> int:
    """What a process holds of an exchange before it spills. Spilling takes as much again."""
    return max(machine.piece_bytes // 3, consumers * _MIN_READ_BYTES // machine.workers, 1)


def exchange(
    name: str, producers: Mapping[int, Producer], consumers: Sequence[int], machine: Machine
) -> dict[int, Part]:
    """The `Inbox` of each consumer, which must be the first part among its task's arguments.

    Producers and consumers are known by numbers of the caller's choice. Consumers' ascend.
    """
    reaches = {n: consumers if x.reach is None else x.reach for n, x in producers.items()}
    are_few = sum(map(len, reaches.values())) <= _FEW_PAIRS * (len(producers) + len(consumers))
    are_small = all(x.sent_bytes <= machine.piece_bytes / 2 for x in producers.values())
    if are_few and (are_small or len(consumers) == 1):
        mails = _direct(_sends(name, producers, None), reaches, consumers, machine)
    elif machine.on_cluster and not _has_p2p(machine):
        sends = _sends(name, producers, None)
        mails = _staged(list(sends.values()), consumers, machine)
    else:
        return _spooled(name, producers, consumers, machine)
    return {n: _inbox(new_task("inbox", tasks.open_inbox, mail, n)) for n, mail in mails.items()}


def _has_p2p(machine: Machine) -> bool:
    # A graph that was planned for threads may yet be given to a cluster, unless a task made it.
    may_move = "distributed" in sys.modules and current_worker() is None
    is_wanted = not machine.is_pool if machine.on_cluster else may_move
    return is_wanted and tasks.load_p2p() is not None


def _inbox(source: Source) -> Part:
    return opaque_part(source).inlined()


def _sends(name: str, producers: Mapping[int, Producer], route: Part | None) -> dict[int, Part]:
    parts = {}
    for number, producer in producers.items():
        source = new_task(name, tasks.send, route, number, opaque_part(producer.source).inlined())
        held = producer.sent_bytes if route is None else 0
        parts[number] = Part(source, (), (), 0, held, scratch=producer.peak_bytes)
    return parts


def _spooled(
    name: str, producers: Mapping[int, Producer], consumers: Sequence[int], machine: Machine
) -> dict[int, Part]:
    is_p2p = _has_p2p(machine)
    keys = [(number, producer.source.key) for number, producer in producers.items()]
    limit = spool_bytes(len(consumers), machine)
    identity = digest(repr((name, keys, consumers[-1], limit, is_p2p)))
    route = new_task("open-exchange", tasks.open_route, identity, limit, is_p2p)
    route.key = tasks.route_key(identity)
    sends = _sends(name, producers, opaque_part(route))
    barrier = new_task("barrier", tasks.wait_for_producers, list(sends.values()))
    barrier.sent_bytes = sum(x.sent_bytes for x in producers.values()) * machine.remote_share
    if is_p2p:
        route.task_type = tasks.load_p2p().UnfusedTask
        barrier.key, barrier.task_type = tasks.load_p2p().barrier_of(
            identity, consumers[-1] + 1, limit
        )
    inboxes, sealed = {}, opaque_part(barrier)
    for number in consumers:
        source = new_task(f"inbox-{identity}", tasks.open_inbox, sealed, number)
        source.pin = Pin(number % SLOTS, replace(source))
        inboxes[number] = _inbox(source)
    return inboxes


def _picked(mail: Part, consumers: Sequence[int], share: float) -> Part:
    source = new_task("pick", tasks.pick, mail, consumers[0], consumers[-1] + 1)
    source.only_crops = True
    return opaque_part(source, mail.nbytes * share)


def _gathered(mails: list[Part]) -> Part:
    return opaque_part(new_task("gather", tasks.gather, mails), sum(mail.nbytes for mail in mails))


def _direct(
    sends: Mapping[int, Part],
    reaches: Mapping[int, Any],
    consumers: Sequence[int],
    machine: Machine,
) -> dict[int, Part]:
    mails: dict[int, list[Part]] = defaultdict(list)
    for number, reach in reaches.items():
        for consumer in map(int, reach):
            mail = sends[number]
            if len(reach) > 1 and machine.on_cluster:
                mail = _picked(mail, [consumer], 1 / len(reach))
            mails[consumer].append(mail)
    for number, reach in reaches.items():
        if len(reach) == 1 == len(mails[reach[0]]):  # nothing crosses, so one task does it all
            mails[reach[0]] = [sends[number].inlined()]
    return {consumer: _gathered(mails[consumer]).inlined() for consumer in consumers}


def _staged(mails: list[Part], consumers: Sequence[int], machine: Machine) -> dict[int, Part]:
    """Through public tasks alone. Each stage splits the consumers further, and moves all once."""
    if len(consumers) == 1:
        return {consumers[0]: _gathered(mails).inlined()}
    count = min(_FAN, len(consumers))
    delivered: dict[int, Part] = {}
    edges = [len(consumers) * n // count for n in range(count + 1)]
    for first, stop in itertools.pairwise(edges):
        picks = [_picked(mail, consumers[first:stop], 1 / count) for mail in mails]
        if stop - first > 1:
            picks = [_gathered(picks[n : n + count]) for n in range(0, len(picks), count)]
        delivered |= _staged(picks, consumers[first:stop], machine)
    return delivered
