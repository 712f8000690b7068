"""Before work goes to a cluster: that it has a worker, and that each can do the work."""

import uuid
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
from dask.task_spec import Task

from dsparse.model.cluster import roster_of
from dsparse.run.futures import gathered
from dsparse.run.versions import diagnosis, mismatch, own_version
from dsparse_blocks.core.memory import system_limits


def _introduce() -> tuple[str, dict[str, int]]:
    return own_version(), system_limits()


def _limits_from(reply: Any, process: str, run_there: Any) -> Mapping[str, int]:
    if isinstance(reply, OSError):  # it is going away, which is for the scheduler to handle
        return {}
    if isinstance(reply, Exception):
        raise diagnosis(process, run_there) from None
    if reply[0] != own_version():
        raise mismatch(process, reply[0], own_version())
    return dict(reply[1])


def _run_on(client: Any, address: str, *call: Any) -> Any:
    return client.run(*call, workers=[address])[address]


def _meet_scheduler(client: Any) -> None:
    if not (roster := roster_of(client)).is_scheduler_checked:
        try:
            reply = client.run_on_scheduler(_introduce)
        except (ImportError, AttributeError) as error:
            reply = error
        _limits_from(reply, "The scheduler", client.run_on_scheduler)
        roster.is_scheduler_checked = True


def _meet_workers(client: Any) -> None:
    """Ask each new worker for its version and limits. A task would kill one with no dsparse."""
    roster = roster_of(client)
    if roster.workers.keys() <= roster.limits.keys():
        return
    roster.refresh(client)  # a call to a worker that has left would take long to fail
    strangers = sorted(roster.workers.keys() - roster.limits.keys())
    for address, reply in client.run(_introduce, workers=strangers, on_error="return").items():
        run_there = partial(_run_on, client, address)
        roster.limits[address] = _limits_from(reply, f"The worker at {address}", run_there)
    roster.measure()


def _names_workers(options: Mapping[str, Any]) -> bool:
    """Then the cluster's other workers may be for other software."""
    chosen = {**dask.get_annotations(), **options}
    return bool(chosen.get("workers") or chosen.get("resources"))


def prepare_workers(client: Any, options: Mapping[str, Any]) -> bool:
    """Wait until the cluster has a worker, and meet all. Returns whether it had none."""
    _meet_scheduler(client)
    if _names_workers(options):
        return False
    if was_empty := not roster_of(client).workers:
        key = f"first-worker-{uuid.uuid4().hex}"  # an adaptive cluster grows only for a task
        gathered(client, {key: Task(key, int)}, [key], {})
    _meet_workers(client)
    return was_empty


def warn_of_versions(client: Any) -> None:
    """For a graph that Dask will run. It may not go to this client, so this is no error."""
    if not client.asynchronous and not _names_workers({}):
        try:
            _meet_scheduler(client)
            _meet_workers(client)
        except ImportError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
