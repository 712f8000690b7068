"""Generated ultra-sparse inputs, as the NumPy coordinates and values that `from_coo` takes."""

import numpy as np

from dsparse.common.arguments import integer
from dsparse_blocks.core.dtypes import Array

_TRACK_STEPS = 500
_TRACKS_PER_COLLISION = 8
_MAX_CURVATURE = 1 / 150  # radians a step

COMMUNITY_NODES = 200
_COMMUNITY_LINKS = 400
_OUTWARD_SHARE = 0.1


def particle_tracks(side: int, tracks: int, seed: int) -> tuple[Array, Array]:
    """The hits of charged particles on a detector of `side` x `side` pixels.

    Eight tracks leave each collision, as arcs of 500 one-pixel steps that the edge may cut.
    Gives the (2, n) rows and columns, unique and in C order, and a positive float32 for each.
    """
    side, tracks = integer(side, "side", 1), integer(tracks, "tracks", 0)
    rng = np.random.default_rng(seed)
    collisions = rng.uniform(0, side, (2, -(-tracks // _TRACKS_PER_COLLISION), 1))
    origins = collisions[:, np.arange(tracks) // _TRACKS_PER_COLLISION]
    curvature = rng.uniform(-_MAX_CURVATURE, _MAX_CURVATURE, (tracks, 1))
    heading = rng.uniform(0, 2 * np.pi, (tracks, 1)) + curvature * np.arange(_TRACK_STEPS)
    steps = np.stack([np.sin(heading), np.cos(heading)])
    pixels = np.floor(origins + steps.cumsum(axis=-1)).astype(np.int64).reshape(2, -1)
    coords = _unique(pixels[:, ((pixels >= 0) & (pixels < side)).all(axis=0)])
    return coords, rng.uniform(0.5, 2, len(coords[0])).astype(np.float32)


def community_links(nodes: int, communities: int, seed: int) -> tuple[Array, Array]:
    """The links of a graph in which only a few runs of 200 ids, the communities, are in use.

    Each has about 400 links, a tenth of which lead to another. Gives the (2, n) sources and
    targets, unique and in C order, and a positive float64 weight for each.
    """
    nodes = integer(nodes, "nodes", COMMUNITY_NODES)
    communities = integer(communities, "communities", 1)
    rng = np.random.default_rng(seed)
    first_ids = rng.integers(nodes // COMMUNITY_NODES, size=communities) * COMMUNITY_NODES
    home = first_ids.repeat(_COMMUNITY_LINKS)
    away = np.where(rng.random(len(home)) < _OUTWARD_SHARE, rng.choice(first_ids, len(home)), home)
    coords = _unique(np.stack([home, away]) + rng.integers(COMMUNITY_NODES, size=(2, len(home))))
    return coords, rng.uniform(0.5, 2, len(coords[0]))


def _unique(coords: Array) -> Array:
    ordered: Array = coords[:, np.lexsort(coords[::-1])]
    return np.ascontiguousarray(ordered[:, np.diff(ordered, prepend=-1).any(axis=0)])
