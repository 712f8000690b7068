"""The library's settings, which are read from Dask's configuration."""

from numbers import Real
from typing import Any

import dask
import dask.utils


def task_memory_setting() -> int | None:
    """The bytes that the user allows each task, or None to derive them from the machine."""
    # Every node asks, and `dask.config.get` would take longer than all the rest of making one.
    section = dask.config.config.get("dsparse") or {}
    setting = section.get("task-memory", section.get("task_memory", "auto"))
    return None if setting in ("auto", None) else parse_size(setting, "dsparse.task-memory")


def parse_size(size: Any, name: str) -> int:
    try:
        if isinstance(size, str | Real) and (count := int(dask.utils.parse_bytes(size))) > 0:
            return count
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a positive size such as '256 MiB', not {size!r}")


def rewrites_are_on() -> bool:
    setting = (dask.config.config.get("dsparse") or {}).get("rewrites", True)
    if setting not in (True, False):
        raise ValueError(f"dsparse.rewrites must be True or False, not {setting!r}")
    return bool(setting)
