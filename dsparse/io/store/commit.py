"""Atomic writes of a store.

Blocks go into a new data folder that nothing refers to. One atomic step then makes them the
store: the rename of a whole new folder, or the replacement of the manifest. Only after that is
the old data removed, so a job may read from the store that it replaces.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dsparse.io.access.places import Place
from dsparse.io.atomic.local_drafts import draft_folder, naming, sweep_drafts, sync
from dsparse.io.atomic.locks import LOCK, locked, sweep, unique_name
from dsparse.io.atomic.uploads import upload_file
from dsparse.io.store import manifest

Publish = Callable[[bytes], None]

_DATA_PREFIX = "data-"
_WRITERS_OWN = re.compile(rf"{manifest.DATA_FOLDER.pattern}({LOCK})?|{manifest.NAME}{LOCK}")


def _current_data(store: Place) -> str | None:
    try:
        return manifest.load(store).data
    except ValueError:
        return None


def _finished_data(names: Collection[str]) -> list[str]:
    """The data folders among a store's `names` whose writers have finished."""
    folders = filter(manifest.DATA_FOLDER.fullmatch, names)
    return [name for name in folders if name + LOCK not in names]


def _check_target(store: Place, overwrite: bool) -> None:
    if (info := store.info_or_none()) is None:
        return
    listed = store.listing()
    names = {name for name in listed if not _WRITERS_OWN.fullmatch(name)}
    has_data = len(names) < len(listed)
    has_manifest = manifest.NAME in names and (has_data or _current_data(store) is not None)
    is_store = has_manifest or bool(_finished_data(listed))
    if not info.is_folder or (names and not is_store):
        raise FileExistsError(
            f"{store.name} exists and is not a dsparse store, so it is left alone"
        )
    if is_store and not overwrite:
        raise FileExistsError(f"{store.name} exists; pass overwrite=True to replace it")


@contextmanager
def new_data(store: Place, overwrite: bool) -> Iterator[tuple[Place, str, Publish]]:
    """A folder for blocks, its name, and a function that publishes their manifest.

    Unless that function is called, the store is left as it was.
    """
    name = unique_name(_DATA_PREFIX)
    _check_target(store, overwrite)
    with (_local if store.is_local else _remote)(store, name, overwrite) as (folder, publish):
        yield folder, name, publish


@contextmanager
def _remote(store: Place, name: str, overwrite: bool) -> Iterator[tuple[Place, Publish]]:
    """Nothing holds a lock file here, so a killed writer's stays, and its data with it."""
    folder, may_be_published = store / name, False

    def publish(content: bytes) -> None:
        def check() -> None:
            nonlocal may_be_published
            _check_target(store, overwrite)
            may_be_published = True

        with upload_file(store / manifest.NAME, check, folder / manifest.NAME) as file:
            file.write(content)

    store.make_folder()
    try:
        (store / (name + LOCK)).write(b"")
        folder.make_folder()
        yield folder, publish
    except BaseException:
        # A request that failed may yet arrive, and then this data would be the store's.
        if not may_be_published:
            with suppress(OSError):
                store.remove_files([name + LOCK])
            folder.discard()
        raise
    with suppress(OSError):
        store.remove_files([name + LOCK])
        finished = _finished_data(store.listing())
        # Read after the listing, when none of those can become the current one any more.
        if (current := _current_data(store)) is not None:
            for replaced in set(finished) - {current}:
                (store / replaced).discard()


@contextmanager
def _local(store: Place, name: str, overwrite: bool) -> Iterator[tuple[Place, Publish]]:
    target = Path(os.path.realpath(store.url))

    def is_needed(data: str) -> bool:
        current = _current_data(Place(str(target), True))  # a link may lead elsewhere by now
        # If the manifest is unreadable, another write's data may be all that is left.
        return data == current or (current is None and data != name)

    def publish(content: bytes) -> None:
        with open(root / name / manifest.NAME, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        sync(root / name)
        if root != target:
            _check_target(store, overwrite)
            if _publish_whole(root, name, target):
                return
            stack.enter_context(locked(target / name))
            (root / name).rename(target / name)
        with locked(target / manifest.NAME):
            _check_target(store, overwrite)
            os.replace(target / name / manifest.NAME, target / manifest.NAME)
        sync(target)

    with naming(store.url), ExitStack() as stack:
        stack.callback(sweep, target, _DATA_PREFIX, is_needed)
        if target.exists():
            root = target
            stack.callback(sweep_drafts, target)
            stack.enter_context(locked(target / name))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            root = stack.enter_context(draft_folder(target))
        (root / name).mkdir()
        yield Place(str(root / name), True), publish


def _publish_whole(root: Path, name: str, target: Path) -> bool:
    """Rename a new store to `target`. If another write came first, undo all and return False."""
    os.replace(root / name / manifest.NAME, root / manifest.NAME)
    sync(root)
    try:
        root.rename(target)
    except OSError:
        if not target.is_dir():
            raise
        os.replace(root / manifest.NAME, root / name / manifest.NAME)
        return False
    sync(target.parent)
    return True
