"""A U-Net over a scene three times the memory of two workers, from store to store. Linux only.

Needs about 8 GB of disk in the temporary folder.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import dask
import numpy as np
import torch

import dsparse as ds
import dsparse.pytorch as spconv
from bench.harness import expect, print_table, two_workers
from bench.inputs import dense
from bench.memory import peak_resident_bytes
from dsparse_blocks.core.memory import format_bytes
from strokes import UNet

_WORKER_BYTES, _CHANNELS = 1_000_000_000, 32
_SIDE, _BLOBS = 100_000, 5_200_000  # each blob has nine sites
_CROP, _MARGIN = 1024, 64  # the margin exceeds the model's halo


def _scene() -> ds.Tensor:
    centres = ds.random((1, _SIDE, _SIDE, 1), _BLOBS / _SIDE**2, seed=0, dtype="f4", chunks="1 MB")
    return ds.conv2d(centres, dense(3, 3, 1, _CHANNELS, dtype="f4"), padding=1, layout="NHWC")


def _crop_error(model: Any, x: ds.Tensor, y: ds.Tensor, top: int, left: int) -> float:
    """Against the plain model on a crop, away from those of its edges that the scene lacks."""
    with torch.no_grad():
        crop = x[:, top : top + _CROP, left : left + _CROP]
        expected = model(spconv.SparseConvTensor.from_tensor(crop)).dense(channels_first=False)
    rows, columns = (slice(_MARGIN * bool(start), _CROP - _MARGIN) for start in (top, left))
    actual = y[:, top : top + _CROP, left : left + _CROP].to_numpy()[0, rows, columns]
    expect(actual.any(), "a crop is empty")
    return float(np.abs(actual - expected.numpy()[0, rows, columns]).max())


def _row(folder: Path) -> list[str]:
    torch.manual_seed(0)
    model, source, result = UNet(_CHANNELS, 8).eval(), folder / "x.dsparse", folder / "y.dsparse"
    with two_workers(memory_limit=_WORKER_BYTES) as client, dask.config.set(scheduler=client):
        _scene().write(source)
        workers, start = client.run(os.getpid), time.perf_counter()
        (job := spconv.map_tiles(model, ds.read(source))).write(result)
        seconds, peaks = time.perf_counter() - start, client.run(peak_resident_bytes)
        expect(client.run(os.getpid) == workers, "a worker was restarted")
    x, y = ds.read(source), ds.read(result)
    cuts = np.cumsum(y.chunks[1])[:-1]  # crops lie across these
    tops = [0, *((cuts[:: max(len(cuts) // 6, 1)] - _CROP // 2) // 8 * 8).clip(0, _SIDE - _CROP)]
    error = max(_crop_error(model, x, y, int(top), 4096 * n) for n, top in enumerate(tops))
    expect(error < 1e-5, "a crop differs from the plain model's")
    sizes = (
        sum(file.stat().st_size for file in path.rglob("*.arrow")) for path in (source, result)
    )
    return [
        " -> ".join(map(format_bytes, sizes)),
        f"{job.explain().steps[-1].blocks:,}",
        f"{seconds:.0f} s",
        format_bytes(max(peaks.values())),
        f"{len(tops)} crops, within {error:.1g}",
    ]


def run(rounds: int) -> None:
    columns = ["stores", "tiles", "time", "worker's peak", "against the plain model"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            "map_tiles on two workers of 1 GB, none restarted", columns, [_row(Path(folder))]
        )
