"""`dsparse matmul` and `dsparse conv2d`: one operation on a user's files."""

import time
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import dsparse as ds
from dsparse.cli.inputs import open_files, output_format, stage, write_output
from dsparse.cli.report import format_seconds, tensor_table, wrote
from dsparse.engine.planning import plan_node
from dsparse.model.machine import current_machine

# For each number of axes that a file may have, which of the operation's four they are.
_IMAGE_AXES = {"NCHW": {2: "HW", 3: "CHW", 4: "NCHW"}, "NHWC": {2: "HW", 3: "HWC", 4: "NHWC"}}
_FILTER_AXES = {"NCHW": {2: "RS", 3: "KRS", 4: "KCRS"}, "NHWC": {2: "RS", 3: "RSK", 4: "RSCK"}}

_MATRIX_FORMATS = ("mtx", "h5ad", "zarr")


class _Operand(NamedTuple):
    """A file's lazy tensor, and for each axis that the operation takes, the file's axis or None."""

    tensor: ds.Tensor
    axes: Sequence[int | None]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis is None else self.tensor.shape[axis] for axis in self.axes)

    def viewed(self) -> ds.Tensor:
        """The tensor with axes of length 1 added or dropped."""
        return self.tensor.reshape(self.shape)

    def load(self) -> ds.Tensor:
        """Persisted if small, since plans are better with real counts; else streamed."""
        tensor, machine = self.viewed(), current_machine()
        is_small = plan_node(tensor._node).nbytes <= machine.task_memory * machine.threads / 2
        return tensor.persist() if is_small else tensor


def _opened(args: Namespace, **paths: str | None) -> dict[str, _Operand]:
    named = {name: path for name, path in paths.items() if path is not None}
    tensors = open_files(list(named.values()), args.reading)
    return {name: _Operand(t, range(t.ndim)) for name, t in zip(named, tensors, strict=True)}


def _with_four_axes(name: str, path: str, tensor: ds.Tensor, layouts: dict[int, str]) -> _Operand:
    if tensor.ndim not in layouts:
        shapes = " or ".join(f"({', '.join(layout)})" for layout in layouts.values())
        raise ValueError(f"{name} must have shape {shapes}, but {path} has shape {tensor.shape}")
    layout = layouts[tensor.ndim]
    return _Operand(tensor, [layout.index(axis) if axis in layout else None for axis in layouts[4]])


def _run(
    operation: Callable[..., ds.Tensor],
    operands: Mapping[str, _Operand],
    args: Namespace,
    matrix_axes: Sequence[int] = (),
) -> None:
    """Run `operation`, passing the first two operands by position and the rest by keyword."""

    def apply(tensors: Mapping[str, ds.Tensor]) -> ds.Tensor:
        first, second, *named = tensors
        keywords = {name: tensors[name] for name in named} | args.options
        return operation(tensors[first], tensors[second], **keywords)

    # A trial on zeros raises any argument error before any values are read.
    shape = apply({n: ds.zeros(o.shape, dtype=o.tensor.dtype) for n, o in operands.items()}).shape
    kept: Sequence[int] = range(len(shape))
    if args.output is not None and output_format(args) in _MATRIX_FORMATS and matrix_axes:
        kept = [axis for axis in kept if axis in matrix_axes or shape[axis] != 1]
        if len(kept) > 2:
            raise ValueError(f"{args.output} can hold a matrix, but the result has shape {shape}")

    started = time.perf_counter()
    with stage("read", args):
        inputs = {name: operand.load() for name, operand in operands.items()}
    loaded = time.perf_counter()
    result = apply(inputs)
    if args.explain:
        print(result.explain(), end="\n" if args.output is None else "\n\n", flush=True)
    if args.output is not None:
        result = _Operand(result, kept).viewed()
        write_output(result, args)
        print(tensor_table(inputs))
        print(f"\n{wrote(args.output, result, time.perf_counter() - started)}")
    elif not args.explain:
        with stage("compute", args):
            result = result.persist()
        print(tensor_table({**inputs, "result": result}))
        print(
            f"\nTime: {format_seconds(loaded - started)} to read and "
            f"{format_seconds(time.perf_counter() - loaded)} to compute, including the loading "
            "of kernels (on a first run, their compiling)."
        )


def matmul(args: Namespace) -> None:
    _run(ds.matmul, _opened(args, A=args.a, B=args.b, mask=args.mask), args)


def conv2d(args: Namespace) -> None:
    layout = args.options.get("layout", "NCHW")
    paths = {"X": args.x, "FILTERS": args.filters, "bias": args.bias, "mask": args.mask}
    operands = _opened(args, **paths)
    for name, layouts in (("X", _IMAGE_AXES), ("FILTERS", _FILTER_AXES), ("mask", _IMAGE_AXES)):
        if name in operands:
            tensor = operands[name].tensor
            operands[name] = _with_four_axes(name, paths[name], tensor, layouts[layout])
    bias = operands.get("bias")
    if bias and len(bias.shape) == 2 and 1 in bias.shape:  # as SciPy and MATLAB save a vector
        operands["bias"] = _Operand(bias.tensor, [int(bias.shape[0] == 1)])
    _run(ds.conv2d, operands, args, [layout.index("H"), layout.index("W")])
