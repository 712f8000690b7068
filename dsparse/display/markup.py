"""HTML in which text stays text: whatever is not made by `tag` is escaped."""

import html

# Translucent grey and inherited text colours suit a light page and a dark one.
RULE = "1px solid rgba(128,128,128,.35)"
FONT = "font-family:system-ui,sans-serif;font-size:13px;line-height:1.4"
FAINT = "opacity:.7"


class Markup(str):
    """Finished HTML."""


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. An underscore in an attribute's name stands for a hyphen."""
    pairs = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(child if isinstance(child, Markup) else _as_text(child) for child in children)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


def _as_text(text: str) -> str:
    # A notebook typesets what lies between two dollar signs, unless elements separate them.
    return html.escape(text).replace("$", "<span>$</span>")


def cell(*children: str, heading: bool = False, align: str = "left", wrap: bool = False) -> Markup:
    """A table's cell. Its style is explicit, to override the notebook's table style."""
    style = (
        f"text-align:{align};vertical-align:top;padding:3px 10px;border-bottom:{RULE};"
        f"white-space:{'normal' if wrap else 'nowrap'}"
    )
    return tag("th" if heading else "td", *children, style=style)


def table(*rows: list[Markup]) -> Markup:
    lines = [tag("tr", *row, style="background:none") for row in rows]
    style = "border-collapse:collapse;table-layout:auto;margin:0;font-size:inherit;color:inherit"
    return tag("table", tag("tbody", *lines), style=style)
