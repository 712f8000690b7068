"""Lock files, by which local writers take turns and tell a live writer's folder from a dead one's.

A folder that is being written has a lock file beside it, from before it is made until its writer
has finished. So a folder with no lock file is finished, and one whose lock is free was abandoned.
"""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from dsparse.io.atomic.descriptor_locks import try_lock, unlock
from dsparse.run.futures import leaving_thread_free

LOCK = ".lock"
_POLL_SECONDS = 0.005


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock of `path`, whose file exists only meanwhile.

    With `wait`, a file system that has no locks gets the file alone. Without it, this raises
    OSError unless the file is there and nobody holds it.
    """
    file = path.with_name(path.name + LOCK)
    while (handle := _acquire(file, wait)) is None:
        pass
    try:
        yield
    finally:
        if sys.platform != "win32":  # while it is held, so that it is nobody else's by then
            with suppress(OSError):
                file.unlink()
        with suppress(OSError):  # a forked child may share the handle, so closing is not enough
            unlock(handle)
        os.close(handle)
        if sys.platform == "win32":  # which removes a file only if nobody has it open
            with suppress(OSError):
                file.unlink()


def _acquire(file: Path, wait: bool) -> int | None:
    """A handle that holds the lock, or None if the file's last holder removed it meanwhile."""
    create = os.O_CREAT if wait else 0
    try:
        handle = os.open(file, os.O_RDWR | create, 0o666)  # NFS locks only what may be written
    except PermissionError:  # the file is another user's
        handle = os.open(file, os.O_RDONLY | create, 0o666)
    try:
        try:
            is_held = try_lock(handle)
            if wait and not is_held:
                with leaving_thread_free():  # the holder may be waiting for tasks on this worker
                    while not (is_held := try_lock(handle)):
                        time.sleep(_POLL_SECONDS)
        except OSError:
            is_held = wait
        if not is_held:
            raise BlockingIOError(f"{file} may be held")
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(handle), file.stat()):
                return handle
    except BaseException:
        os.close(handle)
        raise
    os.close(handle)
    return None


def unique_name(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def sweep(parent: Path, prefix: str, is_needed: Callable[[str], bool] = lambda name: False) -> None:
    """Remove the folders with a `unique_name` of `prefix` that no writer holds, as far as allowed.

    `is_needed` is asked about a name once its writer has ended, so that the answer stays true.
    """
    pattern, names = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{32}}"), set()
    with suppress(OSError):
        names = set(os.listdir(parent))
    for name in sorted(filter(pattern.fullmatch, {name.removesuffix(LOCK) for name in names})):
        folder = parent / name
        with suppress(OSError):
            is_finished = name in names and not (parent / (name + LOCK)).exists()
            with nullcontext() if is_finished else locked(folder, wait=False):
                if not is_needed(name):
                    # Renamed first, so that a task that is still running can add nothing.
                    with locked(doomed := parent / unique_name(prefix)):
                        shutil.rmtree(folder.rename(doomed))
