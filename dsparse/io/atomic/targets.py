"""What a write may replace."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from dsparse.io.access import urls
from dsparse.io.access.places import Place

# While a folder at a URL is being replaced, it holds a file with such a name.
UNFINISHED = "unfinished-"
_MARKER = re.compile(rf"{UNFINISHED}[0-9a-f]{{32}}(\.\w+)?")

_READ_ONLY = (*urls.WEB, "zip", "tar", "libarchive")


class FolderFormat(NamedTuple):
    """A format that is a folder of files."""

    recognises: Callable[[Collection[str]], bool]  # by the names at the top of a folder
    marker_ending: str = ""  # with which other programs take the marker for data, and so fail
    # At a URL, files appear in the order of their paths' stages, and go in the reverse order.
    stage: Callable[[str], int] = lambda path: 0


def is_marker(name: str) -> bool:
    return bool(_MARKER.fullmatch(name))


def unfinished(folder: Place) -> ValueError:
    return ValueError(
        f"{folder.name} is incomplete: a write is replacing it, or was stopped while it did"
    )


def target_at(path: str, options: Mapping[str, Any] | None) -> Place:
    """The place to write to, if it can be written at all."""
    target = Place.at(path, options)
    if target.is_local:
        return target
    if target.protocol in _READ_ONLY:
        raise ValueError(
            f"{target.name} cannot be written, since {target.protocol}:// is only read"
        )
    if set(target.url) & set("*?["):
        raise ValueError(
            f"The URL of {target.name} holds one of * ? [, which fsspec would take for a pattern"
        )
    if (url := urls.without_caches(target.url)) != target.url:
        # A cached copy must not decide what is removed. Options at the top are the cache's.
        links = {
            name: target.options[name] for name in urls.protocols(url) if name in target.options
        }
        return Place.at(url, links)
    return target


def check_target(
    target: Place, overwrite: bool, format: FolderFormat | None, own_marker: str = ""
) -> None:
    if (info := target.info_or_none()) is None:
        return
    is_replaceable = not target.is_local or os.path.isfile(target.url)  # so no pipe or device
    if info.is_folder:
        names = target.listing().keys() - {own_marker}
        if format and all(map(is_marker, names)):
            return
        is_replaceable = bool(format and (any(map(is_marker, names)) or format.recognises(names)))
    if not is_replaceable:
        raise FileExistsError(
            f"{target.name} exists and is not in the format being written, so it is left alone"
        )
    if not overwrite:
        raise FileExistsError(f"{target.name} exists; pass overwrite=True to replace it")
