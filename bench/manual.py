"""Putting measured tables into the manual, each in place of the one after its marker."""

import re
from collections.abc import Sequence
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def with_tables(page: str, suite: str, tables: Sequence[str]) -> str:
    """The suite's nth table follows the line `<!-- suite n -->`. One with no marker is left out."""
    if f"<!-- {suite} " not in page:
        raise SystemExit(f"{PAGE.name} has no table that is marked <!-- {suite} 1 -->")
    for number, table in enumerate(tables, 1):
        marker = f"<!-- {suite} {number} -->\n"
        if match := re.search(rf"{marker}(\|.*\n)*", page):
            page = page[: match.start()] + marker + table + page[match.end() :]
    return page


def write(suite: str, tables: Sequence[str]) -> None:
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), suite, tables), "utf-8")
