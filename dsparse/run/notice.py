"""The one line that explains a slow first run, wherever the kernels are being compiled."""

import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

import dask

from dsparse.run.progress import screen
from dsparse_blocks.core.compiling import compile_listeners

NOTICE = "dsparse: compiling kernels on their first use; later runs load them from a cache"

_TOPIC = "dsparse-compiling"

_said = threading.Lock()  # taken once and never released
_listening: weakref.WeakSet[Any] = weakref.WeakSet()


def _say(event: Any = None) -> None:
    if dask.config.get("dsparse.compile-notice", True) and _said.acquire(blocking=False):
        screen.draw(NOTICE, keep=True)


def _worker_here() -> Any:
    """The worker whose task this thread runs, or whose event loop, as under `Client.run`."""
    with suppress(KeyError, AttributeError):
        distributed = sys.modules["distributed"]
        with suppress(ValueError):
            return distributed.get_worker()
        for worker in list(distributed.Worker._instances):
            if worker.thread_id == threading.get_ident():
                return worker
    return None


def _on_compile() -> None:
    if (worker := _worker_here()) is None:
        _say()
    else:  # nobody watches a worker's stderr, and a hundred workers should still give one line
        worker.log_event(_TOPIC, NOTICE)


def listen_to(client: Any) -> None:
    """Give the notice here when a worker of this client's cluster compiles."""
    if client not in _listening:
        _listening.add(client)
        client.subscribe_topic(_TOPIC, _say)


compile_listeners.append(_on_compile)
