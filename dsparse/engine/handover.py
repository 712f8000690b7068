"""An expression's plan, for Dask to run or inspect.

Dask asks for a graph in order to wait for it, cancel it or run it later, often from a client's
event loop. So planning must not wait for unfinished blocks, nor for anything in that loop.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dsparse.engine.planning import plan_and_warn, plan_node
from dsparse.model.grid import Grid
from dsparse.model.machine import default_client
from dsparse.model.node import Node, bottom_up
from dsparse.model.settings import rewrites_are_on, task_memory_setting
from dsparse.rewrites.rules import with_inputs
from dsparse.run.execute import WouldRunError
from dsparse.run.graph import Graph
from dsparse.run.queueing import exported_graph


def futures_under(root: Node) -> dict[Any, Any]:
    return {future.key: future for node in bottom_up([root]) for future in node.futures}


def _is_unfinished(node: Node) -> bool:
    return any(future.status != "finished" for future in node.futures)


def _without_queries(root: Node, applies: Callable[[Node], bool]) -> Node:
    copies: dict[Node, Node] = {}
    for node in bottom_up([root]):
        inputs = tuple([copies[child] for child in node.inputs])
        if inputs != node.inputs:
            copies[node] = with_inputs(node, inputs)
        else:
            copies[node] = node.without_queries() if applies(node) else node
    return copies[root]


def plan_without_waiting(root: Node) -> tuple[Node, Grid]:
    """An equal expression and its grid, which rests on estimates where counts would need a wait."""
    root = _without_queries(root, _is_unfinished)
    with suppress(WouldRunError):
        return root, plan_and_warn(root)
    root = _without_queries(root, bool)
    return root, plan_and_warn(root)


async def settle(root: Node) -> None:
    """Wait for an expression's futures. If it is a persisted tensor, also count its blocks."""
    if futures := list(futures_under(root).values()):
        await sys.modules["distributed"].wait(futures)
        if root.is_resident and all(future.status == "finished" for future in futures):
            await asyncio.to_thread(plan_node, root)


def _conditions() -> tuple[Any, ...]:
    return default_client() is None, task_memory_setting(), rewrites_are_on()


class Handover:
    """Dask asks for a graph and then for its keys, which must agree even if workers have come."""

    def __init__(self, node: Node) -> None:
        self._node, self._futures = node, futures_under(node)
        self._last: tuple[tuple[Any, ...], Grid, Graph] | None = None

    def _renewed(self) -> tuple[tuple[Any, ...], Grid, Graph]:
        self._node, grid = plan_without_waiting(self._node)
        if self._last is None or self._last[:2] != (_conditions(), grid):
            # With every future, needed or not, since publishing a tensor keeps only those listed.
            self._last = _conditions(), grid, exported_graph(grid.parts.values()) | self._futures
        return self._last

    def graph(self) -> Graph:
        return self._renewed()[2]

    def grid(self) -> Grid:
        """That of the last graph, unless the scheduler or a setting has changed since."""
        is_current = self._last is not None and self._last[0] == _conditions()
        return (self._last if self._last and is_current else self._renewed())[1]
