"""A command's files: opening each with the flags that its format takes, and writing the output."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dsparse as ds
from dsparse.io.registry import format_of, handler, keywords_of
from dsparse.run.progress import progress_bar


def open_files(paths: Sequence[str], options: Mapping[str, Any]) -> list[ds.Tensor]:
    """An option that no file's format takes goes to all, for `read` to refuse."""
    formats = (format_of(path, options.get("format")) for path in paths)
    taken = [{"format", *keywords_of("open_tensor", format)} for format in formats]
    unknown = set(options).difference(*taken)
    return [
        ds.read(path, **{name: own for name, own in options.items() if name in known | unknown})
        for path, known in zip(paths, taken, strict=True)
    ]


@contextmanager
def stage(label: str, given: Namespace) -> Iterator[None]:
    """A step that runs tasks on files that have been opened."""
    try:
        with progress_bar(label, given.progress):
            yield
    except FileNotFoundError as error:
        if not error.filename or (given.workers is None and given.scheduler is None):
            raise
        raise FileNotFoundError(
            f"{error.filename} cannot be found. Every worker must see the file at that path."
        ) from error


def output_format(given: Namespace) -> str:
    """Checks the output's name and options, so that a mistake in them costs no reading."""
    options = dict(given.writing)
    format = format_of(given.output, options.pop("format", None))
    handler("write_tensor", format, {}, options)
    return format


def write_output(tensor: ds.Tensor, given: Namespace, **options: Any) -> None:
    with stage("write", given):
        tensor.write(given.output, **{"overwrite": given.overwrite, **options, **given.writing})
