"""The one line that explains a slow first run, wherever the kernels are being compiled."""

import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

import dask

from dsparse.model.machine import current_worker
from dsparse.run.progress import screen
from dsparse_blocks.core.compiling import compile_listeners

NOTICE = "dsparse: compiling kernels on their first use; later runs load them from a cache"
_TOPIC = "dsparse-compiling"  # of the event by which a worker tells clients that it is compiling

_notice_shown = threading.Lock()  # never released, so that there is only one notice
_listening: weakref.WeakSet[Any] = weakref.WeakSet()  # the clients subscribed to `_TOPIC`


def _show_notice(event: Any = None) -> None:
    if dask.config.get("dsparse.compile-notice", True) and _notice_shown.acquire(blocking=False):
        screen.draw(NOTICE, keep=True)


def _worker_of_event_loop() -> Any:
    """The worker whose event loop this thread is running, as under `Client.run`."""
    with suppress(KeyError, AttributeError):
        for worker in list(sys.modules["distributed"].Worker._instances):
            if worker.thread_id == threading.get_ident():
                return worker
    return None


def _on_compile() -> None:
    if (worker := current_worker() or _worker_of_event_loop()) is None:
        _show_notice()
    else:  # nobody watches a worker's stderr, and a hundred workers should still give one line
        worker.log_event(_TOPIC, NOTICE)


def listen_to(client: Any) -> None:
    """Show the notice in this process when a worker of this client's cluster compiles."""
    if client not in _listening:
        _listening.add(client)
        client.subscribe_topic(_TOPIC, _show_notice)


compile_listeners.append(_on_compile)
