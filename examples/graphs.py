"""PageRank, triangles and Markov clusters of a graph. Any weight but zero is an edge.

Writes graph.npz: the `nodes` that have an edge, their `ranks` and `clusters`, and the number of
`triangles`.
"""

from contextlib import suppress
from typing import Any

import numpy as np

import command
import dsparse as ds
import generated

TRICKLE = 2**-6.5  # flow below this fraction of a node's largest is dropped; smaller is slower


def markov_clusters(links: ds.Tensor, rounds: int = 30) -> Any:
    """Expands, prunes and inflates the flow until it converges. Its components are the clusters."""
    flow = ds.normalize(links | ds.eye(links.shape[0], dtype=bool), axis=1, ord=1).persist()
    for _ in range(rounds):
        spread = ds.matmul(ds.normalize(flow, axis=1, ord=np.inf), flow, threshold=TRICKLE)
        before, flow = flow, ds.normalize(spread**2, axis=1, ord=1).persist()
        if abs(flow - before).max() < 1e-6:
            break
    return ds.graph.connected_components(flow)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "an edge list or a square matrix", 100_000, "nodes")
    parser.add_argument("--columns", nargs="+", help="the headers of source, target and any weight")
    with command.running(parser, words) as args:
        options = {"columns": args.columns} if args.columns else {}
        edges = ds.read(args.file, **options) != 0 if args.file else generated.edges(args.size)
        labels = None
        with suppress(ValueError):  # only some formats have labels
            labels = ds.read_labels(args.file, **options)[0] if args.file else None
        if edges.shape != (len(edges), len(edges)):
            raise SystemExit(f"A graph's matrix must be square, but has shape {edges.shape}.")
        edges, nodes = ds.compact(edges.persist(), axis=(0, 1))
        edges, nodes = edges.persist(), nodes if labels is None else np.array([*labels[nodes]])
        ranks, triangles = ds.graph.pagerank(edges, tol=1e-9), ds.graph.triangles(edges).sum() // 3
        clusters = markov_clusters(edges | edges.T)
    np.savez(
        args.into / "graph.npz", nodes=nodes, ranks=ranks, triangles=triangles, clusters=clusters
    )
    print(f"{edges.nnz:,} edges, {triangles:,} triangles and {clusters.max() + 1:,} clusters")
    print("The nodes of highest rank:", nodes[np.argsort(-ranks)[:5]])


if __name__ == "__main__":
    main()
