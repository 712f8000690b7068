"""Values as spreadsheets write them: with decimal commas, grouped thousands, or TRUE and FALSE."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.formats.tables.layout import is_number
from dsparse.io.text.numbers import refuse_matches

_SPACING = " '\xa0\u202f"
FIGURES = re.compile(rf"[-+\u2212]?\d[\d.,{_SPACING}]*")  # a number, in any of these notations


def grouped(marks: str) -> str:
    """A pattern for numbers whose thousands one of these marks may separate."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+"


def _ungrouped(cells: pa.Array, marks: str, decimals: str) -> pa.Array:
    is_grouped = pc.match_substring_regex(cells, f"{grouped(marks)}{decimals}$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, f"[{marks}]", ""), cells)


@dataclass(frozen=True)
class Notation:
    delimiter: str | None
    decimal: str | None  # None if the head did not show the mark
    has_thousands: bool  # whether the other mark may separate thousands

    @staticmethod
    def of(delimiter: str | None, decimal: str | None, values: Iterable[str]) -> "Notation":
        """By default the decimal mark is the first in `values` that cannot separate thousands."""
        marks = (
            mark
            for cell in values
            for mark in ".,"
            if mark in cell and is_number(cell) and not re.match(grouped(mark) + "$", cell)
        )
        return Notation(delimiter, decimal or next(marks, None), decimal is not None)

    def plain(self, cells: pa.Array) -> pa.Array:
        """The values with a decimal point, no thousands separator, and digits for booleans."""

        def has(text: str) -> bool:
            return bool(pc.any(pc.match_substring(cells, text)).as_py())

        if has("E") or has("e"):
            lower = pc.ascii_lower(cells)
            for word, digit in (("true", "1"), ("false", "0")):
                cells = pc.if_else(pc.equal(lower, word), digit, cells)
        if pc.any(pc.match_substring_regex(cells, f"[{_SPACING}]")).as_py():
            cells = _ungrouped(cells, _SPACING, r"([.,]\d*)?")
        if has(".") and has(","):  # a number with both marks shows which is which
            for mark, other in (".,", ",."):
                if self.decimal != other:
                    cells = _ungrouped(cells, other, rf"\{mark}\d+")
        other = {".": ",", ",": ".", None: ""}[self.decimal]
        if other and has(other):
            fault = f"has {other!r} where the decimal mark is {self.decimal!r}"
            if self.has_thousands:
                cells = _ungrouped(cells, other, "")
            else:
                fault += f"; decimal={self.decimal!r} allows it between thousands"
            refuse_matches(cells, rf"\d\{other}|\{other}\d", "value", fault)
        if self.decimal is None:
            doubtful = "." if self.delimiter == ";" else ","
            if has(doubtful):
                fault = "may have decimals or thousands; pass decimal='.' or decimal=','"
                refuse_matches(cells, grouped(doubtful) + r"($|[.,])", "value", fault)
        if self.decimal != "." and has(","):
            return pc.replace_substring_regex(cells, r"^([^,.]*),(\d[^,.]*)$", r"\1.\2")
        return cells
