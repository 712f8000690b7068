"""Text labels in tables, written so that no spreadsheet takes a label for a formula."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.common.arguments import is_sequence
from dsparse.io.text.numbers import refuse_matches
from dsparse_blocks.core.dtypes import Shape

# A label that starts like this gets an apostrophe in front. Apostrophes that it has already are
# skipped over, so that reading can always remove exactly one.
_RISKY = "'*[-=+@\\s\uff0d\uff1d\uff0b\uff20]"


def quoted(labels: pa.Array) -> pa.Array:
    """The labels as fields that hold text and nothing else."""
    guarded = pc.replace_substring_regex(labels, f"(?s)^({_RISKY}.*)$", r"'\1")
    mark, nothing = pa.scalar('"', labels.type), pa.scalar("", labels.type)
    escaped = pc.replace_substring(guarded, '"', '""')
    return pc.binary_join_element_wise(mark, escaped, mark, nothing)


def as_text_labels(cells: pa.Array) -> pa.Array:
    """The labels that a file's cells stand for. Raises BadRow."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        fault = "has bytes that are not text; pass encoding=, such as 'cp1252'"
        refuse_matches(cells, "\ufffd", "label", fault)
        # macOS writes an accent as a separate character. Older releases of Arrow cannot join them.
        encoded = cells.dictionary_encode()
        joined = [unicodedata.normalize("NFC", word) for word in encoded.dictionary.to_pylist()]
        cells = pa.array(joined, cells.type).take(encoded.indices)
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
    """Each axis's labels, from a sequence or None for each axis or one sequence for them all."""
    if labels is None:
        return (None,) * len(shape)
    if isinstance(labels, str | bytes) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels must be a sequence, or one for each axis, not {labels!r}")
    may_nest = is_sequence(labels) and len(labels) == len(shape)
    by_axis = labels if may_nest and not any(map(np.isscalar, labels)) else [labels] * len(shape)
    arrays = []
    for axis, (words, size) in enumerate(zip(by_axis, shape, strict=True)):
        if words is not None and len(words) != size:
            raise ValueError(f"labels has {len(words)} for axis {axis}, whose size is {size}")
        arrays.append(None if words is None else _distinct_words(words, axis))
    return tuple(arrays)


def _distinct_words(labels: Any, axis: int) -> pa.Array:
    words = ["" if label is None else str(label) for label in labels]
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
