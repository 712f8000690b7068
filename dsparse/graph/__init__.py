"""Algorithms on a graph whose edge from node i to node j is the cell a[i, j].

Each is a short program over the public operations, and holds a few NumPy values for each node in
this process. The edges stay where they are: here, on workers or in a store.

>>> ds.graph.bfs_levels(ds.eye(3, k=1), 0)
array([0, 1, 2])
"""

from dsparse.graph.components import connected_components
from dsparse.graph.levels import bfs_levels
from dsparse.graph.paths import shortest_paths
from dsparse.graph.ranking import pagerank
from dsparse.graph.triangle_counts import triangles

__all__ = ["bfs_levels", "connected_components", "pagerank", "shortest_paths", "triangles"]


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
