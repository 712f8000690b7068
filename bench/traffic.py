"""Exchanges on eight small workers: what they send and run against `explain()`, and a death."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed.comm.tcp import TCP

import dsparse as ds
from bench.exchanges import EXCHANGES, Exchange, Inputs
from bench.harness import expect, local_workers, print_table
from bench.inputs import rmat, uniform
from dsparse_blocks.core.memory import format_bytes

_WORKERS, _WORKER_BYTES, _TASK_BYTES = 8, 600_000_000, 8_000_000


class Meter(distributed.WorkerPlugin):  # type: ignore[misc]
    """Counts the tasks that a worker runs, and the bytes that it writes but to the scheduler."""

    name = "meter"

    def setup(self, worker: Any) -> None:
        self.tasks = self.nbytes = 0
        self._write = write = TCP.write

        async def counted(comm: Any, *arguments: Any, **options: Any) -> Any:
            nbytes = await write(comm, *arguments, **options)
            self.nbytes += nbytes * (comm.peer_address != worker.scheduler.address)
            return nbytes

        TCP.write = counted

    def teardown(self, worker: Any) -> None:
        TCP.write = self._write

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        self.tasks += start == "executing" and finish == "memory"


def _meter_of(dask_worker: Any) -> tuple[int, int]:
    return (meter := dask_worker.plugins[Meter.name]).tasks, meter.nbytes


def metered(client: Any) -> tuple[int, int]:
    """The tasks and the bytes of all workers so far."""
    tasks, nbytes = zip(*client.run(_meter_of).values(), strict=True)
    return sum(tasks), sum(nbytes)


class DieOnce(distributed.WorkerPlugin):  # type: ignore[misc]
    """Kills the first worker to finish `count` tasks with such names, before it tells anyone."""

    def __init__(self, flag: Path, names: tuple[str, ...], count: int = 1) -> None:
        self.flag, self.names, self.count = flag, names, count

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if start == "executing" and finish == "memory" and any(x in key[0] for x in self.names):
            self.count -= 1
            if not self.count:
                try:
                    self.flag.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)


def _run_checked(client: Any, job: Exchange, inputs: Inputs) -> None:
    job.make(inputs).write(result := inputs.folder / "result.dsparse")
    with dask.config.set(scheduler="threads"):
        job.check(inputs, ds.read(result))
    shutil.rmtree(result)
    client.wait_for_workers(_WORKERS, timeout=120)


def _row(client: Any, job: Exchange, inputs: Inputs) -> list[str]:
    plan, before = job.make(inputs).explain(), metered(client)
    _run_checked(client, job, inputs)
    tasks, nbytes = (now - then for now, then in zip(metered(client), before, strict=True))
    for names in (("send", "parse", "serve"), ("write",)):  # while sending, and while receiving
        client.register_plugin(DieOnce(flag := inputs.folder / "died", names, 2), name="death")
        _run_checked(client, job, inputs)
        client.unregister_worker_plugin("death")
        expect(flag.exists(), "no worker was killed")
        flag.unlink()
    sent = f"{format_bytes(nbytes)}: {plan.moved_bytes / nbytes:.2f}"
    return [f"{plan.tasks:,}", f"{tasks:,}", format_bytes(plan.moved_bytes), sent]


def _rows(client: Any) -> Iterator[list[str]]:
    for label, matrix in (("uniform", uniform(10**6, 10**6, 4)), ("R-MAT", rmat(20, 4))):
        for name, job in EXCHANGES.items():
            is_square = name == "A @ A" and label == "R-MAT"
            with tempfile.TemporaryDirectory() as folder:
                with dask.config.set(scheduler="threads"):
                    inputs = Inputs(rmat(18, 4) if is_square else matrix, Path(folder))
                yield [f"{name}, {label}", *_row(client, job, inputs)]


def run(rounds: int) -> None:
    with (
        local_workers(_WORKERS, memory_limit=_WORKER_BYTES, silence_logs=50) as client,
        # Not the client itself: Dask pickles its settings to start a worker again.
        dask.config.set({"scheduler": "distributed", "dsparse.task-memory": _TASK_BYTES}),
        client.as_current(),
    ):
        folders = client.run(lambda dask_worker: dask_worker.local_directory)
        expect(len(set(folders.values())) == _WORKERS, "workers share a folder")
        client.register_plugin(Meter())
        columns = ["job", "tasks predicted", "run", "bytes predicted", "sent: predicted / sent"]
        title = "Eight workers. Each answer was right, also with a worker killed on the way"
        print_table(title, columns, _rows(client))
