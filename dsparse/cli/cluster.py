"""Where a command runs: on threads, on new worker processes, or on a running cluster."""

import asyncio
import logging
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import dask.utils


@contextmanager
def running_on(workers: int | None, scheduler: str | None) -> Iterator[None]:
    """Compute on `workers` new processes, or through `scheduler`; with neither, on threads."""
    if workers is None and scheduler is None:
        yield
        return

    from distributed import Client, KilledWorker  # slow to import, and threads do without it

    with ExitStack() as stack:
        stack.enter_context(_without_dask_logs())
        if workers is not None:
            client = stack.enter_context(Client(stack.enter_context(_local_cluster(workers))))
            client.run(_ignore_interrupts)
        else:
            client = stack.enter_context(_join(str(scheduler)))
        # For small jobs too. By name, since Dask pickles its settings to restart a worker.
        stack.enter_context(dask.config.set(scheduler="distributed"))
        if not client.scheduler_info()["workers"]:
            # No error: an adaptive cluster starts its workers once it has tasks.
            print("dsparse: the cluster has no workers yet; waiting for one", file=sys.stderr)
        try:
            yield
        except KilledWorker as error:
            raise ChildProcessError(
                "Workers died running the job. They may have too little memory for it."
            ) from error
        except CancelledError as error:
            raise ConnectionError(f"The cluster dropped the job: {error}") from error


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for each failure that it raises, which the command reports itself."""
    logging.disable(logging.ERROR)  # Dask's loggers each set a separate level
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the workers too. Only the command handles it, and then closes them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        processes=True,
        host="127.0.0.1",
        # The scheduler serves HTTP even with no dashboard, by default on every interface.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


async def _server_type(address: str) -> str:
    from distributed import Security, rpc

    async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
        return str((await server.identity())["type"])


def _join(address: str) -> Any:
    from distributed import Client

    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    try:
        # Client alone would wait for ever on a port that accepts but never greets, as HTTP does.
        if asyncio.run(asyncio.wait_for(_server_type(address), timeout)) == "Worker":
            raise ValueError("that is the address of a worker")
        return Client(address)
    except Exception as error:  # the type depends on the address, and on what answers there
        cause = str(error) or f"none answered within {timeout:g} s"
        raise ConnectionError(f"Cannot join the scheduler at {address}: {cause}") from error
