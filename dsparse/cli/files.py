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
from dsparse.io.common.drafts import new_file
from dsparse.run.execute import evaluate, summary_task

_PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_DOTS_PER_INCH = 150


def _counted(tensor: ds.Tensor) -> Counts | None:
    grid = plan_node(tensor._node)
    known = [known_counts(part) for part in grid.parts.values()]
    unknown = [part for part, own in zip(grid.parts.values(), known, strict=True) if own is None]
    made = evaluate([summary_task("count", count_block, part.inlined()) for part in unknown], {})
    return total_counts(grid, [*known, *made])


def info(given: Namespace) -> None:
    tensors = open_files(given.files, given.reading)
    with stage("count", given):
        counts = list(map(_counted, tensors))
    print(counts_table(list(zip(given.files, tensors, counts, strict=True))))


def convert(given: Namespace) -> None:
    started = time.perf_counter()
    output_format(given)
    (tensor,) = open_files([given.file], given.reading)
    labels = {}
    if given.keep_labels:
        options = {n: own for n, own in given.reading.items() if n not in ("dtype", "chunks")}
        labels["labels"] = ds.read_labels(given.file, **options)
    write_output(tensor, given, **labels)
    print(wrote(given.output, tensor, time.perf_counter() - started))


def spy(given: Namespace) -> None:
    name = os.path.basename(given.file.rstrip("/"))
    output = f"{name}.png" if given.output is None else given.output
    format = os.path.splitext(output)[1][1:].lower()
    if format not in _PICTURE_FORMATS:
        endings = ", ".join(f".{own}" for own in _PICTURE_FORMATS)
        raise ValueError(f"The picture's name {output!r} should end in one of {endings}")
    # A bare figure, since pyplot would look for a screen.
    figure = optional_module("matplotlib.figure", "spy", "plot").Figure(layout="compressed")
    (tensor,) = open_files([given.file], given.reading)
    with new_file(output, given.overwrite, None) as file:
        with stage("spy", given):
            ax = ds.spy(tensor, ax=figure.add_subplot(), **given.options)
        ax.set_title(f"{one_line(name)}\n{ax.get_title()}", size="medium", parse_math=False)
        figure.savefig(file, format=format, dpi=_DOTS_PER_INCH, bbox_inches="tight")
    print(f"Wrote {one_line(output)}")
