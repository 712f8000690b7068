"""Writing a file or a folder all or nothing: as a hidden draft, which then takes its name."""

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

# A draft's name starts with this much of its target's, which keeps it within a file system's limit.
STEM_LENGTH = 48
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def new_file(path: str, overwrite: bool, options: Mapping[str, Any] | None) -> Iterator[IO[bytes]]:
    """An open file, which appears at `path` if the block ends without an error."""
    with draft(path, overwrite, options) as place, place.open_file("wb") as file:
        yield file


@contextmanager
def draft(
    path: str,
    overwrite: bool,
    options: Mapping[str, Any] | None,
    *,
    is_own_folder: Callable[[Place], bool] | None = None,
) -> Iterator[Place]:
    """A place where nothing is yet. The file or folder that the block makes there moves to `path`.

    `overwrite` replaces a file, but a folder only if `is_own_folder` says that it has the format.
    """
    target = Place.at(path, options)
    check = partial(_check_target, target, overwrite, is_own_folder)
    check()
    with (_local if target.is_local else _remote)(target, check) as place:
        yield place


def _check_target(
    target: Place, overwrite: bool, is_own_folder: Callable[[Place], bool] | None
) -> None:
    filesystem, path = target.filesystem()
    filesystem.invalidate_cache()
    if not filesystem.exists(path):
        return
    if not filesystem.isfile(path):
        if is_own_folder and filesystem.isdir(path) and not target.sizes():
            return
        if not (is_own_folder and filesystem.isdir(path) and is_own_folder(target)):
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

    def remove(own: str) -> None:
        filesystem.invalidate_cache()
        if filesystem.exists(own):
            filesystem.rm(own, recursive=True)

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
    own = final.with_name(prefix + uuid.uuid4().hex)
    new = own / final.name
    own.mkdir(parents=True)
    try:
        with ExitStack() as claim:
            with suppress(OSError):  # a file system without locks just keeps leftovers
                claim.enter_context(claimed(own, is_own=False))
            try:
                yield Place(str(new), True)
            except OSError as error:
                if error.errno and not error.filename:
                    error.filename = target.url
                raise
            for made in (*new.rglob("*"), new):
                sync(made)
            check()
            _move(new, final)
            sync(final.parent)
    finally:
        drafts = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{32}}")
        with suppress(OSError):  # this draft, and those of writes that were killed
            for found in [path for path in final.parent.iterdir() if drafts.fullmatch(path.name)]:
                with suppress(OSError), claimed(found, is_own=found == own):
                    # Renamed first, so that a task that is still running can add nothing.
                    shutil.rmtree(found.rename(found.with_name(prefix + uuid.uuid4().hex)))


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
    """Swap two names in one step, where the system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(swap and not swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE))


@contextmanager
def claimed(folder: Path, is_own: bool) -> Iterator[None]:
    """A writer holds its folder's lock while it lives. Raises OSError if another holds it."""
    if is_own or sys.platform == "win32":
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
