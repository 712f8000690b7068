"""KONECT's edge lists, whose first two lines state how to read them."""

import re

from dsparse.common.arguments import as_shape
from dsparse.interop.column_names import as_columns
from dsparse.io.formats.tables.layout import Head, usual_width
from dsparse.io.formats.tables.options import Options

# The kind of graph and of its weights; then perhaps the numbers of edges, rows and columns.
_STATEMENT = re.compile(r"% ?(sym|asym|bip)(?: \w+)?\n(?:% ?\d+ (\d{1,19}) (\d{1,19})\n)?")


def with_stated_options(head: Head, delimiter: str | None, options: Options) -> Options:
    """`options`, with what a KONECT file states in place of each that was not given."""
    lines = (re.sub(r"[\s,;]+", " ", line).strip() for line in head.lines[:10].to_pylist())
    if not (match := _STATEMENT.match("".join(f"{line}\n" for line in lines if line))):
        return options
    given: Options = {name: x for name, x in options.items() if x is not None}  # type: ignore[assignment]
    stated: Options = {"index_base": 1}
    width = max(usual_width(head.rows(delimiter)), 2)
    columns = as_columns(given.get("columns")) or [0, 1, 2][:width]
    if width == 4 and len(as_shape(given.get("shape", (0, 0)))) == 2:  # the fourth is a time
        stated["columns"] = columns
    ends = [key % width if isinstance(key, int) else key for key in columns[:2]]
    ndim = len(columns) - bool(given.get("values", len(columns) > 2))
    if ndim == 2 and ends in ([0, 1], [1, 0]):
        stated |= {"square": match[1] != "bip", "symmetric": match[1] == "sym"}
        keeps_ids = not given.get("labels") and given.get("index_base", 1) == 1
        if match[2] and keeps_ids:
            sizes = tuple(int(match[2 + int(end)]) for end in ends)
            stated["shape"] = (max(sizes),) * 2 if given.get("square") else sizes
    return stated | given
