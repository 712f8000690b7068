"""Several files that are read as one tensor, end to end along an axis."""

import errno
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dsparse.common.arguments import as_axis
from dsparse.io.access import urls
from dsparse.io.access.places import Place
from dsparse.io.locating import Source
from dsparse.io.registry import handler, has_labels, keywords_of
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.model.node import Node
from dsparse_blocks.core.dtypes import Array

Path = str | os.PathLike[str]
Labels = tuple[Array | None, ...]


def expanded(paths: Path | Sequence[Path], storage_options: Mapping[str, Any] | None) -> list[str]:
    """The paths in order, with each pattern replaced by its sorted matches."""
    listed: list[Any] = [paths]
    if isinstance(paths, Iterable) and not isinstance(paths, str | bytes | os.PathLike):
        listed = list(paths)
    if not listed:
        raise ValueError("The list of paths is empty")
    return [match for path in listed for match in _matches(os.fsdecode(path), storage_options)]


def _matches(path: str, storage_options: Mapping[str, Any] | None) -> list[str]:
    file, separator, key = path.rpartition("::")
    if "://" not in path and file and not os.path.exists(path) and glob.has_magic(file):
        return [match + separator + key for match in _matches(file, storage_options)]
    if not glob.has_magic(urls.named_path(path)):
        return [path]
    place = Place.at(path, storage_options)
    if place.protocol in urls.WEB or place.info_or_none():
        return [path]
    if place.is_local:
        # Not place.url, since the working directory's name may hold brackets.
        found = glob.glob(os.path.expanduser(urls.local_path(path) or ""), recursive=True)
    else:
        head, _, tail = urls.split(path)
        found = [head + name + tail for name in place.request(lambda fs, inner: fs.glob(inner))]
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No file has this name or matches it", place.name)
    return sorted(found)


def labels_of(source: Source) -> Labels:
    common = {"storage_options": source.storage_options}
    return tuple(handler("read_labels", source.format, common, source.options)(source.path))


def joined_labels(sources: Sequence[Source], labels: Sequence[Labels], axis: Any) -> Labels:
    """The labels of the joined tensor. Along every other axis, the files must agree."""
    if len(set(map(len, labels))) > 1:
        raise ValueError("The files cannot be joined, since they differ in their number of axes")
    axis, joined = as_axis(axis, len(labels[0])), []
    for at, by_file in enumerate(zip(*labels, strict=True)):
        known = [pair for pair in zip(sources, by_file, strict=True) if pair[1] is not None]
        if at == axis:
            joined.append(np.concatenate(by_file) if len(known) == len(sources) else None)
            continue
        for source, names in known[1:]:
            if not np.array_equal(names, known[0][1], equal_nan=names.dtype.kind == "f"):
                fault = f"their labels along axis {at} differ, or are in another order"
                raise _mismatch(known[0][0], source, axis, fault)
        joined.append(known[0][1] if known else None)
    return tuple(joined)


def check_joinable(sources: Sequence[Source], nodes: Sequence[Node], axis: int) -> None:
    """Refuse files in which a position along another axis does not mean the same."""
    first, bases = nodes[0].shape, list(map(_index_base, nodes))
    for source, node, base in zip(sources, nodes, bases, strict=True):
        if None not in (base, bases[0]) and base != bases[0]:
            fault = f"they seem to count from {bases[0]} and from {base}; pass index_base="
            raise _mismatch(sources[0], source, axis, fault)
        sizes = (size for at, size in enumerate(node.shape) if at != axis)
        if len(node.shape) != len(first) or tuple(sizes) != first[:axis] + first[axis + 1 :]:
            fault = f"their shapes are {first} and {node.shape}"
            if not axis and all(other.format == "svmlight" for other in sources):
                fault += f"; pass shape=(None, {max(other.shape[1] for other in nodes)})"
            raise _mismatch(sources[0], source, axis, fault)
    if labelled := [_for_labels(source) for source in sources if has_labels(source.format)]:
        joined_labels(labelled, list(map(labels_of, labelled)), axis)


def _index_base(node: Node) -> int | None:
    return node.reader.index_base if isinstance(node, Shuffled) else None


def _for_labels(source: Source) -> Source:
    accepted = keywords_of("read_labels", source.format)
    return source._replace(options={k: v for k, v in source.options.items() if k in accepted})


def _mismatch(first: Source, other: Source, axis: int, fault: str) -> ValueError:
    names = f"{urls.shown(first.path)} and {urls.shown(other.path)}"
    return ValueError(f"{names} cannot be joined along axis {axis}: {fault}")
