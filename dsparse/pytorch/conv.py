"""Convolution layers, with spconv's arguments and weights."""

import math
from typing import Any

import torch
from torch import nn

from dsparse.api.windows.arguments import PerAxis, per_axis
from dsparse.common.arguments import integer
from dsparse.pytorch.core import ConvAlgo, SparseConvTensor, require_cpu
from dsparse.pytorch.functions import Convolve
from dsparse.pytorch.modules import WindowLayer, checked_sites
from dsparse.pytorch.sites import Link, Sites, described
from dsparse_blocks.windows.window import Window


class SparseConvolution(WindowLayer):
    """The base of all convolutions. `weight` is (out_channels, *kernel, in_channels / groups)."""

    subm = transposed = inverse = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.in_channels = integer(in_channels, "in_channels", 1)
        self.out_channels = integer(out_channels, "out_channels", 1)
        self._set_window(kernel_size, stride, padding, dilation)
        self.groups, self.indice_key, self.algo = integer(groups, "groups", 1), indice_key, algo
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={in_channels} and "
                f"out_channels={out_channels}"
            )
        weight = torch.empty(out_channels, *self.kernel_size, in_channels // groups)
        if self._is_saved_transposed:  # laid out so that `state_dict` can be a view of it
            weight = _from_saved(weight)
        self.weight = nn.Parameter(weight)
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self._keep_voxel_count(record_voxel_count and not self.subm)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight[0].numel())  # as in PyTorch's own convolutions
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    @property
    def _is_matrix(self) -> bool:
        """spconv reads a single tap at stride 1 as a (C, K) matrix, whatever its shape says."""
        has_one_tap = max(self.kernel_size) == 1 and self.groups == 1
        return has_one_tap and (self.subm or max(self.stride) == 1)

    @property
    def _is_saved_transposed(self) -> bool:
        """Not for a subclass with its own `forward`, which may read `weight` in its own way."""
        return self._is_matrix and type(self).forward is SparseConvolution.forward

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._is_saved_transposed and (weight := destination.get(f"{prefix}weight")) is not None:
            destination[f"{prefix}weight"] = weight.transpose(0, -1).reshape(weight.shape)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        saved = state_dict.get(f"{prefix}weight")
        if self._is_saved_transposed and getattr(saved, "shape", None) == self.weight.shape:
            state_dict = {**state_dict, f"{prefix}weight": _from_saved(saved)}
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _window(self) -> Window:
        if self.subm:  # centred, as PyTorch's padding="same" is
            kernel, dilation = tuple(self.kernel_size), tuple(self.dilation)
            totals = [(taps - 1) * step for taps, step in zip(kernel, dilation, strict=True)]
            per_axis(totals, "(kernel_size - 1) * dilation", self.ndim, minimum=0)  # as a padding
            padding = tuple((total // 2, total - total // 2) for total in totals)
            return Window(kernel, (1,) * self.ndim, dilation, padding)
        return super()._window()

    def _link_of(self, x: SparseConvTensor, sites: Sites) -> Link:
        window = self._window()
        if window.taps == 1 == max(window.stride) and not any(map(any, window.padding)):
            return Link.of("submanifold", window, sites)
        kind = "submanifold" if self.subm else "transposed" if self.transposed else "regular"
        return self._link(x, sites, kind, window)  # type: ignore[arg-type]

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        sites, name = checked_sites(self, input, self.ndim), type(self).__name__
        features, weight, bias = input.features, self.weight, self.bias
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"{name} has in_channels={self.in_channels}, but the features have "
                f"{features.shape[1]} channels"
            )
        shapes = (self.out_channels, *self.kernel_size, self.in_channels // self.groups)
        for label, value, shape in (("weight", weight, shapes), ("bias", bias, shapes[:1])):
            if value is not None:
                _check_parameter(value, f"{name}'s {label}", shape, features.dtype)
        if self._is_matrix and not self._is_saved_transposed:
            weight = _from_saved(weight)
        link = self._link_of(input, sites)
        operands = (features, weight, bias, link, self.groups)
        return self._output(input, link, self.out_channels, lambda: Convolve.apply(*operands))

    def extra_repr(self) -> str:
        sizes = f"kernel_size={self.kernel_size}" if self.inverse else described(self._window())
        options = f"groups={self.groups}, bias={self.bias is not None}"
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {sizes}, {options}, indice_key={self.indice_key!r}"


def _from_saved(weight: Any) -> Any:
    return weight.reshape(weight.shape[::-1]).transpose(0, -1)


def _check_parameter(value: Any, name: str, shape: tuple[int, ...], dtype: Any) -> None:
    require_cpu(value, name)
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(value.shape)}")
    if value.dtype != dtype:
        raise TypeError(f"{name} is {value.dtype}, but the features are {dtype}")


class _Submanifold(SparseConvolution):
    subm = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels, out_channels, *window, groups, bias, indice_key, algo, name=name
        )


