"""The stem and first stage of ResNet-18 on a frame of events, on a 100,000-square canvas.

    python examples/resnet18.py [EVENTS.npz] [--random-weights]

The dense input would take 120 GB, and the first layer's output 640 GB. The pretrained weights need
huggingface_hub and safetensors. With PyTorch installed, three crops are checked against it.
"""

import argparse
import importlib.util
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dsparse as ds

Array = NDArray[Any]
Weights = Mapping[str, Any]

STRIDE = 4  # of the whole network
MARGIN = 8  # in output sites: further in than this, a crop's edge has no effect


def stem_and_first_stage(nn: Any, x: Any, weights: Weights) -> Any:
    """`nn` is dsparse or torch.nn.functional, whose calls are the same."""

    def layer(x: Any, conv: str, norm: str, stride: int = 1, padding: int = 1) -> Any:
        y = nn.conv2d(x, weights[f"{conv}.weight"], stride=stride, padding=padding)
        names = ("running_mean", "running_var", "weight", "bias")
        return nn.batch_norm(y, *(weights[f"{norm}.{name}"] for name in names))

    x = nn.max_pool2d(nn.relu(layer(x, "conv1", "bn1", stride=2, padding=3)), 3, 2, 1)
    for block in ("layer1.0", "layer1.1"):
        y = nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1"))
        x = nn.relu(layer(y, f"{block}.conv2", f"{block}.bn2") + x)
    return x


def pretrained_weights() -> Weights:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))


def random_weights(channels: int = 64) -> Weights:
    rng, weights = np.random.default_rng(0), {}
    for layer in ("{}1", "layer1.0.{}1", "layer1.0.{}2", "layer1.1.{}1", "layer1.1.{}2"):
        shape = (channels, channels, 3, 3) if "." in layer else (channels, 3, 7, 7)
        weights[f"{layer.format('conv')}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, mean in {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0.2}.items():
            weights[f"{layer.format('bn')}.{name}"] = rng.normal(mean, 0.1, channels)
    return {name: array.astype("f4") for name, array in weights.items()}


def frame_of(rows: Array, columns: Array, is_brighter: Array, shape: Any) -> ds.Tensor:
    """Three channels: counts of the events that darken, of those that brighten, and of all."""
    counts = ds.from_coo((is_brighter.astype(int), rows, columns), 1, (2, *shape), dtype="f4")
    return ds.concatenate([counts, counts.sum(axis=0, keepdims=True)])


def recorded_frame(path: str, microseconds: int = 30_000) -> ds.Tensor:
    with np.load(path) as events:
        early = events["t"] - events["t"].min() < microseconds
        return frame_of(events["y"][early], events["x"][early], events["p"][early], events["shape"])


def generated_frame() -> ds.Tensor:
    rng = np.random.default_rng(0)
    rows, columns = rng.normal([[120], [120]], 25, (2, 3000)).clip(0, 239).astype(int)
    return frame_of(rows, columns, rng.random(3000) < 0.5, (240, 320))


def on_canvas(frame: ds.Tensor, side: int) -> ds.Tensor:
    margins = [(side // 4, side - side // 4 - size) for size in frame.shape[1:]]
    return ds.pad(frame, [(0, 0), *margins])[None].rechunk().persist()


def crop_corners(side: int) -> dict[str, int]:
    """The first row and column of each crop, in the output."""
    return {"the data": side // 4 // STRIDE, "a corner": 0, "the empty middle": side // 2 // STRIDE}


def crops(
    nn: Any,
    x: ds.Tensor,
    y: ds.Tensor,
    weights: Weights,
    corner: int,
    size: int,
    convert: Any = np.asarray,
) -> tuple[Array, Array]:
    """A crop of `y`, and the same crop from the dense network `nn` on that region of `x`."""
    first = max(corner - MARGIN, 0)
    inputs = slice(first * STRIDE, (corner + size + MARGIN) * STRIDE)
    in_y, in_dense = (slice(start, start + size) for start in (corner, corner - first))
    converted = {name: convert(array) for name, array in weights.items()}
    dense = stem_and_first_stage(nn, convert(x[..., inputs, inputs].to_numpy()), converted)
    return y[..., in_y, in_y].to_numpy(), np.asarray(dense[..., in_dense, in_dense])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("events", nargs="?", help="an .npz of t, x, y, p and shape; else generated")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--side", type=int, default=100_000)
    arguments = parser.parse_args()
    weights = random_weights() if arguments.random_weights else pretrained_weights()
    frame = recorded_frame(arguments.events) if arguments.events else generated_frame()
    x, start = on_canvas(frame, arguments.side), time.perf_counter()
    y = stem_and_first_stage(ds, x, weights).compute()
    seconds = time.perf_counter() - start
    print(f"{x.nnz:,} inputs gave {y.shape} in {seconds:.1f} s, stored in {y.nbytes / 1e6:.0f} MB")
    if importlib.util.find_spec("torch"):
        import torch

        for name, corner in crop_corners(arguments.side).items():
            actual, expected = crops(
                torch.nn.functional, x, y, weights, corner, 84, torch.from_numpy
            )
            error = np.abs(actual - expected).max()
            print(
                f"At {name}, values up to {expected.max():.1f} differ from PyTorch's by {error:.1e}"
            )
            if not error < 1e-4:
                raise SystemExit("That is too much.")


if __name__ == "__main__":
    main()
