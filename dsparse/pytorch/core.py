"""A batch of sparse grids, as a row of features for each active site."""

import copy
import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.coordinates import from_sites
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import integer
from dsparse.pytorch.observer import observer, refuse_if_tiled
from dsparse.pytorch.sites import Link, Sites
from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.core.ids import locate, union
from dsparse_blocks.core.memory import require
from dsparse_blocks.windows.window import IDENTITY, Window


class ConvAlgo(enum.Enum):
    """spconv's GPU algorithms. Layers accept one as `algo`, and it changes nothing.

    >>> layer = spconv.SubMConv3d(4, 16, 3, algo=spconv.ConvAlgo.Native)
    """

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def require_cpu(tensor: Any, name: str) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise ValueError(
            f"dsparse.pytorch runs on the CPU, not on a GPU, but {name} is on the device "
            f"'{tensor.device}'. Move it with .cpu()."
        )


class SparseConvTensor:
    """The `features` (n, C) at the sites `indices` (n, 1 + axes), whose first column is the item.

    Sites may be in any order. A listed site is active even if its features are all zero.
    spatial_shape, batch_size: the sizes that the indices must lie within.
    indice_dict: the neighbour lists of earlier layers, by their `indice_key`.
    grid, voxel_num, benchmark, permanent_thrust_allocator, enable_timer, force_algo: these tune
        spconv on a GPU, and change nothing here.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 2]]), [4], 1)
    >>> x.dense()
    tensor([[[0., 0., 1., 0.]]])
    """

    def __init__(
        self,
        features: Any,
        indices: Any,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.features, self.indices = features, indices
        self.spatial_shape, self.batch_size = list(_sizes(spatial_shape)), _batch_size(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark
        self._sites: Sites | None = None
        self._check_shapes()

    def _check_shapes(self) -> None:
        features, indices, columns = self.features, self.indices, len(self.spatial_shape) + 1
        require_cpu(features, "features")
        require_cpu(indices, "indices")
        if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
            raise TypeError(f"indices must be integers, not {indices.dtype}")
        if features.ndim != 2 or indices.shape != (len(features), columns):
            raise ValueError(
                f"features and indices must be (n, C) and (n, {columns}) for spatial_shape="
                f"{self.spatial_shape}, but are {tuple(features.shape)} and {tuple(indices.shape)}"
            )

    def _checked_sites(self) -> Sites:
        """Checked at each use, since models assign to the attributes and change the indices."""
        self._check_shapes()
        indices = self.indices.numpy()
        shape = (_batch_size(self.batch_size), *_sizes(self.spatial_shape))
        if self._sites is None or not self._sites.has_rows(indices, shape):
            self._sites = Sites.of_indices(indices, shape)
        return self._sites

    def _at(self, sites: Sites, features: Any) -> "SparseConvTensor":
        """The output of a layer on this tensor."""
        y = self.replace_feature(features)
        if sites is not self._sites:
            y._sites, y.indices, y.spatial_shape = sites, sites.as_torch(), list(sites.shape[1:])
        y.indice_dict = dict(self.indice_dict)
        return y

    def replace_feature(self, feature: Any) -> "SparseConvTensor":
        """Return a tensor with the rows of `feature` at the same sites.

        >>> x = spconv.SparseConvTensor.from_dense(torch.tensor([[[-1.0], [0.0], [2.0]]]))
        >>> x.replace_feature(x.features.relu()).features.tolist()
        [[0.0], [2.0]]
        """
        y = copy.copy(self)
        y.features = feature
        return y

    def dense(self, channels_first: bool = True) -> Any:
        """Return a torch tensor, (N, C, *sizes) if `channels_first` and else (N, *sizes, C).

        >>> spconv.SparseConvTensor.from_dense(torch.ones(2, 5, 5, 3)).dense().shape
        torch.Size([2, 3, 5, 5])
        """
        refuse_if_tiled("dense() makes the whole grid")
        sites, features = self._checked_sites(), self.features
        (images, *sizes), channels = sites.shape, features.shape[1]
        shape = (images, channels, *sizes) if channels_first else (*sites.shape, channels)
        what, remedy = f"A dense tensor of shape {shape}", "to_tensor() keeps it sparse."
        require(math.prod(shape) * features.element_size(), what, remedy)
        out = features.new_zeros(shape)
        (out.movedim(1, -1) if channels_first else out)[self.indices.long().unbind(1)] = features
        return out

    @classmethod
    def from_dense(cls, x: Any) -> "SparseConvTensor":
        """Return the sites of the torch tensor `x`, (N, *sizes, C), that are not all zero.

        >>> spconv.SparseConvTensor.from_dense(torch.tensor([[[0.0], [3.0]]])).indices.tolist()
        [[0, 1]]
        """
        require_cpu(x, "x")
        require_channels_last(tuple(x.shape))
        is_active = (x != 0).any(dim=-1)
        return cls(x[is_active], is_active.nonzero().int(), x.shape[1:-1], len(x))

    @classmethod
    def from_tensor(cls, t: Any) -> "SparseConvTensor":
        """Compute `t`, (N, *sizes, C), and return its sites that are not all zero.

        Integers and booleans become float32.

        >>> t = ds.from_coo([[0], [10**7], [1]], 2.0, shape=(1, 10**8, 2))
        >>> spconv.SparseConvTensor.from_tensor(t).features.tolist()
        [[0.0, 2.0]]
        """
        t = asarray(t)
        require_channels_last(t.shape)
        coords, features = t.to_sites()
        features = features.astype("f4") if t.dtype.kind in "biu" else features
        return cls._of_arrays(coords, features, t.shape[:-1])

    @classmethod
    def _of_arrays(cls, coords: Array, features: Array, shape: Shape) -> "SparseConvTensor":
        indices = coords.T.astype(np.int32 if max(shape) <= 2**31 else np.int64, order="C")
        return cls(torch.from_numpy(features), torch.from_numpy(indices), shape[1:], shape[0])

    def to_tensor(self) -> Tensor:
        """Return a `ds.Tensor` of shape (N, *sizes, C), with a copy of the values and no gradient.

        >>> spconv.SparseConvTensor.from_dense(torch.ones(2, 5, 3)).to_tensor().shape
        (2, 5, 3)
        """
        sites, features = self._checked_sites(), self.features.detach().numpy()
        return from_sites(sites.indices.T, features, (*sites.shape, features.shape[1]))

    def __add__(self, other: Any) -> "SparseConvTensor":
        """Adds a torch tensor to the features, or another sparse tensor site by site."""
        if not isinstance(other, SparseConvTensor):
            return self.replace_feature(self.features + other)
        sites, others = self._checked_sites(), other._checked_sites()
        if sites is others or sites.has_rows(others.indices, others.shape):
            return self.replace_feature(self.features + other.features)
        shapes = (*sites.shape, self.features.shape[1]), (*others.shape, other.features.shape[1])
        if shapes[0] != shapes[1]:
            raise ValueError(f"Cannot add sparse tensors of shapes {shapes[0]} and {shapes[1]}")
        ids = union([sites.ids, others.ids])
        joined = sites if len(ids) == len(sites.ids) else Sites.of_ids(ids, sites.shape)
        if watcher := observer.get():
            window = Window(*((value,) * len(self.spatial_shape) for value in IDENTITY))  # type: ignore[arg-type]
            link = Link("regular", window, sites, joined)
            return self._at(joined, watcher.step("+", [self, other], link, shapes[0][-1]))
        return self._at(joined, self._spread_over(joined) + other._spread_over(joined))

    __radd__ = __add__

    def _spread_over(self, joined: Sites) -> Any:
        """The features in the rows of `joined`, which has these sites and perhaps more."""
        sites, rows = self._checked_sites(), joined.ascending(np.arange(len(joined.ids)))
        places = torch.from_numpy(sites.in_row_order(rows[locate(joined.ids, sites.ids)]))
        out = self.features.new_zeros((len(rows), self.features.shape[1]))
        return out.index_copy(0, places, self.features)

    def __repr__(self) -> str:
        return (
            f"SparseConvTensor(features={tuple(self.features.shape)}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def _number(value: Any) -> Any:
    """Models often get a size by dividing a range by a voxel's side, so whole floats count too."""
    value = value.item() if isinstance(value, torch.Tensor | np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _sizes(spatial_shape: Sequence[int]) -> Shape:
    return tuple(integer(_number(size), "spatial_shape", 1) for size in spatial_shape)


def _batch_size(batch_size: int) -> int:
    return integer(_number(batch_size), "batch_size", 0)


def require_channels_last(shape: Shape) -> None:
    if len(shape) < 3:
        raise ValueError(f"The tensor must be (N, *sizes, C), but has shape {shape}")
