"""Writes at a URL, where a file can be replaced in one step but a folder cannot."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

from dsparse.io.access import urls
from dsparse.io.access.places import Place
from dsparse.io.atomic.locks import unique_name
from dsparse.io.atomic.markers import Marker
from dsparse.io.atomic.targets import FolderFormat, check_target, is_marker

Check = Callable[..., None]


def checker(
    target: Place, overwrite: bool, format: FolderFormat | None, is_folder: bool, is_update: bool
) -> Check:
    """Checks the target, and returns a function that does so again, given the writer's marker."""

    def versions() -> Any:
        if not is_folder:
            return target.info_or_none()
        return {name: info for name, info in target.listing().items() if not is_marker(name)}

    def check(own_marker: str = "") -> None:
        check_target(target, overwrite, format, own_marker)
        if is_update and versions() != original:
            raise FileExistsError(
                f"{target.name} was replaced while this write was adding to it, so it is left alone"
            )

    check_target(target, overwrite, format)
    if (info := target.info_or_none()) and info.is_folder != is_folder:
        old, new = ("folder", "file") if info.is_folder else ("file", "folder")
        raise FileExistsError(
            f"{target.name} is a {old}, which a {new} cannot replace safely at a URL; delete it"
        )
    original = versions() if is_update else None
    return check


def _draft_beside(target: Place) -> Place:
    """An unused place, with a name that readers of the folder around it pass over."""
    head, path, tail = urls.split(target.url)
    parent, slash, name = path.rpartition("/")
    if not parent and target.protocol in urls.OBJECT_STORES:
        raise ValueError(f"{target.name} is a whole bucket; write to a name inside it")
    if parent:
        replace(target, url=head + parent + tail).make_folder()
    return replace(target, url=f"{head}{parent}{slash}{unique_name(f'.{name}.draft-')}{tail}")


@contextmanager
def upload_file(target: Place, check: Check, draft: Place | None = None) -> Iterator[IO[bytes]]:
    if target.is_s3:  # an upload is its own draft: nothing shows until it is completed
        with target.writing() as file:
            yield file
            check()
        return
    draft = draft or _draft_beside(target)
    try:
        with draft.writing() as file:
            yield file
        check()
        source = draft.request(lambda filesystem, path: path)
        target.request(lambda filesystem, path: filesystem.mv(source, path))
    except BaseException:
        draft.discard()
        raise


@contextmanager
def upload_folder(target: Place, check: Check, format: FolderFormat) -> Iterator[Place]:
    """The draft is whole before the target is touched, and a marker covers the time in between."""
    draft, marker = _draft_beside(target), Marker(target, format.marker_ending)

    def stages(paths: list[str]) -> list[list[str]]:
        ordered = sorted(paths, key=format.stage)
        return [list(stage) for _, stage in itertools.groupby(ordered, format.stage)]

    def clear() -> None:
        for stage in reversed(stages(target.files(is_marker))):
            target.remove_files(stage)
        for name, info in target.listing().items():
            if info.is_folder:
                (target / name).discard()

    marker.require_removable()
    try:
        draft.make_folder()
        yield draft
        new = stages(draft.files())
        target.make_folder()
        with marker.held():
            check(marker.name)
            is_first = not marker.dead and all(map(is_marker, target.listing()))
            marker.is_torn = True
            try:
                target.remove_files(marker.dead)
                clear()
                for stage in new:
                    draft.copy_files(stage, target)
            except BaseException:
                if is_first:
                    with suppress(OSError):
                        clear()
                        marker.is_torn = False
                raise
            marker.is_torn = False
    except BaseException as error:
        if marker.is_torn:
            state = (
                f"{target.name} is half replaced, and unreadable until it is written again. All of "
                f"the new folder is at {draft.name}."
            )
            if isinstance(error, OSError):
                raise OSError(f"{state} The cause: {error}") from error
            error.add_note(state)
        raise
    finally:
        if not marker.is_torn:
            draft.discard()
