"""Pooling over active sites. Inactive ones do not count, not even as zeros."""

import math
from typing import Any, ClassVar

import numpy as np

from dsparse.api.windows.arguments import PerAxis
from dsparse.pytorch.core import ConvAlgo, SparseConvTensor
from dsparse.pytorch.functions import Pool
from dsparse.pytorch.modules import SparseModule, WindowLayer, checked_sites
from dsparse.pytorch.observer import refuse_if_tiled
from dsparse.pytorch.sites import described
from dsparse.pytorch.threads import torch_threads
from dsparse_blocks.windows.neighbour_lists import NeighbourLists


class _Pooling(WindowLayer):
    _is_max: ClassVar[bool]

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._set_window(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        self.indice_key, self.algo = indice_key, algo
        self._keep_voxel_count(record_voxel_count)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        sites, features = checked_sites(self, input, self.ndim), input.features
        link = self._link(input, sites, "regular", self._window())

        def pool() -> Any:
            with torch_threads():
                return Pool.apply(features, sites, link.lists, self._is_max)

        return self._output(input, link, features.shape[1], pool)

    def extra_repr(self) -> str:
        return described(self._window())


class _GlobalPooling(SparseModule):
    _is_max: ClassVar[bool]

    def forward(self, input: SparseConvTensor) -> Any:
        refuse_if_tiled(f"{type(self).__name__} pools the whole scene")
        sites = checked_sites(self, input)
        firsts = np.arange(sites.shape[0] + 1) * math.prod(sites.shape[1:])
        lists = NeighbourLists.of_runs(np.searchsorted(sites.ids, firsts))
        return Pool.apply(input.features, sites, lists, self._is_max)


class SparseGlobalMaxPool(_GlobalPooling):
    """A torch tensor (N, C) of each item's maxima, or zeros if it has no site.

    >>> x = spconv.SparseConvTensor.from_dense(torch.tensor([[[-3.0], [0.0], [-1.0]]]))
    >>> spconv.SparseGlobalMaxPool()(x)
    tensor([[-1.]])
    """

    _is_max = True


class SparseGlobalAvgPool(_GlobalPooling):
    """A torch tensor (N, C) of each item's means over its active sites, or zeros if it has none.

    >>> x = spconv.SparseConvTensor.from_dense(torch.tensor([[[-3.0], [0.0], [-1.0]]]))
    >>> spconv.SparseGlobalAvgPool()(x)
    tensor([[-2.]])
    """

    _is_max = False


class SparseMaxPool3d(_Pooling):
    """The maximum of the active sites under each window that has any.

    stride: by default `kernel_size`. The other arguments are those of `SparseConv3d`.

    >>> x = spconv.SparseConvTensor(-torch.ones(1, 1), torch.tensor([[0, 3, 3, 3]]), [8, 8, 8], 1)
    >>> spconv.SparseMaxPool3d(2)(x).features
    tensor([[-1.]])
    """

    ndim, _is_max = 3, True


class SparseAvgPool3d(_Pooling):
    """The mean of the active sites under each window that has any, as for `SparseMaxPool3d`.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 3, 3, 3]]), [8, 8, 8], 1)
    >>> spconv.SparseAvgPool3d(2)(x).features
    tensor([[1.]])
    """

    ndim, _is_max = 3, False


class SparseMaxPool1d(_Pooling):
    """As `SparseMaxPool3d`, along one axis."""

    ndim, _is_max = 1, True


class SparseAvgPool1d(_Pooling):
    """As `SparseAvgPool3d`, along one axis."""

    ndim, _is_max = 1, False


class SparseMaxPool2d(_Pooling):
    """As `SparseMaxPool3d`, along two axes."""

    ndim, _is_max = 2, True


class SparseAvgPool2d(_Pooling):
    """As `SparseAvgPool3d`, along two axes."""

    ndim, _is_max = 2, False
