"""Trains a small sparse U-Net to tell pen strokes from specks, and then cleans a huge canvas.

Specks are added at random, so a site's label is whether the image had it. Writes cleaned.dsparse.
"""

from typing import Any

import numpy as np
import torch  # needs the torch extra
from torch import nn

import command
import dsparse as ds
import dsparse.pytorch as spconv
import generated

SIDE, SPECKS, CANVAS = 32, 0.08, 1_000_000


def block(conv: Any) -> Any:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


class UNet(spconv.SparseModule):
    def __init__(self, ins: int, outs: int, width: int = 16) -> None:
        super().__init__()
        self.first = block(spconv.SubMConv2d(ins, width, 3, indice_key="fine"))
        self.coarse = spconv.SparseSequential(
            block(spconv.SparseConv2d(width, 2 * width, 2, stride=2, indice_key="down")),
            block(spconv.SubMConv2d(2 * width, 2 * width, 3)),
            block(spconv.SparseInverseConv2d(2 * width, width, 2, indice_key="down")),
        )
        self.last = spconv.SubMConv2d(2 * width, outs, 3, indice_key="fine")

    def forward(self, x: Any) -> Any:
        x = self.first(x)
        return self.last(x.replace_feature(torch.cat([x.features, self.coarse(x).features], 1)))


def speckled(images: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """The (n, 3) indices of the images' sites and of specks, and which of them are strokes."""
    indices = np.argwhere(images | (rng.random(images.shape) < SPECKS))
    return indices, images[*indices.T]


def train(images: Any, steps: int, rng: np.random.Generator) -> tuple[Any, list[float]]:
    model, losses = UNet(1, 1), []
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        indices, labels = map(torch.from_numpy, speckled(rng.choice(images, 32), rng))
        x = spconv.SparseConvTensor(torch.ones(len(labels), 1), indices, (SIDE, SIDE), 32)
        loss = nn.functional.binary_cross_entropy_with_logits(model(x).features[:, 0], labels * 1.0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model.eval(), losses


def canvases(images: Any, copies: int, rng: np.random.Generator) -> tuple[ds.Tensor, ds.Tensor]:
    """Images scattered over one canvas, (1, CANVAS, CANVAS, 1): with specks, and without."""
    indices, is_stroke = speckled(rng.choice(images, copies), rng)
    ys, xs = (indices[:, 1:] + rng.integers(0, CANVAS - SIDE, (copies, 2))[indices[:, 0]]).T
    coords, shape = np.array([0 * ys, ys, xs, 0 * ys]), (1, CANVAS, CANVAS, 1)
    return ds.from_coo(coords, True, shape), ds.from_coo(coords[:, is_stroke], True, shape)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "a matrix with a 32 x 32 image in each row", 10_000, "images")
    parser.add_argument("--steps", type=command.positive, default=200, help="of training (200)")
    with command.running(parser, words) as args:
        rows = ds.read(args.file) if args.file else generated.strokes(1200, SIDE)
        if rows.shape[1:] != (SIDE**2,) or len(rows) < 5:
            raise SystemExit(f"The matrix must be (5 or more, {SIDE**2}), but is {rows.shape}.")
        images, rng = (rows != 0).to_numpy().reshape(-1, SIDE, SIDE), np.random.default_rng(0)
        torch.manual_seed(0)
        unseen = len(images) // 5
        model, losses = train(images[unseen:], args.steps, rng)
        print(f"The loss fell from {losses[0]:.3f} to {np.mean(losses[-10:]):.3f}")

        noisy, clean = canvases(images[:unseen], args.size, rng)
        (spconv.map_tiles(model, noisy) > 0).write(args.into / "cleaned.dsparse", overwrite=True)
        before, after = (
            (x != clean).sum().item() for x in (noisy, ds.read(args.into / "cleaned.dsparse"))
        )
    print(f"Of {noisy.nnz:,} sites on the canvas, {before:,} were wrong and {after:,} still are")


if __name__ == "__main__":
    main()
