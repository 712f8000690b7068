"""`dsparse info`, `convert` and `spy`. None of them holds a whole tensor."""

import os
import time
from argparse import Namespace

import dsparse as ds
from dsparse.cli.inputs import open_files, output_format, stage, write_output
from dsparse.cli.report import counts_table, one_line, wrote
from dsparse.common.extras import optional_module
from dsparse.display.facts import Counts, count_block, known_counts, total_counts
from dsparse.engine.planning import plan_node
from dsparse.io.access.urls import named_path, shown
from dsparse.io.atomic.drafts import new_file
from dsparse.run.execute import evaluate, summary_task

_PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_DOTS_PER_INCH = 150


def _counted(tensor: ds.Tensor) -> Counts | None:
    grid = plan_node(tensor._node)
    known = [known_counts(part) for part in grid.parts.values()]
    pairs = zip(grid.parts.values(), known, strict=True)
    unknown = [part for part, counts in pairs if counts is None]
    tasks = [summary_task("count", count_block, part.inlined()) for part in unknown]
    return total_counts(grid, [*known, *evaluate(tasks, {})])


def info(args: Namespace) -> None:
    tensors = open_files(args.files, args.reading)
    with stage("count", args):
        counts = list(map(_counted, tensors))
    print(counts_table(list(zip(args.files, tensors, counts, strict=True))))


def convert(args: Namespace) -> None:
    started = time.perf_counter()
    output_format(args)
    (tensor,) = open_files([args.file], args.reading)
    labels = {}
    if args.keep_labels:
        for_values = ("dtype", "chunks", "fill_value")
        options = {k: v for k, v in args.reading.items() if k not in for_values}
        labels["labels"] = ds.read_labels(args.file, **options)
    write_output(tensor, args, **labels)
    print(wrote(args.output, tensor, time.perf_counter() - started))


def spy(args: Namespace) -> None:
    name = os.path.basename(named_path(shown(args.file)))
    output = f"{name}.png" if args.output is None else args.output
    format = os.path.splitext(output)[1][1:].lower()
    if format not in _PICTURE_FORMATS:
        endings = ", ".join(f".{ending}" for ending in _PICTURE_FORMATS)
        raise ValueError(f"The picture's name {output!r} should end in one of {endings}")
    # A bare figure, since pyplot would look for a screen.
    figure = optional_module("matplotlib.figure", "spy", "plot").Figure(layout="compressed")
    (tensor,) = open_files([args.file], args.reading)
    with new_file(output, args.overwrite, None) as file:
        with stage("spy", args):
            ax = ds.spy(tensor, ax=figure.add_subplot(), **args.options)
        ax.set_title(f"{one_line(name)}\n{ax.get_title()}", size="medium", parse_math=False)
        figure.savefig(file, format=format, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    print(f"Wrote {one_line(output)}")
