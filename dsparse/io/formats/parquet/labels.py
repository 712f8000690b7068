"""The labels in a Parquet dataset's columns of coordinates."""

from collections.abc import Sequence

from dsparse.interop.labels import LabelIndex, factorize_complete, sorted_labels
from dsparse.io.formats.parquet.members import Group
from dsparse.model.part import new_task, opaque_part
from dsparse.run.execute import evaluate
from dsparse_blocks.core.dtypes import Array


def _distinct(group: Group, names: tuple[str, ...]) -> list[Array]:
    """Each column's distinct labels in one row group."""
    with group.member.opened() as parquet:
        batches = [
            [factorize_complete(table[name], name, row).labels for name in names]
            for table, row in group.tables(parquet, names)
        ]
        columns = zip(names, zip(*batches, strict=True), strict=True)
        return [sorted_labels(arrays, f"column {name!r}") for name, arrays in columns]


def scan_labels(
    groups: Sequence[Group], names: Sequence[str], is_square: bool
) -> dict[str, LabelIndex]:
    """The sorted labels of each of these columns, or of them all, read on the workers."""
    if not (names := tuple(dict.fromkeys(names))):
        return {}
    scans = [opaque_part(new_task("labels", _distinct, group, names)) for group in groups]
    found = evaluate(scans, {})
    if is_square:
        every = [labels for columns in found for labels in columns]
        return dict.fromkeys(names, LabelIndex(sorted_labels(every, f"the columns {list(names)}")))
    return {
        name: LabelIndex(sorted_labels([columns[at] for columns in found], f"column {name!r}"))
        for at, name in enumerate(names)
    }
