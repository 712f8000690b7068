"""A command's files: opening each with the flags that its format takes, and writing the output."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dsparse as ds
from dsparse.io.registry import format_of, handler, keywords_of
from dsparse.run.progress import progress_bar


def open_files(paths: Sequence[str], options: Mapping[str, Any]) -> list[ds.Tensor]:
    """Each file gets the options of its format, and any unknown option, for `read` to refuse."""
    formats = (format_of(path, options.get("format")) for path in paths)
    accepted = [{"format", *keywords_of("open_tensor", format)} for format in formats]
    unknown = set(options).difference(*accepted)
    return [
        ds.read(path, **{name: options[name] for name in options if name in known | unknown})
        for path, known in zip(paths, accepted, strict=True)
    ]


@contextmanager
def stage(label: str, args: Namespace) -> Iterator[None]:
    """A step that runs tasks on open files: shows progress, and explains a missing file."""
    try:
        with progress_bar(label, args.progress):
            yield
    except FileNotFoundError as error:
        if not error.filename or (args.workers is None and args.scheduler is None):
            raise
        raise FileNotFoundError(
            f"{error.filename} cannot be found. Every worker must see the file at that path."
        ) from error


def output_format(args: Namespace) -> str:
    """The output's format. Checks its name and options, so that errors come before any reading."""
    options = dict(args.writing)
    format = format_of(args.output, options.pop("format", None))
    handler("write_tensor", format, {}, options)
    return format


def write_output(tensor: ds.Tensor, args: Namespace, **options: Any) -> None:
    with stage("write", args):
        tensor.write(args.output, **{"overwrite": args.overwrite, **options, **args.writing})
