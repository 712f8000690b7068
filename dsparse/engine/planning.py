"""From an expression to the grid of tasks that computes it."""

from dsparse.model.grid import Grid
from dsparse.model.node import Node
from dsparse.rewrites.simplify import simplify
from dsparse.run.execute import Options


def plan_node(node: Node, options: Options | None = None) -> Grid:
    """Rewrite the expression, and lower it for the scheduler that Dask's `options` select."""
    return simplify(node).plan_as_written(options)
