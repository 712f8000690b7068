"""Atomic writes: a file or a folder is written as a hidden draft, then renamed to its target."""

import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from dsparse.io.common.files import Place
from dsparse.io.common.locks import LOCK, locked, sweep, unique_name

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
    is_update: bool = False,
) -> Iterator[Place]:
    """An unused place. The file or folder that the `with` block creates there moves to `path`.

    `overwrite` replaces a folder only if `has_format` says it is in the format being written.
    """
    target = Place.at(path, options)
    check = partial(_check_target, target, overwrite, has_format)
    writer = _local(target, check, is_update) if target.is_local else _remote(target, check)
    with writer as place:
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
    check()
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
def _local(target: Place, check: Callable[[], None], is_update: bool) -> Iterator[Place]:
    final = Path(os.path.realpath(target.url))
    with ExitStack() as stack, naming(target.url):
        turn = partial(locked, hidden_beside(final))
        final.parent.mkdir(parents=True, exist_ok=True)
        if is_update:  # from start to end, or it would undo a write that came in between
            stack.enter_context(turn())
        with nullcontext() if is_update else turn():
            check()
        with draft_folder(final) as folder:
            new = folder / final.name
            yield Place(str(new), True)
            for written in (*new.rglob("*"), new):
                sync(written)
            with nullcontext() if is_update else turn():
                check()
                _move(new, final)
            sync(final.parent)


def hidden_beside(final: Path) -> Path:
    return final.with_name(f".{final.name[:STEM_LENGTH]}")


@contextmanager
def draft_folder(final: Path) -> Iterator[Path]:
    """A hidden folder beside `final`. It is removed at the end, with those of killed writes."""
    folder = final.with_name(unique_name(_draft_prefix(final)))
    try:
        with locked(folder):
            folder.mkdir()
            yield folder
    finally:
        sweep_drafts(final)


def _draft_prefix(final: Path) -> str:
    return f"{hidden_beside(final).name}.draft-"


def sweep_drafts(final: Path) -> None:
    sweep(final.parent, _draft_prefix(final))


@contextmanager
def naming(path: str) -> Iterator[None]:
    """A system error that names no file, or only a lock file, names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or str(error.filename).endswith(LOCK)):
            error.filename = path
        raise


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


def sync(path: Path) -> None:
    with suppress(OSError):  # not every system can sync a folder
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
