"""Threads that make the pieces of one result, whose lengths are known only once they are made.

A piece whose place is known when it starts is written there. Any other goes to a buffer that is
reused, and is copied while it is still in the cache. So no second copy of the result ever exists.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.threads import even_spans, idle_threads, map_spans

Workspace = TypeVar("Workspace")


class Workspaces(Generic[Workspace]):
    """Scratch arrays for pieces that run at once. One is made only if none is free.

    A piece that fails does not give its workspace back, since that may be left unclean.
    """

    def __init__(self, make: Callable[[], Workspace]) -> None:
        self._make = make
        self._free: list[Workspace] = []

    def take(self) -> Workspace:
        try:
            return self._free.pop()
        except IndexError:
            return self._make()

    def give_back(self, workspace: Workspace) -> None:
        self._free.append(workspace)


def append_pieces(
    make: Callable[[int, Sequence[Array]], int], pieces: int, room: int, outs: Sequence[Array]
) -> list[int]:
    """Lay the pieces end to end in `outs`, and return where each starts and the last one stops.

    make(n, arrays) writes piece n at the start of arrays like `outs`, and returns its length. It
    may write past that length, but within `room`.
    """
    if pieces == 1:
        return [0, make(0, outs)]
    buffers = Workspaces(lambda: [np.empty((room, *x.shape[1:]), x.dtype) for x in outs])
    # A thread may run only so far ahead of a slow one, which bounds the buffers.
    starts, ahead, lock = [0], max(pieces // 8, 2 * idle_threads()), threading.Condition()
    waiting: dict[int, tuple[int, list[Array] | None]] = {}  # made, but not yet placed
    is_abandoned = False

    def abandon() -> None:
        nonlocal is_abandoned
        with lock:
            is_abandoned = True
            lock.notify_all()

    def run(piece: int, _: int) -> None:
        with lock:
            lock.wait_for(lambda: is_abandoned or piece < len(starts) + ahead)
        if is_abandoned:
            return
        try:
            buffer = None if piece < len(starts) else buffers.take()
            length, placed = make(piece, buffer or [out[starts[piece] :] for out in outs]), []
        except BaseException:
            abandon()
            raise
        with lock:
            waiting[piece] = length, buffer
            while len(starts) - 1 in waiting:
                length, buffer = waiting.pop(len(starts) - 1)
                if buffer:
                    placed.append((starts[-1], length, buffer))
                starts.append(starts[-1] + length)
            lock.notify_all()
        for start, length, buffer in placed:
            for out, array in zip(outs, buffer, strict=True):
                out[start : start + length] = array[:length]
            buffers.give_back(buffer)

    try:
        map_spans(run, even_spans(pieces, pieces))
    finally:  # an interrupt may also come between two pieces
        abandon()
    return starts
