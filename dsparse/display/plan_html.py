"""A plan in a notebook: a row for each step."""

from dsparse.display.markup import FAINT, FONT, Markup, cell, table, tag
from dsparse.display.words import format_shape, hedged
from dsparse.plan.explain import Plan, Step
from dsparse_blocks.memory import format_bytes

_WORDS = ("", "Operation", "Result", "Split")
_NUMBERS = ("Entries", "Blocks", "Tasks", "Moved", "Peak a task")


def plan_html(plan: Plan) -> str:
    headings = [
        *(cell(name, heading=True) for name in _WORDS),
        *(cell(name, heading=True, align="right") for name in _NUMBERS),
    ]
    steps = [_row(number, step) for number, step in enumerate(plan.steps, 1)]
    total = [cell(), cell("In all", heading=True), *[cell()] * 4, *_costs(plan, heading=True)]
    rewrites = [tag("div", f"Rewrite: {own}") for own in plan.rewrites]
    title = tag("div", tag("b", "Plan "), tag("span", f"for {plan.runs_on}", style=FAINT))
    body = tag("div", table(headings, *steps, total), style="overflow-x:auto;margin:4px 0")
    return str(tag("div", title, body, *rewrites, style=FONT))


def _costs(of: Plan | Step, heading: bool = False) -> list[Markup]:
    texts = (f"{of.tasks:,}", format_bytes(of.moved_bytes), format_bytes(of.peak_bytes))
    return [
        cell(text if of.tasks or heading else "", heading=heading, align="right") for text in texts
    ]


def _below(text: str) -> Markup:
    return tag("div", text, style=f"{FAINT};white-space:normal;max-width:32em")


def _row(number: int, step: Step) -> list[Markup]:
    entries, basis = hedged(step.entries, step.basis)
    return [
        cell(str(number), align="right"),
        cell(step.op),
        cell(format_shape(step.shape), _below(str(step.dtype))),
        cell(step.split or "", _below(step.reason)),
        cell(entries, _below(basis), align="right"),
        cell(f"{step.blocks:,}", align="right"),
        *_costs(step),
    ]
