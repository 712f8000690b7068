"""An exchange between workers, on Dask's P2P shuffle. No other module uses its private classes.

Dask assigns consumers to workers, carries the parcels, and starts again if a worker is lost. Each
worker keeps what it receives in a spool in its own local folder. Importing this module fails if
Dask's classes are not as it expects, and exchanges then go through ordinary tasks.
"""

import inspect
import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.context import thread_state
from dask.task_spec import Task
from distributed import Reschedule
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleId,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    p2p_barrier,
)
from distributed.shuffle._exceptions import ShuffleClosedError
from distributed.shuffle._limiter import ResourceLimiter
from distributed.shuffle._worker_plugin import ShuffleWorkerPlugin

from dsparse.model.part import SLOTS
from dsparse.run.exchange.spool import Inbox, Spool
from dsparse_blocks.exchange.parcels import Parcel, select

_PREFIX = "dsparse-"  # of the ids of these shuffles


class _Run(ShuffleRun[Any, Any]):  # type: ignore[misc]
    """One attempt at an exchange, on one worker. Dask's partitions are the consumers' slots."""

    def __init__(
        self, spec: "_Spec", run_id: int, span_id: Any, worker_for: dict[int, str], plugin: Any
    ) -> None:
        worker = plugin.worker
        super().__init__(
            id=spec.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=os.fspath(worker.local_directory),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            # Dask's own limit on unsent data, 1 GiB by default, may exceed the worker's memory.
            memory_limiter_comms=ResourceLimiter(spec.spool_bytes // 2 + 1),
            disk=False,
            loop=worker.loop,
        )
        self.worker_for = worker_for
        addresses = [worker_for[slot] for slot in range(spec.slots)]
        self.addresses, self.owners = np.unique(addresses, return_inverse=True)
        self.spool = Spool(worker.local_directory, spec.spool_bytes)

    def _shard_partition(self, data: Parcel, partition_id: Any) -> dict[str, Any]:
        shards, owners = {}, self.owners[data.consumers % SLOTS]
        for owner in np.unique(owners).tolist():
            address = str(self.addresses[owner])
            shard = select(data, np.flatnonzero(owners == owner))
            if address != self.local_address:
                shards[address] = partition_id, tuple(shard)
            elif self._is_new(partition_id):
                self.spool.add(shard)
        return shards

    def _is_new(self, tag: int) -> bool:
        """A message may be sent twice, and a producer may run twice."""
        is_new = tag not in self.received
        self.received.add(tag)
        return is_new

    async def _receive(self, data: list[Any]) -> None:
        self.raise_if_closed()
        parcels = [Parcel(*arrays) for tag, arrays in data if self._is_new(tag)]
        self.total_recvd += sum(parcel.words.nbytes for parcel in parcels)
        try:
            await self.offload(self.spool.send, parcels)
        except Exception as error:
            self._exception = error
            raise

    def _get_assigned_worker(self, i: int) -> str:
        return self.worker_for[i]

    def _get_output_partition(self, partition_id: int, key: Any, **kwargs: Any) -> Inbox:
        return self.spool.seal().inbox(kwargs["consumer"])

    def read(self, path: Any) -> Any:
        raise TypeError("The spool holds the parcels, so Dask has none to read")

    deserialize = read

    async def close(self) -> None:
        await super().close()
        # Dask may keep this object, and tasks that are still reading keep the file open.
        self.spool = Spool(os.curdir, 1 << 62)


@dataclass(frozen=True)
class _Spec(ShuffleSpec[int]):  # type: ignore[misc]
    slots: int
    spool_bytes: int

    @property
    def output_partitions(self) -> Generator[int, None, None]:
        yield from range(self.slots)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        """Dask rotates the workers for each shuffle. Sorted, all exchanges agree on a slot's."""
        return sorted(workers)[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: Any, worker_for: dict[int, str], plugin: ShuffleWorkerPlugin
    ) -> _Run:
        return _Run(self, run_id, span_id, worker_for, plugin)


@contextmanager
def _again_if_closed() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None


class PeerRoute(NamedTuple):
    """Also the receipt of a producer and of the barrier, which name the attempt."""

    name: str
    run_id: int = -1

    @property
    def id(self) -> ShuffleId:
        return ShuffleId(_PREFIX + self.name)

    def send(self, parcels: Iterable[Parcel]) -> "PeerRoute":
        with _again_if_closed():
            run = get_worker_plugin().get_or_create_shuffle(self.id)
            for parcel in parcels:
                run.add_partition(parcel, int(parcel.words[1]))  # its segments' tag
                del parcel  # or it would live while the next is made
        return self._replace(run_id=run.run_id)

    def seal(self, receipts: Sequence["PeerRoute"]) -> "PeerRoute":
        return self._replace(run_id=p2p_barrier(self.id, *(x.run_id for x in receipts)))

    def inbox(self, consumer: int) -> Inbox:
        """On any worker but the consumer's, this moves the whole task there."""
        with _again_if_closed():
            run = get_worker_plugin().get_shuffle_run(self.id, self.run_id)
            slot = consumer % SLOTS
            return run.get_output_partition(slot, thread_state.key, consumer=consumer)  # type: ignore[no-any-return]


class UnfusedTask(Task):  # type: ignore[misc]
    """Keeps its key through Dask's optimizers."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


class _Barrier(UnfusedTask):
    """Becomes Dask's own barrier on its way to the scheduler.

    `dask.delayed` renames the keys of an argument, and loses them if it sees such a barrier.
    """

    __slots__ = ("spec",)

    def __init__(self, key: Any, func: Any, /, *args: Any, spec: _Spec, **kwargs: Any) -> None:
        super().__init__(key, func, *args, **kwargs)
        self.spec = spec

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(P2PBarrierTask, spec=self.spec), (self.key, self.func, *self.args)


def barrier_of(name: str, consumers: int, spool_bytes: int) -> tuple[str, Callable[..., Any]]:
    """The key that an exchange's barrier must have, and what makes its task."""
    spec = _Spec(PeerRoute(name).id, False, min(consumers, SLOTS), spool_bytes)
    return barrier_key(spec.id), partial(_Barrier, spec=spec)


def _is_news(record: logging.LogRecord) -> bool:
    """Dask logs the start and the end of every shuffle as warnings. Restarts are still shown."""
    message = record.getMessage()
    return not message.startswith(f"Shuffle {_PREFIX}") or " restarted " in message


def _require(function: Any, parameters: str) -> None:
    if list(inspect.signature(function).parameters) != parameters.split():
        raise ImportError(f"Dask's {function.__qualname__} has changed")


_require(
    ShuffleRun.__init__,
    "self id run_id span_id local_address directory executor rpc digest_metric scheduler "
    "memory_limiter_disk memory_limiter_comms disk loop",
)
_require(ShuffleRun.add_partition, "self data partition_id")
_require(ShuffleRun._shard_partition, "self data partition_id")
_require(ShuffleRun._receive, "self data")
_require(ShuffleRun.get_output_partition, "self partition_id key kwargs")
_require(ShuffleSpec.__init__, "self id disk")
_require(ShuffleSpec.create_run_on_worker, "self run_id span_id worker_for plugin")
_require(ShuffleWorkerPlugin.get_or_create_shuffle, "self shuffle_id")
_require(ShuffleWorkerPlugin.get_shuffle_run, "self shuffle_id run_id")
_require(P2PBarrierTask.__init__, "self key func args spec kwargs")
_require(p2p_barrier, "id run_ids")
if inspect.isabstract(_Run) or inspect.isabstract(_Spec):
    raise ImportError("Dask's P2P classes need methods that are not defined here")

logging.getLogger("distributed.shuffle._scheduler_plugin").addFilter(_is_news)