class _Inverse(SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: Any,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        groups: int = 1,
    ) -> None:
        options = {"groups": groups, "bias": bias, "indice_key": indice_key, "algo": algo}
        super().__init__(in_channels, out_channels, kernel_size, name=name, **options)

    def _link_of(self, x: SparseConvTensor, sites: Sites) -> Link:
        partner: Link | None = x.indice_dict.get(self.indice_key)
        if partner is None and max(self.kernel_size) == 1:  # a partner of one tap keeps its sites
            return super()._link_of(x, sites)
        if partner is None:
            raise ValueError(
                f"{type(self).__name__} has indice_key={self.indice_key!r}, but no layer before it "
                f"has. The keys so far are {list(x.indice_dict)}."
            )
        if partner.kind == "submanifold":
            raise self._mismatch("a submanifold layer", "must undo a convolution or a pooling")
        if partner.window.kernel != tuple(self.kernel_size):
            theirs = f"a layer with {described(partner.window)}"
            raise self._mismatch(theirs, f"has kernel_size={self.kernel_size}")
        self._require_same(partner.outputs, sites)
        return partner.inverse(sites)


class _Transposed(SparseConvolution):
    transposed = True


class SparseConv3d(SparseConvolution):
    """`nn.Conv3d` at every output that reads an active site. The others stay inactive.

    in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias: as in PyTorch.
    indice_key: names the layer's neighbour lists, for an inverse layer to run backwards.
    record_voxel_count: keeps the most outputs so far, in `max_num_voxels_during_training`.
    algo, fp32_accum, large_kernel_fast_algo, name: change nothing.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), [9, 9, 9], 1)
    >>> spconv.SparseConv3d(4, 16, 3, stride=2, padding=1)(x)
    SparseConvTensor(features=(8, 16), spatial_shape=[5, 5, 5], batch_size=1)
    """

    ndim = 3


class SubMConv3d(_Submanifold):
    """A centred convolution at the input's own sites, in its order of rows.

    indice_key: layers with the same key share their neighbour lists, so need the same window.
    stride, padding: are ignored, as in spconv. The other arguments are those of `SparseConv3d`.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), [9, 9, 9], 1)
    >>> spconv.SubMConv3d(4, 16, 3)(x)
    SparseConvTensor(features=(1, 16), spatial_shape=[9, 9, 9], batch_size=1)
    """

    ndim = 3


class SparseInverseConv3d(_Inverse):
    """A transposed convolution back to the input rows of the layer that had `indice_key`.

    It takes that layer's stride, padding and dilation, and needs its `kernel_size`.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), [9, 9, 9], 1)
    >>> y = spconv.SparseConv3d(4, 16, 3, stride=2, indice_key="down")(x)
    >>> spconv.SparseInverseConv3d(16, 4, 3, "down")(y).indices.tolist()
    [[0, 3, 3, 3]]
    """

    ndim = 3


class SparseConvTranspose3d(_Transposed):
    """`nn.ConvTranspose3d` at every output that an active site reaches, as for `SparseConv3d`.

    >>> x = spconv.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), [9, 9, 9], 1)
    >>> spconv.SparseConvTranspose3d(4, 16, 2, stride=2)(x)
    SparseConvTensor(features=(8, 16), spatial_shape=[18, 18, 18], batch_size=1)
    """

    ndim = 3


class SparseConv1d(SparseConvolution):
    """As `SparseConv3d`, along one axis."""

    ndim = 1


class SubMConv1d(_Submanifold):
    """As `SubMConv3d`, along one axis."""

    ndim = 1


class SparseInverseConv1d(_Inverse):
    """As `SparseInverseConv3d`, along one axis."""

    ndim = 1


class SparseConvTranspose1d(_Transposed):
    """As `SparseConvTranspose3d`, along one axis."""

    ndim = 1


class SparseConv2d(SparseConvolution):
    """As `SparseConv3d`, along two axes."""

    ndim = 2


class SubMConv2d(_Submanifold):
    """As `SubMConv3d`, along two axes."""

    ndim = 2


class SparseInverseConv2d(_Inverse):
    """As `SparseInverseConv3d`, along two axes."""

    ndim = 2


class SparseConvTranspose2d(_Transposed):
    """As `SparseConvTranspose3d`, along two axes."""

    ndim = 2
