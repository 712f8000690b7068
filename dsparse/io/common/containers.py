"""HDF5 files and Zarr folders, which both hold groups and arrays under keys."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dsparse.common.blame import blaming
from dsparse.common.extras import optional_module
from dsparse.io.access import urls
from dsparse.io.access.files import File
from dsparse.io.access.places import Info, Place
from dsparse.io.atomic.targets import is_marker, unfinished
from dsparse.io.common.collector import collector_paused

# What the libraries and their codecs raise for damaged bytes.
_DAMAGE = (OSError, KeyError, RuntimeError, IndexError, OverflowError, EOFError, AttributeError)

ZARR_GROUP_FILES = (".zgroup", "zarr.json")

# For each format, its library and the extra that installs it.
_LIBRARIES = {
    "h5ad": ("h5py", "anndata"),
    "zarr": ("zarr", "anndata"),
    "10x": ("h5py", "anndata"),
    "cool": ("h5py", "cool"),
    "mat": ("h5py", "matlab"),
}


def library_for(format: str) -> Any:
    library, extra = _LIBRARIES[format]
    return optional_module(library, f"The {format} format", extra)


def open_zarr(place: Place, mode: str, version: str | None = None, **options: Any) -> Any:
    zarr = library_for("zarr")
    from dsparse.io.access.zarr_store import PlaceStore  # which imports zarr

    # Zarr takes a string with :: in it for a chain of URLs, and would clear another folder.
    store = Path(place.url) if place.is_local else PlaceStore(place, version)
    # Consolidated metadata is only a copy, and goes stale when a program adds an array.
    return zarr.open_group(store, mode=mode, use_consolidated=False, **options)


def _group_version(folder: Place) -> Info | None:
    """Of the top group's file, which is the first to go when a folder is replaced."""
    if folder.protocol in urls.WEB:  # whose replies may differ each time
        return None
    for name in ZARR_GROUP_FILES:
        if info := (folder / name).info_or_none():
            return info
    folder.info()  # raises if the whole folder is missing
    if any(map(is_marker, folder.listing())):
        raise unfinished(folder)
    return None


class Container(NamedTuple):
    format: str
    place: Place
    identity: File | str  # for task keys; a folder has no version, so it gets a random token

    @staticmethod
    def at(path: str, format: str, options: Mapping[str, Any] | None) -> "Container":
        library_for(format)
        identity = uuid.uuid4().hex if format == "zarr" else File.at(path, options)
        return Container(format, Place.at(path, options), identity)

    @property
    def path(self) -> str:
        return self.place.name

    @contextmanager
    def root(self) -> Iterator[Any]:
        """The root group. Errors raised inside the `with` block get the container's path.

        A generator must not yield inside the block, which may have paused the garbage collector.
        """
        with blaming(self.path, *_DAMAGE), ExitStack() as stack:
            if isinstance(self.identity, File):
                handle = stack.enter_context(self.identity.open())
                source = self.path if self.place.is_local else handle
                if source is handle:
                    stack.enter_context(collector_paused())
                yield stack.enter_context(library_for(self.format).File(source, "r"))
                return
            version = _group_version(self.place)
            yield open_zarr(self.place, "r", f"{self.identity} {version}")
            if _group_version(self.place) != version:  # its missing chunks were read as zeros
                raise ValueError("it was replaced while it was being read")


def is_array(member: Any) -> bool:
    return hasattr(member, "dtype")


def text_of(attribute: Any) -> str:
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else str(attribute)


def clean_key(key: Any) -> str:
    if not isinstance(key, str):
        raise TypeError(f"key must be a string such as 'raw/X', not {key!r}")
    return key.strip("/")


def vector(group: Any, name: str, kinds: str) -> Any:
    """The 1-D array `group[name]`, whose `dtype.kind` must be in `kinds`."""
    array = group.get(name)
    if not is_array(array) or len(array.shape) != 1:
        raise ValueError(f"{group.name} has no array {name!r} with one axis")
    if array.dtype.kind not in kinds:
        wanted = "integers" if kinds == "iu" else "numbers"
        raise TypeError(f"{array.name} holds dtype {array.dtype}, where {wanted} are needed")
    return array
