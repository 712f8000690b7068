"""The `dsparse` command: its arguments, and how a mistake is reported."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import dsparse
from dsparse.cli_cluster import running_on
from dsparse.cli_files import conv2d_files, matmul_files
from dsparse.cli_report import one_line
from dsparse.demo import run_demo

# What bad input raises. Anything else is a fault in dsparse, and keeps its traceback.
_MISTAKES = (OSError, ValueError, TypeError, IndexError, OverflowError, MemoryError)

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"dsparse: error: {one_line(message)} (see '{self.prog} --help')\n")


def _worker_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _address(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must be an address such as tcp://127.0.0.1:8786")
    return text


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: a flag added later could make one ambiguous.
    parser = _Parser(prog="dsparse", description=dsparse.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"dsparse {dsparse.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        where = own.add_mutually_exclusive_group()
        where.add_argument(
            "--workers",
            metavar="N",
            type=_worker_count,
            help="run on N worker processes, started on loopback (default: on threads)",
        )
        where.add_argument(
            "--scheduler",
            metavar="ADDRESS",
            type=_address,
            help="run on a Dask cluster whose workers have dsparse and see the same files",
        )
        return own

    demo = command("demo", "Convolve a huge image, multiply a huge matrix, and check both.")
    demo.set_defaults(job=lambda given: run_demo())

    matmul = command("matmul", "Multiply two files and print a summary.")
    matmul.add_argument("a", metavar="A", help="the left side, a .mtx or .npy file")
    matmul.add_argument("b", metavar="B", help="the right side, a .mtx or .npy file")
    matmul.set_defaults(job=lambda given: matmul_files(given.a, given.b))

    conv2d = command("conv2d", "Convolve two files (stride 1, no padding) and print a summary.")
    conv2d.add_argument(
        "x", metavar="X", help="a .mtx or .npy file of shape (N, C, H, W), (C, H, W) or (H, W)"
    )
    conv2d.add_argument(
        "filters",
        metavar="FILTERS",
        help="a .mtx or .npy file of shape (K, C, R, S), (K, R, S) or (R, S)",
    )
    conv2d.set_defaults(job=lambda given: conv2d_files(given.x, given.filters))
    return parser


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    given = _parser().parse_args(argv)
    try:
        with running_on(given.workers, given.scheduler):
            given.job(given)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would flush again on exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except _MISTAKES as error:
        print(f"dsparse: error: {one_line(_cause(error))}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        print("dsparse: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0
