"""The commands and their flags. An omitted flag takes the library's default."""

import argparse
import re
from typing import Any, NoReturn

import dsparse
from dsparse.cli import files, operations, values
from dsparse.cli.demo.run import run_demo
from dsparse.cli.report import one_line
from dsparse.common.arguments import DUPLICATE_RULES
from dsparse.io.registry import FORMATS
from dsparse.nodes.products import matmul
from dsparse.nodes.windows import conv

_MISUSED = 2


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # argparse would take -1e-3 and -2,-1 for flags.
        self._negative_number_matcher = re.compile(r"-\.?\d|-inf")

    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"dsparse: error: {one_line(message)} (see '{self.prog} --help')\n")


class _Keyword(argparse.Action):
    """Stores a flag's value in the dict of keywords at `dest`."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        is_pair = self.type is values.option
        name, value = value if is_pair else (self.option_strings[0][2:].replace("-", "_"), value)
        setattr(args, self.dest, getattr(args, self.dest) | {name: value})


def _keywords(command: argparse.ArgumentParser, dest: str, title: str) -> Any:
    """Returns a function that adds flags to a group. Each becomes the keyword of the same name."""
    group = command.add_argument_group(title)

    def add(flag: str, metavar: str, kind: Any, help: str) -> None:
        how = {"choices": kind} if isinstance(kind, tuple) else {"type": kind}
        help += f": {', '.join(kind)}" if isinstance(kind, tuple) else ""
        group.add_argument(
            flag, action=_Keyword, dest=dest, default={}, metavar=metavar, help=help, **how
        )

    return add


def _add_reading(command: argparse.ArgumentParser, *, dtype: bool = True) -> None:
    add = _keywords(command, "reading", "reading (each goes to the inputs whose format takes it)")
    add("--format", "NAME", tuple(FORMATS), "the format, if not the one that the name gives")
    if dtype:
        add("--dtype", "DTYPE", values.dtype, "convert the values, as in float32")
    add("--chunks", "N", values.chunks, "block lengths, as in 1000 or 1000,-1; or a size: 32MB")
    add("--shape", "N,N", values.integers, "the shape of a table of coordinates")
    add("--columns", "A,B,C", values.columns, "a table's coordinates, then its values")
    add("--index-base", "N", int, "the first coordinate, 0 or 1")
    add("--duplicates", "RULE", DUPLICATE_RULES, "for a repeated coordinate")
    add("--key", "KEY", str, "which matrix of the file, as in raw/X")
    add("--read-option", "NAME=VALUE", values.option, "any other option of ds.read")


def _add_writing(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace what is at OUT")
    add = _keywords(command, "writing", "writing")
    add("--write-option", "NAME=VALUE", values.option, "an option of write, as in format=npz")


def _add_operation(command: argparse.ArgumentParser, splits: tuple[str, ...]) -> Any:
    command.add_argument("-o", "--output", metavar="OUT", help="stream the result to this file")
    command.add_argument(
        "--explain", action="store_true", help="print the plan; without -o, stop there"
    )
    command.add_argument("--mask", metavar="FILE", help="keep the result where this is not zero")
    add = _keywords(command, "options", "the operation")
    add("--split", "HOW", ("auto", *splits), "force how the work is cut")
    return add


def _add_matmul(command: argparse.ArgumentParser) -> None:
    command.add_argument("a", metavar="A", help="the left side")
    command.add_argument("b", metavar="B", help="the right side")
    add = _add_operation(command, matmul.SPLITS)
    add("--dtype", "DTYPE", values.dtype, "convert both sides first, as in float32")
    add("--threshold", "T", values.number, "keep the values of at least T")
    add("--top-k", "K", values.count, "keep each row's K largest non-zeros")
    _add_reading(command, dtype=False)
    _add_writing(command)


def _add_conv2d(command: argparse.ArgumentParser) -> None:
    command.add_argument("x", metavar="X", help="of shape (N, C, H, W), (C, H, W) or (H, W)")
    command.add_argument(
        "filters", metavar="FILTERS", help="of shape (K, C, R, S), (K, R, S) or (R, S)"
    )
    command.add_argument("--bias", metavar="FILE", help="a value to add for each filter")
    add = _add_operation(command, conv.SPLITS)
    add("--stride", "N", values.per_axis, "one number, or H,W")
    add("--padding", "N", values.padding, "same, valid, one number, H,W or TOP,BOTTOM,LEFT,RIGHT")
    add("--dilation", "N", values.per_axis, "one number, or H,W")
    add("--groups", "N", values.count, "how many groups the channels form")
    add("--layout", "AXES", ("NCHW", "NHWC"), "the order of X's axes; NHWC takes (R, S, C, K)")
    add("--method", "HOW", ("auto", *conv.METHODS), "force the algorithm")
    _add_reading(command)
    _add_writing(command)


def _add_info(command: argparse.ArgumentParser) -> None:
    command.add_argument("files", metavar="FILE", nargs="+", help="a file, a store or a URL")
    _add_reading(command)


def _add_convert(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="IN", help="a file, a store or a URL")
    command.add_argument("output", metavar="OUT", help="its name gives the new format")
    command.add_argument(
        "--keep-labels", action="store_true", help="write the labels of the axes too"
    )
    _add_reading(command)
    _add_writing(command)


def _add_spy(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a file, a store or a URL")
    command.add_argument(
        "-o", "--output", metavar="OUT", help="a .png, .svg or .pdf (default: FILE's name + .png)"
    )
    command.add_argument("--overwrite", action="store_true", help="replace what is at OUT")
    add = _keywords(command, "options", "the picture")
    add("--bins", "N", values.count, "the most bins along the longer side")
    add("--axes", "I,J", values.integers, "the axes down and across (default: the two longest)")
    _add_reading(command)


def _add_running(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("running")
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        metavar="N",
        type=values.count,
        help="run on N worker processes, started on loopback (default: on threads)",
    )
    where.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        type=values.address,
        help="run on a Dask cluster whose workers have dsparse and see the same files",
    )
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress bars (default: on a terminal)",
    )


_COMMANDS = {
    "info": ("Count what files hold.", _add_info, files.info),
    "convert": ("Write a file in another format.", _add_convert, files.convert),
    "spy": ("Draw where a file's non-zeros are.", _add_spy, files.spy),
    "matmul": ("Multiply two files.", _add_matmul, operations.matmul),
    "conv2d": ("Convolve images with filters.", _add_conv2d, operations.conv2d),
    "demo": (
        "Convolve a huge image, multiply a huge matrix, and check both.",
        lambda command: None,
        lambda given: run_demo(given.progress),
    ),
}


def make_parser() -> argparse.ArgumentParser:
    # No abbreviations: a flag added later could make one ambiguous.
    parser = _Parser(
        prog="dsparse", description=str(dsparse.__doc__).partition("\n")[0], allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"dsparse {dsparse.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (summary, add_arguments, job) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        _add_running(command)
        command.set_defaults(job=job)
    return parser
