"""Writing all or nothing: what a `with` block makes appears at the path if it ends without error.

`overwrite` replaces a folder only if it is in `format`. With `is_update`, the block builds on
what is at the path, so no other write may come in between.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any

from dsparse.io.access.places import Place
from dsparse.io.atomic.local_drafts import local_draft
from dsparse.io.atomic.targets import FolderFormat, check_target, target_at
from dsparse.io.atomic.uploads import checker, upload_file, upload_folder
from dsparse.run.exchange.spill import temporary_folder


def _local(
    target: Place, overwrite: bool, format: FolderFormat | None, is_update: bool
) -> AbstractContextManager[Place]:
    return local_draft(target, partial(check_target, target, overwrite, format), is_update)


@contextmanager
def new_file(
    path: str,
    overwrite: bool,
    options: Mapping[str, Any] | None,
    format: FolderFormat | None = None,
    *,
    is_update: bool = False,
) -> Iterator[IO[bytes]]:
    """An open file, to be written from start to end."""
    target = target_at(path, options)
    if target.is_local:
        with _local(target, overwrite, format, is_update) as place, place.writing() as file:
            yield file
    else:
        with upload_file(target, checker(target, overwrite, format, False, is_update)) as file:
            yield file


@contextmanager
def new_local_file(
    path: str, overwrite: bool, options: Mapping[str, Any] | None, *, is_update: bool = False
) -> Iterator[Place]:
    """An unused local place, for a library that seeks back into what it has written."""
    target = target_at(path, options)
    if target.is_local:
        with _local(target, overwrite, None, is_update) as place:
            yield place
        return
    with (
        new_file(path, overwrite, options, is_update=is_update) as file,
        tempfile.TemporaryDirectory(dir=temporary_folder()) as folder,
    ):
        yield (place := Place(os.path.join(folder, "draft"), True))
        with open(place.url, "rb") as written:
            shutil.copyfileobj(written, file, 1 << 20)


@contextmanager
def new_folder(
    path: str,
    overwrite: bool,
    options: Mapping[str, Any] | None,
    format: FolderFormat,
    *,
    is_update: bool = False,
) -> Iterator[Place]:
    """An empty folder."""
    target = target_at(path, options)
    if target.is_local:
        with _local(target, overwrite, format, is_update) as place:
            place.make_folder()
            yield place
    else:
        check = checker(target, overwrite, format, True, is_update)
        with upload_folder(target, check, format) as place:
            yield place
