"""SECOND's backbone on the lidar frame under DSPARSE_DATA, against spconv on all cores.

Each run goes from unsorted voxels to features, and so includes finding the neighbours.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import dsparse as ds
import dsparse.pytorch
from bench.harness import Contender, expect, print_table, race

_SHAPE = [41, 1600, 1408]  # z, y, x
_CELL, _LOW, _HIGH = np.array([[0.05, 0.05, 0.1], [0, -40, -3], [70.4, 40, 1]])


def voxels(path: Path) -> tuple[Any, Any]:
    """The mean point of each occupied cell, and its indices, in random order."""
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    points = points[((points[:, :3] >= _LOW) & (points[:, :3] < _HIGH)).all(axis=1)]
    cells = ((points[:, :3] - _LOW) // _CELL).astype(np.int32)[:, ::-1]
    cells, owners, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(cells), 4), "f4")
    np.add.at(sums, owners, points)
    order = np.random.default_rng(0).permutation(len(cells))
    features, indices = (sums / counts[:, None]).astype("f4"), np.pad(cells, ((0, 0), (1, 0)))
    return torch.from_numpy(features[order]), torch.from_numpy(indices[order])


def backbone(spconv: Any) -> Any:
    def subm(ins: int, outs: int, stage: int) -> Any:
        return spconv.SubMConv3d(ins, outs, 3, padding=1, bias=False, indice_key=f"subm{stage}")

    layers = [subm(4, 16, 0), subm(16, 16, 0)]
    for stage, (ins, outs, padding) in enumerate(
        [(16, 32, 1), (32, 64, 1), (64, 64, (0, 1, 1))], 1
    ):
        layers += [spconv.SparseConv3d(ins, outs, 3, 2, padding, bias=False)]
        layers += [subm(outs, outs, stage), subm(outs, outs, stage)]
    layers += [spconv.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False)]
    blocks = ((x, nn.BatchNorm1d(x.out_channels, 1e-3, None), nn.ReLU()) for x in layers)
    return spconv.SparseSequential(*(spconv.SparseSequential(*block) for block in blocks))


def forward(spconv: Any, model: Any, frame: tuple[Any, Any]) -> Any:
    with torch.no_grad():
        return model(spconv.SparseConvTensor(*frame, _SHAPE, 1))


def _step(spconv: Any, model: Any, frame: tuple[Any, Any]) -> list[Any]:
    """The gradients, and an update that is too small to change the next step's."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-20)
    optimizer.zero_grad()
    model(spconv.SparseConvTensor(*frame, _SHAPE, 1)).features.square().mean().backward()
    optimizer.step()
    return [parameter.grad for parameter in model.parameters()]


def with_masks(model: Any, frame: tuple[Any, Any]) -> Callable[[], ds.Tensor]:
    """The same network in dsparse's own calls, where a mask stands for the active sites."""
    features, coords = frame[0].numpy(), frame[1].numpy().T
    blocks = [
        (
            conv,
            conv.weight.detach().permute(1, 2, 3, 4, 0).contiguous().numpy(),
            [x.detach().numpy() for x in (bn.running_mean, bn.running_var, bn.weight, bn.bias)],
        )
        for conv, bn, _ in model
    ]

    def run() -> ds.Tensor:
        x = ds.from_sites(coords, features, (1, *_SHAPE, 4))
        sites = x.any(axis=-1, keepdims=True)
        for conv, weight, statistics in blocks:
            window = {"stride": conv.stride, "padding": conv.padding, "layout": "NDHWC"}
            if not conv.subm:
                sites = ds.max_pool3d(sites, conv.kernel_size, **window)
            y = ds.conv3d(x, weight, mask=sites, **window)
            x = ds.relu(ds.batch_norm(y, *statistics, eps=1e-3, layout="NDHWC")) * sites
        return x

    return run


def _on_one_thread(run: Callable[[], Any]) -> Any:
    """On several threads spconv gets a few sites wrong, so only this is a reference."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return run()
    finally:
        torch.set_num_threads(threads)


def _rows(frame: tuple[Any, Any], rounds: int) -> Iterator[list[str]]:
    import spconv.pytorch as peer

    peer.ops.get_current_stream = lambda: 0  # its backward pass asks for a CUDA stream
    torch.manual_seed(0)
    theirs, ours = backbone(peer), backbone(dsparse.pytorch)
    _on_one_thread(partial(forward, peer, theirs, frame))  # gives batch norm real statistics
    ours.load_state_dict(theirs.state_dict())

    def row(work: str, run: Any, check: Any, peer_run: Any, target: float) -> list[str]:
        contenders = {"ours": Contender(run, check), "spconv": Contender(peer_run, lambda _: None)}
        we, they = race(contenders, 3 * rounds).values()
        return [work, str(we), str(they), f"{they.median / we.median:.2f}x", f"{target}x"]

    infer = partial(forward, peer, theirs.eval(), frame)
    expected = _on_one_thread(infer).dense().movedim(1, -1).numpy()

    def check_features(y: Any) -> None:
        actual = (y if isinstance(y, ds.Tensor) else y.to_tensor()).to_numpy()
        expect(np.allclose(actual, expected, atol=1e-3), "the features differ from spconv's")

    layers, masked = partial(forward, dsparse.pytorch, ours.eval(), frame), with_masks(ours, frame)
    yield row("forward", layers, check_features, infer, 1.7)
    yield row("with `ds.conv3d` and masks", lambda: masked().compute(), check_features, infer, 1)

    train = partial(_step, peer, theirs.train(), frame)
    gradients = _on_one_thread(train)

    def check_gradients(actual: list[Any]) -> None:
        errors = ((x - y).norm() / y.norm() for x, y in zip(actual, gradients, strict=True))
        expect(max(errors) < 1e-2, "the gradients differ from spconv's")

    step = partial(_step, dsparse.pytorch, ours.train(), frame)
    yield row("training step", step, check_gradients, train, 1.5)


def run(rounds: int) -> None:
    if not (folder := os.environ.get("DSPARSE_DATA")):
        print("\nNetworks are not shown: DSPARSE_DATA is not set.")
        return
    frame = voxels(Path(folder) / "lidar" / "kitti_000008.bin")
    columns = ["work", "dsparse", "spconv", "spconv / ours", "target"]
    print_table(f"SECOND's backbone on {len(frame[0]):,} voxels", columns, _rows(frame, rounds))
