"""Breadth-first search and Dijkstra's method, from distinct `sources`."""

import numpy as np

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.machine import either, prefetch


@kernel
def breadth_first(
    indptr: Array, indices: Array, sources: Array, work_seen: Array, work_queue: Array, out: Array
) -> None:
    """out[v] = the fewest edges from a source to v. It is left alone for unreached nodes.

    `work_seen` starts as zeros. `work_queue` has room for one more than the nodes.
    """
    head, tail, level = 0, len(sources), 0
    for place in range(tail):
        work_queue[place], work_seen[at(sources[place])] = sources[place], 1
    while head < tail:
        stop = tail
        for place in range(head, stop):
            u = at(work_queue[at(place)])
            out[u] = level
            if place + 4 < tail:
                prefetch(indices, indptr[at(work_queue[at(place + 4)])])
            for p in range(at(indptr[u]), at(indptr[u + at(1)])):
                v = at(indices[p])
                if not work_seen[v]:
                    work_queue[at(tail)], work_seen[v] = v, 1
                    tail += 1
        head, level = stop, level + 1


@inlined
def _move(keys: Array, heap: Array, places: Array, place: int, key: float, node: int) -> None:
    keys[at(place)], heap[at(place)], places[at(node)] = key, node, place


@inlined
def _sift_up(keys: Array, heap: Array, places: Array, place: int, key: float, node: int) -> None:
    while place and keys[at((place - 1) >> 2)] > key:
        parent = (place - 1) >> 2
        _move(keys, heap, places, place, keys[at(parent)], heap[at(parent)])
        place = parent
    _move(keys, heap, places, place, key, node)


@inlined
def _drop_top(keys: Array, heap: Array, places: Array, size: int) -> None:
    """Leaves `size` nodes. Keys past them are inf, so that four children can always be compared."""
    key, node, place = keys[at(size)], heap[at(size)], 0
    keys[at(size)] = np.inf
    while 4 * place + 1 < size:
        first = 4 * place + 1
        left = first + (keys[at(first + 1)] < keys[at(first)])
        right = first + 2 + (keys[at(first + 3)] < keys[at(first + 2)])
        child = either(keys[at(right)] < keys[at(left)], right, left)
        if keys[at(child)] >= key:
            break
        _move(keys, heap, places, place, keys[at(child)], heap[at(child)])
        place = child
    if size:
        _move(keys, heap, places, place, key, node)


@kernel
def dijkstra(
    indptr: Array,
    indices: Array,
    weights: Array,
    sources: Array,
    work_keys: Array,
    work_heap: Array,
    work_places: Array,
    out: Array,
) -> None:
    """out[v] = the least sum of weights from a source to v. No weight is negative or NaN.

    `out` and `work_keys` start as inf, and the latter is four longer. The heap is four-way: it
    lists nodes with their keys, and `work_places` says where each node is.
    """
    size = len(sources)
    for place in range(size):
        out[at(sources[place])] = 0
        _move(work_keys, work_heap, work_places, place, 0.0, sources[place])
    while size:
        u, distance = at(work_heap[0]), work_keys[0]
        start, stop, size = at(indptr[u]), at(indptr[u + at(1)]), size - 1
        prefetch(indices, start)
        prefetch(weights, start)
        _drop_top(work_keys, work_heap, work_places, size)
        for p in range(start, stop):
            v, offer = indices[p], distance + weights[p]
            if offer < out[at(v)]:
                is_new = out[at(v)] == np.inf
                place = size if is_new else work_places[at(v)]
                out[at(v)], size = offer, size + is_new
                _sift_up(work_keys, work_heap, work_places, place, offer, v)
