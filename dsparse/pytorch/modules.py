"""The base of sparse layers, and their containers."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from dsparse.api.windows.arguments import PerAxis, per_axis
from dsparse.pytorch.core import SparseConvTensor
from dsparse.pytorch.observer import observer
from dsparse.pytorch.sites import Kind, Link, Sites, described
from dsparse.pytorch.threads import torch_threads
from dsparse_blocks.windows.window import Window


class SparseModule(nn.Module):  # type: ignore[misc]
    """A module that `SparseSequential` gives the whole sparse tensor. `name` is only kept.

    >>> class Double(spconv.SparseModule):
    ...     def forward(self, x):
    ...         return x + x
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: Any) -> bool:
    return isinstance(module, SparseModule)


class SparseSequential(SparseModule, nn.Sequential):  # type: ignore[misc]
    """Modules in turn: `args` or one dict of them, and then the named ones in `kwargs`.

    Any that is not a `SparseModule`, such as `BatchNorm1d`, is applied to the features.

    >>> net = spconv.SparseSequential(spconv.SubMConv1d(1, 8, 3), torch.nn.ReLU())
    >>> net(spconv.SparseConvTensor.from_dense(torch.ones(1, 5, 1))).features.shape
    torch.Size([5, 8])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], dict)
        for name, module in [*(args[0].items() if is_named else enumerate(args)), *kwargs.items()]:
            self.add(module, str(name))

    def add(self, module: Any, name: str | None = None) -> None:
        """Append `module`, under `name` or else its position.

        >>> spconv.SparseSequential().add(torch.nn.ReLU(), "activation")
        """
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"This SparseSequential has a module named {name!r} already")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(input, SparseConvTensor) and not is_spconv_module(module):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


class ToDense(SparseModule):
    """A sparse tensor as a torch tensor, (N, C, *sizes). `name` is only kept.

    >>> spconv.ToDense()(spconv.SparseConvTensor.from_dense(torch.ones(1, 5, 2))).shape
    torch.Size([1, 2, 5])
    """

    def forward(self, x: SparseConvTensor) -> Any:
        return x.dense()


class Identity(SparseModule):
    """Its input, as for a residual branch with no layer. `name` is only kept.

    >>> spconv.Identity()(1)
    1
    """

    def forward(self, input: Any) -> Any:
        return input


def checked_sites(layer: Any, x: Any, axes: int | None = None) -> Sites:
    """The sites of a layer's input, which must have floating-point features and `axes` axes."""
    name = type(layer).__name__
    if not isinstance(x, SparseConvTensor):
        raise TypeError(f"{name} takes a SparseConvTensor, not a {type(x).__name__}")
    if axes not in (None, len(x.spatial_shape)):
        raise ValueError(f"{name} takes {axes} spatial axes, but spatial_shape={x.spatial_shape}")
    sites = x._checked_sites()
    if x.features.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"{name} takes float32 or float64 features, not {x.features.dtype}")
    return sites


class WindowLayer(SparseModule):
    """A layer whose outputs read the sites under a window."""

    ndim: ClassVar[int]
    indice_key: Any

    def _set_window(
        self, kernel_size: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
    ) -> None:
        self.kernel_size = list(per_axis(kernel_size, "kernel_size", self.ndim))
        self.stride = list(per_axis(stride, "stride", self.ndim))
        self.padding = list(per_axis(padding, "padding", self.ndim, minimum=0))
        self.dilation = list(per_axis(dilation, "dilation", self.ndim))

    def _window(self) -> Window:
        padding = tuple((n, n) for n in self.padding)
        return Window(tuple(self.kernel_size), tuple(self.stride), tuple(self.dilation), padding)

    def _keep_voxel_count(self, is_kept: bool) -> None:
        count = torch.zeros(1, dtype=torch.int32) if is_kept else None
        self.register_buffer("max_num_voxels_during_training", count)

    def _link(self, x: SparseConvTensor, sites: Sites, kind: Kind, window: Window) -> Link:
        """The link under the layer's key if there is one, which must fit. Else a new one."""
        if (link := x.indice_dict.get(self.indice_key)) is None:
            with torch_threads():
                return Link.of(kind, window, sites)
        if (link.kind, link.window) != (kind, window):
            raise self._mismatch(
                f"a {link.kind} layer with {described(link.window)}",
                f"is a {kind} one with {described(window)}",
            )
        self._require_same(link.inputs, sites)
        return link.between(sites, sites if kind == "submanifold" else link.outputs)  # type: ignore[no-any-return]

    def _require_same(self, expected: Sites, sites: Sites) -> None:
        if not expected.is_same_set(sites):
            theirs, ours = (f"{len(x.ids)} sites in {x.shape}" for x in (expected, sites))
            raise self._mismatch(f"a layer on {theirs}", f"has {ours}, which are not the same")

    def _mismatch(self, theirs: str, ours: str) -> ValueError:
        return ValueError(
            f"indice_key={self.indice_key!r} belongs to {theirs}, but this "
            f"{type(self).__name__} {ours}"
        )

    def _output(
        self, x: SparseConvTensor, link: Link, channels: int, compute: Callable[[], Any]
    ) -> SparseConvTensor:
        watcher = observer.get()
        y = x._at(link.outputs, watcher.step(self, [x], link, channels) if watcher else compute())
        if self.indice_key is not None and not link.is_pointwise:
            y.indice_dict.setdefault(self.indice_key, link)
        if self.max_num_voxels_during_training is not None:
            self.max_num_voxels_during_training.clamp_(min=len(link.outputs.ids))
        return y
