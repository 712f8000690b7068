"""`dsparse matmul` and `dsparse conv2d`: one operation on a user's files."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import dsparse as ds
from dsparse.cli_report import format_seconds, tensor_table

# For each number of axes that a file may have, which of the operation's four they are.
_IMAGE_AXES = {2: "HW", 3: "CHW", 4: "NCHW"}
_FILTER_AXES = {2: "RS", 3: "KRS", 4: "KCRS"}


class _Operand(NamedTuple):
    """A file's lazy tensor, and where its axes go among the `ndim` that the operation takes."""

    path: str
    tensor: ds.Tensor
    axes: list[int]
    ndim: int

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = dict(zip(self.axes, self.tensor.shape, strict=True))
        return tuple(sizes.get(axis, 1) for axis in range(self.ndim))

    def load(self) -> ds.Tensor:
        try:
            return self._lifted().persist()
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{self.path} was opened here, but a worker cannot find {error.filename}. "
                "Every worker must see the file at that path."
            ) from error

    def _lifted(self) -> ds.Tensor:
        if self.tensor.ndim == self.ndim:
            return self.tensor
        own, values = self.tensor.to_coo()
        coords = np.zeros((self.ndim, len(values)), own.dtype)
        coords[self.axes] = own
        return ds.from_coo(coords, values, self.shape)


def _as_it_is(path: str) -> _Operand:
    tensor = ds.read(path)
    return _Operand(path, tensor, list(range(tensor.ndim)), tensor.ndim)


def _with_four_axes(name: str, path: str, layouts: dict[int, str]) -> _Operand:
    tensor = ds.read(path)
    if tensor.ndim not in layouts:
        shapes = " or ".join(f"({', '.join(layout)})" for layout in layouts.values())
        raise ValueError(f"{name} must have shape {shapes}, but {path} has shape {tensor.shape}")
    return _Operand(path, tensor, [layouts[4].index(axis) for axis in layouts[tensor.ndim]], 4)


def _run(operation: Callable[..., ds.Tensor], **operands: _Operand) -> ds.Tensor:
    # Shapes that do not match are refused before any values are read.
    operation(*(ds.zeros(operand.shape) for operand in operands.values()))
    started = time.perf_counter()
    inputs = {name: operand.load() for name, operand in operands.items()}
    loaded = time.perf_counter()
    result = operation(*inputs.values()).persist()
    finished = time.perf_counter()
    print(tensor_table({**inputs, "result": result}))
    print(
        f"\nTime: {format_seconds(loaded - started)} to read and "
        f"{format_seconds(finished - loaded)} to compute, including the loading of kernels "
        "(on a first run, their compiling)."
    )
    return result


def matmul_files(a: str, b: str) -> ds.Tensor:
    """The product of two files. Prints a summary."""
    return _run(ds.matmul, A=_as_it_is(a), B=_as_it_is(b))


def conv2d_files(x: str, filters: str) -> ds.Tensor:
    """The convolution of one file by another. Prints a summary."""
    return _run(
        ds.conv2d,
        X=_with_four_axes("X", x, _IMAGE_AXES),
        FILTERS=_with_four_axes("FILTERS", filters, _FILTER_AXES),
    )
