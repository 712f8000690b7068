"""The options of reading a table, and the first lines that they select."""

import re
from collections.abc import Sequence
from typing import Any, TypedDict

from dsparse.common.arguments import integer, one_of
from dsparse.io.formats.tables.layout import Head, find_delimiter
from dsparse.io.text.batches import Text
from dsparse.io.text.columns import DOUBLE_COLON

# What the first lines of another kind of file look like, and the option that reads it.
_OTHER_FORMATS = {
    r"(?i)\s*%+matrixmarket\s": "the mtx format; pass format='mtx'",
    r"\s*[-+\d.,]+(\s+qid:\d+)?\s+\d+:[-+\d.eE]+(\s+\d+:|\s*#|\s*$)": (
        "the svmlight format; pass format='svmlight'"
    ),
}


class NumberOptions(TypedDict, total=False):
    """The options for a file whose coordinates are all numbers."""

    shape: Any
    values: bool | None
    index_base: int | None
    duplicates: Any
    missing: str
    header: bool | None
    delimiter: str | None
    decimal: str | None
    comments: str | None
    skip_rows: int
    encoding: str | None
    key: str | None


class Options(NumberOptions, total=False):
    columns: Sequence[str | int] | None
    square: bool | None
    labels: bool | None
    symmetric: bool | None
    layout: str


def as_delimiter(delimiter: Any) -> str:
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter not in ",;:|\t ":
        raise ValueError(f"delimiter must be one of , ; : | a tab or a space, not {delimiter!r}")
    return delimiter


def read_head(text: Text, format: str, options: Options) -> tuple[Head, str | None]:
    """The first lines and their delimiter. Checks the options that every layout takes."""
    comments = options.get("comments")
    if comments is not None and (not isinstance(comments, str) or re.search(r'[\w\s"]', comments)):
        rule = "comments must be the marks that start one, such as '#'"
        raise ValueError(f"{rule}, not {comments!r}")
    if (decimal := options.get("decimal")) is not None:
        one_of(decimal, "decimal", (".", ","))
    one_of(options.get("missing", "error"), "missing", ("error", "skip"))
    one_of(options.get("layout", "coordinate"), "layout", ("coordinate", "dense"))
    skip_rows = integer(options.get("skip_rows", 0), "skip_rows", 0)
    head = Head(text, "#%" if comments is None else comments, skip_rows)
    if (delimiter := options.get("delimiter")) == DOUBLE_COLON:
        return head, delimiter
    if delimiter is not None:
        return head, as_delimiter(delimiter).strip(" ") or None
    for line, content in enumerate(head.lines[:10].to_pylist()):
        for pattern, remedy in _OTHER_FORMATS.items():
            if re.match(pattern, content):
                raise head.error(line, f"this looks like {remedy}, or delimiter= if it is a table")
        if re.fullmatch(r"\d+(::[^:\s,;|]+)+\s*", content):
            raise head.error(line, "the fields have :: between them; pass delimiter='::'")
    return head, find_delimiter(head, format)
