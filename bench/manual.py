"""Putting measured tables into the manual, each in place of the one after its marker."""

import re
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "docs"


def with_tables(page: str, suite: str, tables: Sequence[str]) -> str:
    """The suite's nth table follows the line `<!-- suite n -->`. One with no marker is left out."""
    for number, table in enumerate(tables, 1):
        marker = f"<!-- {suite} {number} -->\n"
        if match := re.search(rf"{marker}(\|.*\n)*", page):
            page = page[: match.start()] + marker + table + page[match.end() :]
    return page


def write(suite: str, tables: Sequence[str]) -> None:
    pages = {path: path.read_text("utf-8") for path in FOLDER.glob("*.md")}
    marked = [path for path, page in pages.items() if f"<!-- {suite} " in page]
    if not marked:
        raise SystemExit(f"No page in {FOLDER} has a table that is marked <!-- {suite} 1 -->")
    for path in marked:
        path.write_text(with_tables(pages[path], suite, tables), "utf-8")
