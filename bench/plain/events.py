"""The CNN with PyTorch: dense and channels-last, a frame at a time so that it stays in cache."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn import functional as nn


def network(x: Any, weights: dict[str, Any], is_submanifold: bool) -> Any:
    sites = x.any(dim=1, keepdim=True).float()
    for layer in range(3):
        if layer == 2:
            x, sites = nn.max_pool2d(x, 2), nn.max_pool2d(sites, 2)
        x = nn.conv2d(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], padding=1).relu_()
        if is_submanifold:
            x *= sites
    return x[0]


def main(file: Path, into: Path) -> None:
    torch.set_grad_enabled(False)
    events = dict(np.load(file))
    weights = {
        name: torch.from_numpy(array)
        for name, array in np.load(file.with_name("weights.npz")).items()
    }
    height, width = map(int, events["shape"])
    frame = (events["t"] - events["t"].min()) // 5000
    starts = np.searchsorted(frame, np.arange(frame.max() + 2, dtype=frame.dtype))
    cells = (events["y"].astype(int) * width + events["x"]) * 2 + events["p"]
    features: Any = {
        name: np.empty((len(starts) - 1, 32), "f4") for name in ("ordinary", "submanifold")
    }
    for number in range(len(starts) - 1):
        counts = np.bincount(cells[starts[number] : starts[number + 1]], None, height * width * 2)
        x = torch.from_numpy(counts.astype("f4")).view(1, height, width, 2).permute(0, 3, 1, 2)
        maps = {name: network(x, weights, name == "submanifold") for name in features}
        for name, y in maps.items():
            features[name][number] = y.mean(dim=(1, 2)).numpy()
        if number == (len(starts) - 1) // 2:
            figure = Figure((12, 3.4), layout="constrained")
            for ax, image in zip(figure.subplots(1, 3), [x[0], *maps.values()], strict=True):
                ax.imshow(image.amax(dim=0), cmap="magma")
            figure.savefig(into / "events.png")
    np.savez(into / "features.npz", **features)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
