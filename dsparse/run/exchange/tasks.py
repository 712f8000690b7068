"""What runs in an exchange's tasks.

Producers send along a route, a barrier waits for them all, and consumers then open their inboxes.
The route is chosen when the graph runs, since a graph may run anywhere.
"""

import importlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from dask.context import thread_state

from dsparse.model.machine import current_worker
from dsparse.run.exchange.spill import temporary_folder
from dsparse.run.exchange.spool import Inbox, Mail, Spool
from dsparse_blocks.exchange.parcels import Batch, merge, pack, select


@cache
def load_p2p() -> Any:
    """The module that stands on Dask's private P2P classes, or None if those have changed."""
    try:
        return importlib.import_module("dsparse.run.exchange.p2p")
    except (ImportError, AttributeError, TypeError):
        return None


def route_key(name: str) -> tuple[str, int]:
    return f"open-exchange-{name}", 0


def open_route(name: str, spool_bytes: int, has_p2p_barrier: bool) -> Any:
    """A spool for this process's threads, a route between workers, or None for neither."""
    if current_worker() is None:
        return Spool(temporary_folder(), spool_bytes)
    # P2P finds its barrier by key, so it cannot serve a graph whose keys Dask has renamed, or one
    # that a task runs on a scheduler of its own.
    is_as_planned = getattr(thread_state, "key", None) == route_key(name)
    return load_p2p().PeerRoute(name) if has_p2p_barrier and is_as_planned else None


def send(route: Any, producer: int, batches: Iterable[Batch]) -> Any:
    """A receipt for the barrier. With no route, it holds the parcels itself."""
    # Unlike a loop, `map` and `filter` let go of each batch once it is packed.
    sent = filter(lambda batch: len(batch.peers), batches)
    parcels = map(pack, sent, itertools.repeat(producer), itertools.count())
    return Mail(parcels) if route is None else route.send(parcels)


def wait_for_producers(receipts: Sequence[Any]) -> Any:
    return receipts[0].seal(receipts)


def open_inbox(sealed: Any, consumer: int) -> Inbox:
    return sealed.inbox(consumer)  # type: ignore[no-any-return]


def pick(mail: Mail, first: int, stop: int) -> Mail:
    """A copy of what is for the consumers first:stop, so that only it goes to another worker."""
    places = (np.arange(*parcel.consumers.searchsorted((first, stop))) for parcel in mail.parcels)
    picked = [select(x, at) for x, at in zip(mail.parcels, places, strict=True) if len(at)]
    return Mail([merge(picked)] if picked else [])


def gather(mails: Sequence[Mail]) -> Mail:
    return Mail(parcel for mail in mails for parcel in mail.parcels)
