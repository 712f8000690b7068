"""The stem and first stage of ResNet-18 on a frame of events, on a 100,000-square canvas.

    python examples/resnet18.py [EVENTS.npz] [--random-weights]

The model is plain PyTorch. Its dense input would take 120 GB, and its first layer's output 640 GB.
The pretrained weights need huggingface_hub and safetensors.
"""

import argparse
import time
from typing import Any

import numpy as np
import torch
from torch import nn

import dsparse as ds


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(2))
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x: Any) -> Any:
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + x)


class FirstStage(nn.Sequential):  # type: ignore[misc]
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(Residual(width), Residual(width))


def load_pretrained(model: FirstStage) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.load_state_dict({name: weights[name] for name in model.state_dict()})


def canvas_of(path: str | None, side: int) -> ds.Tensor:
    """The first 30 ms of events, a quarter of the way in: those that darken, brighten, and all."""
    if path is None:
        rng = np.random.default_rng(0)
        y, x, p = *rng.normal(120, 25, (2, 3000)).astype(int), rng.integers(0, 2, 3000)
    else:
        with np.load(path) as events:
            y, x, p = (events[key][events["t"] - events["t"].min() < 30_000] for key in "yxp")
    coords = np.array([p, y, x], int) + np.array([[0], [side // 4], [side // 4]])
    counts = ds.from_coo(coords, 1, (2, side, side), dtype="f4")
    return ds.concatenate([counts, counts.sum(axis=0, keepdims=True)])[None].rechunk().persist()


def crop_error(model: FirstStage, x: ds.Tensor, y: ds.Tensor, corner: int) -> float:
    """How far 84 sites of `y` from `corner` on are from PyTorch's, on a dense crop of `x`."""
    margin = min(corner, 8)  # further in than 8 sites, a crop's edge has no effect
    inputs = slice(4 * (corner - margin), 4 * (corner + 84 + 8))
    dense = model(x[..., inputs, inputs].to_torch("dense"))[..., margin:-8, margin:-8]
    actual = y[..., corner : corner + 84, corner : corner + 84].to_torch("dense")
    return float((actual - dense).abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("events", nargs="?", help="an .npz of t, x, y and p; else generated")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--side", type=int, default=100_000)
    arguments = parser.parse_args()
    model, side = FirstStage().eval().requires_grad_(False), arguments.side
    if not arguments.random_weights:
        load_pretrained(model)
    x, start = canvas_of(arguments.events, side), time.perf_counter()
    y = model(x).compute()
    seconds = time.perf_counter() - start
    print(f"{x.nnz:,} inputs gave {y.shape} in {seconds:.1f} s, stored in {y.nbytes / 1e6:.0f} MB")
    for name, corner in {"the data": side // 16, "a corner": 0, "the middle": side // 8}.items():
        error = crop_error(model, x, y, corner)
        print(f"At {name}, it differs from PyTorch by {error:.1e}")
        if not error < 1e-4:
            raise SystemExit("That is too much.")


if __name__ == "__main__":
    main()
