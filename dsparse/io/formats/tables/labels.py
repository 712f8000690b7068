"""Text labels in tables. A spreadsheet must never take one that is written for a formula."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.common.arguments import is_sequence
from dsparse_blocks.core.dtypes import Shape

# What gets an apostrophe in front. So does what has one already, so that reading can undo it.
_RISKY = "'*[-=+@\\s\uff0d\uff1d\uff0b\uff20]"


def quoted(labels: pa.Array) -> pa.Array:
    """The labels as fields that hold text and nothing else."""
    guarded = pc.replace_substring_regex(labels, f"(?s)^({_RISKY}.*)$", r"'\1")
    mark, nothing = pa.scalar('"', labels.type), pa.scalar("", labels.type)
    return pc.binary_join_element_wise(
        mark, pc.replace_substring(guarded, '"', '""'), mark, nothing
    )


def composed(cells: pa.Array) -> pa.Array:
    """An accent that is a character of its own, as macOS writes it, joins its letter."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    return pc.utf8_normalize(cells, "NFC")


def unguarded(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"(?s)^'({_RISKY}.*)$", r"\1")


def in_order(labels: Sequence[pa.Array]) -> pa.Array:
    """The distinct labels, sorted: as numbers if all are made of digits, else by code point."""
    distinct = pc.unique(pa.chunked_array(labels, pa.large_string()))
    distinct = distinct.take(pc.sort_indices(distinct))
    if pc.all(pc.ascii_is_decimal(distinct)).as_py():
        return distinct.take(pc.sort_indices(pc.binary_length(distinct)))
    return distinct


def as_labels(labels: Any, shape: Shape) -> tuple[pa.Array | None, ...]:
    """From a sequence or None for each axis, or from one sequence of strings for them all."""
    if labels is None:
        return (None,) * len(shape)
    if isinstance(labels, str | bytes) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels must be a sequence, or one for each axis, not {labels!r}")
    is_nested = is_sequence(labels) and len(labels) == len(shape)
    is_nested = is_nested and not any(np.isscalar(own) for own in labels)
    arrays = []
    for axis, (own, size) in enumerate(
        zip(labels if is_nested else [labels] * len(shape), shape, strict=True)
    ):
        if own is not None and len(own) != size:
            raise ValueError(f"labels has {len(own)} for axis {axis}, whose size is {size}")
        arrays.append(None if own is None else _distinct_words(own, axis))
    return tuple(arrays)


def _distinct_words(labels: Any, axis: int) -> pa.Array:
    words = ["" if own is None else str(own) for own in labels]
    seen = {""}
    for word in words:
        read = unicodedata.normalize("NFC", word.rstrip().replace("\r\n", "\n").replace("\r", "\n"))
        if read in seen:
            raise ValueError(
                f"labels has {word!r} on axis {axis}, which is blank or repeats another, so the "
                "file could not be read back"
            )
        seen.add(read)
    return pa.array(words, pa.large_string())
