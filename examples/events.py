"""An event camera's recording through a small CNN, ordinary and submanifold.

Writes features.npz, with each frame's mean features from the `ordinary` and the `submanifold`
network, and events.png, which shows one frame and both responses to it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure  # needs the plot extra

import command
import dsparse as ds
import generated


def read_events(path: str) -> dict[str, Any]:
    return dict(np.load(path)) if Path(path).suffix == ".npz" else {}


def frames_of(events: Mapping[str, Any], microseconds: int = 5000) -> ds.Tensor:
    """(frame, polarity, y, x) counts of events."""
    if not all(name in events for name in (*"txyp", "shape")) or not len(events["t"]):
        raise SystemExit("A recording is an .npz of t, x, y, p and shape, with at least one event.")
    frame = ((events["t"] - events["t"].min()) // microseconds).astype(np.int64)
    coords = frame, (events["p"] > 0).astype(np.uint8), events["y"], events["x"]
    return ds.from_coo(coords, 1, (int(frame.max()) + 1, 2, *events["shape"]), dtype="float32")


def network(x: ds.Tensor, weights: Mapping[str, Any], is_submanifold: bool) -> ds.Tensor:
    """A submanifold network computes only where there are events, so its sites never spread."""
    sites = x.any(axis=1, keepdims=True)
    for layer in range(3):
        if layer == 2:
            x, sites = ds.max_pool2d(x, 2), ds.max_pool2d(sites, 2)
        weight, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
        x = ds.relu(ds.conv2d(x, weight, bias, padding=1, mask=sites if is_submanifold else None))
    return x


def draw(images: Mapping[str, ds.Tensor], path: Path) -> None:
    figure = Figure((12, 3.4), layout="constrained")
    for ax, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        ax.imshow(image.max(axis=0).to_numpy(), cmap="magma")
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "an .npz of t (µs), x, y, p and shape", 200, "frames of 5 ms")
    parser.add_argument("--weights", help="an .npz of 0.weight, 0.bias, ... 2.bias; else random")
    with command.running(parser, words) as args:
        x = frames_of(read_events(args.file) if args.file else generated.events(args.size))
        weights = dict(np.load(args.weights)) if args.weights else generated.layers()
        x = x.persist()
        maps = {"ordinary": network(x, weights, False), "submanifold": network(x, weights, True)}
        features: Any = {name: y.mean(axis=(2, 3)).to_numpy() for name, y in maps.items()}
        np.savez(args.into / "features.npz", **features)
        shown = {name: y[len(x) // 2] for name, y in {"events": x, **maps}.items()}
        draw(shown, args.into / "events.png")
    print(f"{len(x):,} frames with {x.nnz:,} active cells; see {args.into / 'events.png'}")


if __name__ == "__main__":
    main()
