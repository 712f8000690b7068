"""From the path that a user gives to what a format reads: a file, a folder or a member."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from dsparse.io.access import urls
from dsparse.io.access.files import File
from dsparse.io.access.places import Place
from dsparse.io.common.archives import is_archive, is_zip, members
from dsparse.io.formats.tenx.names import matrix_prefixes, names_in
from dsparse.io.registry import FORMATS, format_of, named_format


class Source(NamedTuple):
    path: str
    format: str
    options: dict[str, Any]  # the format's
    storage_options: Mapping[str, Any] | None


def locate(
    path: str,
    format: str | None,
    options: Mapping[str, Any],
    storage_options: Mapping[str, Any] | None,
) -> Source:
    options, format = dict(options), None if format is None else format_of(path, format)
    if (split := _cooler_uri(path, format)) is not None:
        if "key" in options:
            raise ValueError(f"{urls.shown(path)} names a key after ::, so it takes no key=")
        path, options["key"] = split
    if is_archive(path) and (format is None or FORMATS[format].is_text):
        return _in_archive(path, format, options, storage_options)
    if format is None and named_format(path) is None and _is_10x_folder(path, storage_options):
        format = "10x"
    format = format_of(path, format)
    if FORMATS[format].is_text and options.get("key") is not None:
        raise TypeError(f"{urls.shown(path)} is no archive, so reading it takes no option key=")
    return Source(path, format, options, storage_options)


def _cooler_uri(path: str, format: str | None) -> tuple[str, str] | None:
    """The file and the key of `x.mcool::/resolutions/1000`."""
    file, _, key = path.rpartition("::")
    is_chain = "://" in key or file.rpartition("::")[2].startswith(("zip://", "tar://"))
    if not file or is_chain or os.path.exists(path):
        return None
    is_cooler = named_format(file) == "cool" or (format == "cool" and key.startswith("/"))
    return (file, key) if is_cooler else None


def _is_10x_folder(path: str, storage_options: Mapping[str, Any] | None) -> bool:
    place = Place.at(path, storage_options)
    return place.protocol not in urls.WEB and bool(matrix_prefixes(names_in(place)))


def _in_archive(
    path: str,
    format: str | None,
    options: dict[str, Any],
    storage_options: Mapping[str, Any] | None,
) -> Source:
    file, key, names = File.at(path, storage_options), options.get("key"), []
    with closing(members(file)) as listed:
        for name, _ in listed:
            folder, base = posixpath.split(name)
            # SuiteSparse puts right-hand sides and coordinates beside NAME/NAME.mtx.
            is_main = format in (None, "mtx") and base == f"{posixpath.basename(folder)}.mtx"
            if name == key or (key is None and is_main and base != "matrix.mtx"):
                names, key = [name], name
                break
            names.append(name)
    named = [name for name in names if name == key or name.endswith(f"/{key}")]
    if format is None and not named and matrix_prefixes(names):
        return Source(path, "10x", options, storage_options)
    data = [name for name in names if not posixpath.basename(name).lower().startswith("readme")]
    known = [x for x in data if (own := named_format(f"./{x}")) and format in (None, own)] or data
    if len(found := known if key is None else named) != 1:
        fault = f"holds {len(known)} files of data" if key is None else f"has no one file {key!r}"
        raise ValueError(f"{file.path} {fault}" + f"; pass key=, one of {data[:20]}" * bool(data))
    (name,), format = found, format_of(f"./{found[0]}", format)
    if FORMATS[format].is_text:
        return Source(path, format, {**options, "key": name}, storage_options)
    if not is_zip(path):
        raise ValueError(f"{file.path} holds {name!r}, but only text is read from a tar; unpack it")
    options.pop("key", None)
    # In a chain of URLs, each link's options are under its protocol.
    chained = storage_options and {file.place.protocol: storage_options}
    return Source(f"zip://{name}::{file.place.url}", format, options, chained)
