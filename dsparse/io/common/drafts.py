"""Atomic writes: a file or a folder is written as a hidden draft, then renamed to its target."""

import ctypes
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from dsparse.io.common.files import Place

FolderTest = Callable[[Place], bool]

# A draft's name keeps this many characters of the target's, to stay within file system limits.
STEM_LENGTH = 48
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def new_file(path: str, overwrite: bool, options: Mapping[str, Any] | None) -> Iterator[IO[bytes]]:
    """An open file, which appears at `path` if the `with` block ends without an error."""
    with draft(path, overwrite, options) as place, place.open_file("wb") as file:
        yield file


@contextmanager
def draft(
    path: str,
    overwrite: bool,
    options: Mapping[str, Any] | None,
    *,
    has_format: FolderTest | None = None,
) -> Iterator[Place]:
    """An unused place. The file or folder that the `with` block creates there moves to `path`.

    `overwrite` replaces a folder only if `has_format` says it is in the format being written.
    """
    target = Place.at(path, options)
    check = partial(_check_target, target, overwrite, has_format)
    check()
    with (_local if target.is_local else _remote)(target, check) as place:
        yield place


def _check_target(target: Place, overwrite: bool, has_format: FolderTest | None) -> None:
    filesystem, path = target.filesystem()
    filesystem.invalidate_cache()
    if not filesystem.exists(path):
        return
    if not filesystem.isfile(path):
        if has_format and filesystem.isdir(path) and not target.sizes():
            return
        if not (has_format and filesystem.isdir(path) and has_format(target)):
            raise FileExistsError(
                f"{target.url} exists and is not in the format being written, so it is left alone"
            )
    if not overwrite:
        raise FileExistsError(f"{target.url} exists; pass overwrite=True to replace it")


@contextmanager
def _remote(target: Place, check: Callable[[], None]) -> Iterator[Place]:
    filesystem, path = target.filesystem()
    suffix = f".draft-{uuid.uuid4().hex}"
    new, old = path + suffix, f"{path}{suffix}-old"
    with suppress(OSError):  # an object store has no folders, and may refuse to make a bucket
        filesystem.makedirs(filesystem._parent(path), exist_ok=True)

    def remove(doomed: str) -> None:
        filesystem.invalidate_cache()
        if filesystem.exists(doomed):
            filesystem.rm(doomed, recursive=True)

    try:
        yield replace(target, url=target.url + suffix)
        check()
        if filesystem.isfile(new) and not filesystem.isdir(path):
            filesystem.mv(new, path)
            return
        if existed := filesystem.exists(path):
            filesystem.mv(path, old, recursive=True)
            remove(path)
        try:
            filesystem.mv(new, path, recursive=True)
        except BaseException:
            remove(path)
            if existed:
                filesystem.mv(old, path, recursive=True)
            raise
        remove(old)
    finally:
        with suppress(OSError):
            remove(new)


@contextmanager
def _local(target: Place, check: Callable[[], None]) -> Iterator[Place]:
    final = Path(os.path.realpath(target.url))
    prefix = f".{final.name[:STEM_LENGTH]}.draft-"
    folder = final.with_name(prefix + uuid.uuid4().hex)
    new = folder / final.name
    folder.mkdir(parents=True)
    try:
        with ExitStack() as lock:
            with suppress(OSError):  # a file system without locks just keeps leftovers
                lock.enter_context(locked(folder))
            try:
                yield Place(str(new), True)
            except OSError as error:
                if error.errno and not error.filename:
                    error.filename = target.url
                raise
            for written in (*new.rglob("*"), new):
                sync(written)
            check()
            _move(new, final)
            sync(final.parent)
    finally:
        draft_name = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{32}}")
        with suppress(OSError):  # this draft, and those of writes that were killed
            for stale in [p for p in final.parent.iterdir() if draft_name.fullmatch(p.name)]:
                with suppress(OSError), locked(stale, skip=stale == folder):
                    # Renamed first, so that a task that is still running can add nothing.
                    shutil.rmtree(stale.rename(stale.with_name(prefix + uuid.uuid4().hex)))


def _move(new: Path, final: Path) -> None:
    if not final.exists():
        new.rename(final)
    elif new.is_file() and final.is_file():
        shutil.copymode(final, new)
        new.replace(final)
    elif not _exchange(new, final):
        # Outside the draft, so that no sweep removes it if this process is killed in between.
        old = final.rename(f"{new.parent}-old")
        try:
            new.rename(final)
        except BaseException:
            old.rename(final)
            raise
        old.rename(new)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two paths atomically. Returns False if the system cannot."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(swap and not swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE))


@contextmanager
def locked(folder: Path, skip: bool = False) -> Iterator[None]:
    """Hold the lock that marks a folder's writer as alive. Raises OSError if it is taken."""
    if skip or sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


def sync(path: Path) -> None:
    with suppress(OSError):  # not every system can sync a folder
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
