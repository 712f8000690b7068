"""A command's files: opening each with the flags that its format takes, and writing the output."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dsparse as ds
from dsparse.io.common.archives import is_archive
from dsparse.io.joining import expanded
from dsparse.io.locating import locate
from dsparse.io.registry import FORMATS, format_of, handler, keywords_of
from dsparse.run.progress import progress_bar


def open_files(paths: Sequence[str], options: Mapping[str, Any]) -> list[ds.Tensor]:
    """Each file gets the options of its format, and any unknown option, for `read` to refuse."""
    accepted = [{"format", *_keywords(path, options)} for path in paths]
    unknown = set(options).difference(*accepted)
    return [
        ds.read(path, **{name: options[name] for name in options if name in known | unknown})
        for path, known in zip(paths, accepted, strict=True)
    ]


def _keywords(path: str, options: Mapping[str, Any]) -> list[str]:
    storage_options = options.get("storage_options")
    first = expanded(path, storage_options)[0]
    key = {"key": options["key"]} if is_archive(first) and "key" in options else {}
    format = locate(first, options.get("format"), key, storage_options).format
    # A text format takes a key only to find its file in an archive.
    unused = ["key"] * FORMATS[format].is_text
    return [*key, *(name for name in keywords_of("open_tensor", format) if name not in unused)]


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
