"""Atomic writes of a store.

Blocks go into a new data folder that nothing refers to. One atomic step then makes them the
store: the rename of a whole new folder, or the replacement of the manifest. Only after that is
the old data removed, so a job may read from the store that it replaces.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dsparse.io.common.drafts import STEM_LENGTH, locked, sync
from dsparse.io.store import manifest
from dsparse.io.store.folder import Folder

Publish = Callable[[bytes], None]


def _current_data(store: Folder) -> str | None:
    try:
        return manifest.load(store).data
    except ValueError:
        return None


def _check_target(store: Folder, overwrite: bool, new_name: str) -> None:
    filesystem, path = store.filesystem()
    is_file, names = filesystem.isfile(path), set(store.sizes()) - {new_name}
    data = set(filter(manifest.DATA_FOLDER.fullmatch, names))
    is_store = bool(data) or (manifest.NAME in names and _current_data(store) is not None)
    if is_file or (names and not is_store):
        raise FileExistsError(f"{store.url} exists and is not a dsparse store, so it is left alone")
    if is_store and not overwrite:
        raise FileExistsError(f"{store.url} exists; pass overwrite=True to replace it")


@contextmanager
def new_data(store: Folder, overwrite: bool) -> Iterator[tuple[Folder, str, Publish]]:
    """A folder for blocks, its name, and a function that publishes their manifest.

    Unless that function is called, the store is left as it was.
    """
    name = f"data-{uuid.uuid4().hex}"
    _check_target(store, overwrite, name)
    with (_local if store.is_local else _remote)(store, name, overwrite) as (folder, publish):
        yield folder, name, publish


@contextmanager
def _remote(store: Folder, name: str, overwrite: bool) -> Iterator[tuple[Folder, Publish]]:
    filesystem, path = store.filesystem()
    filesystem.makedirs(f"{path}/{name}", exist_ok=True)
    draft, replaced = f"{path}/{name}/{manifest.NAME}", None
    filesystem.pipe_file(draft, b"")  # while this exists, tasks keep the blocks that they write

    def publish(content: bytes) -> None:
        nonlocal replaced
        _check_target(store, overwrite, name)
        replaced = _current_data(store)
        # An object store writes a file atomically; elsewhere, the move is the atomic step.
        filesystem.pipe_file(draft, content)
        filesystem.mv(draft, f"{path}/{manifest.NAME}")

    try:
        yield store / name, publish
    finally:
        with suppress(OSError):
            filesystem.invalidate_cache()
            if filesystem.exists(draft):
                filesystem.rm(draft)
            if unused := replaced if _current_data(store) == name else name:
                filesystem.rm(f"{path}/{unused}", recursive=True)


@contextmanager
def _local(store: Folder, name: str, overwrite: bool) -> Iterator[tuple[Folder, Publish]]:
    target = Path(os.path.realpath(store.url))
    stem = target.name[:STEM_LENGTH]
    draft_name = re.compile(rf"\.{re.escape(stem)}\.{manifest.DATA_FOLDER.pattern}")
    root = target if target.exists() else target.with_name(f".{stem}.{name}")
    created = root / name if root == target else root

    def sweep() -> None:
        """Remove data folders that were replaced, abandoned, or left by killed writes."""
        candidates = [path for path in target.parent.iterdir() if draft_name.fullmatch(path.name)]
        candidates += [p for p in target.glob("data-*") if manifest.DATA_FOLDER.fullmatch(p.name)]
        for path in candidates:
            with suppress(OSError), locked(path, skip=path == created):
                # Read under the lock, when no writer can make this folder the current one.
                current = _current_data(store)
                # If the manifest is unreadable, another write's data may be all that is left.
                may_be_live = current is None and path.parent == target and path != created
                if path.name != current and not may_be_live:
                    # Renamed first, so that a task that is still running can add nothing.
                    doomed = path.with_name(f"{path.name[:-32]}{uuid.uuid4().hex}")
                    shutil.rmtree(path.rename(doomed))

    def publish(content: bytes) -> None:
        with open(root / name / manifest.NAME, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        sync(root / name)
        _check_target(store, overwrite, name)
        if root == target or not target.exists():
            os.replace(root / name / manifest.NAME, root / manifest.NAME)
            sync(root)
            if root != target:
                root.rename(target)
        else:  # another write made the store meanwhile
            (root / name).rename(target / name)
            os.replace(target / name / manifest.NAME, target / manifest.NAME)
        sync(target.parent)

    try:
        (root / name).mkdir(parents=True)
        with ExitStack() as locks:
            for path in {created, root / name}:
                with suppress(OSError):  # a file system without locks just keeps leftovers
                    locks.enter_context(locked(path))
            yield Folder(str(root / name), True), publish
    finally:
        with suppress(OSError):
            sweep()
