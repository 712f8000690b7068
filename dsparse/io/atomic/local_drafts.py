"""Atomic local writes: a file or a folder is written as a hidden draft, and then renamed."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from dsparse.io.access.places import Place
from dsparse.io.atomic.locks import LOCK, locked, sweep, unique_name

# A draft's name keeps this many characters of the target's, to stay within file system limits.
_STEM_LENGTH = 48
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def local_draft(target: Place, check: Callable[[], None], is_update: bool) -> Iterator[Place]:
    """An unused place. The file or folder that the `with` block creates there moves to `target`."""
    final = Path(os.path.realpath(target.url))
    with ExitStack() as stack, naming(target.url):
        turn = partial(locked, final.with_name(_draft_prefix(final) + "turn"))
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(turn())
        except OSError:
            check()  # in a read-only folder, that the target exists comes first
            raise
        check()
        if not is_update:  # which keeps its turn, or it would undo a write that came in between
            stack.close()
        with draft_folder(final) as folder:
            new = folder / final.name
            yield Place(str(new), True)
            for written in (*new.rglob("*"), new):
                sync(written)
            with nullcontext() if is_update else turn():
                check()
                _move(new, final)
            sync(final.parent)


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
    return f".{final.name[:_STEM_LENGTH]}.draft-"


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
