"""A tensor from a Dask frame of labels, whose partitions send their entries to the blocks."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dsparse.common.blame import blaming
from dsparse.interop.arrow import ColumnRoles
from dsparse.interop.coordinates import GUESSED_LENGTH, FromLazyCoo
from dsparse.interop.frames import column_of, values_of
from dsparse.interop.labels import LabelIndex, factorize_complete
from dsparse.io.common.casting import checked_cast
from dsparse.model.part import Part, foreign_part, new_task, opaque_part, shared_value
from dsparse.plan.chunks import Chunking
from dsparse.run.execute import evaluate
from dsparse.run.foreign import futures_in
from dsparse_blocks.core.build import Duplicates
from dsparse_blocks.core.dtypes import Array, DType


def _partition_name(number: int) -> str:
    return f"Partition {number} of the frame"


def _survey(partition: Any, number: int, names: tuple[str, ...]) -> tuple[int, list[Array]]:
    with blaming(_partition_name(number)):
        return len(partition), [
            factorize_complete(column_of(partition, n), n).labels for n in names
        ]


def _entries(
    partition: Any, number: int, roles: ColumnRoles, dtype: DType, *indexes: LabelIndex
) -> list[Array]:
    """The values, and then the coordinates on each axis."""
    with blaming(_partition_name(number)):
        coords = [
            index.ids(factorize_complete(column_of(partition, name), name), name)
            for name, index in zip(roles.axes, indexes, strict=True)
        ]
        return [checked_cast(values_of(partition, roles.value), dtype), *coords]


class Partitions:
    """Some columns of a Dask frame, as a task for each partition."""

    def __init__(self, frame: Any, names: Sequence[str]) -> None:
        if any(level is not None for level in frame._meta.index.names):
            frame = frame.reset_index()
        lazy = frame[[name for name in frame.columns if str(name) in names]]
        delayed = lazy.to_delayed()
        self.keys, self.graph = [x.key for x in delayed], dict(delayed[0].__dask_graph__())
        self.graph |= futures_in(self.graph)
        self.lengths = [GUESSED_LENGTH] * len(delayed)

    def parts(self) -> list[Part]:
        return [foreign_part(key, self.graph) for key in self.keys]

    def survey(self, names: Sequence[str]) -> dict[str, list[Array]]:
        """Compute now each partition's distinct labels in these columns, and note its length."""
        parts = enumerate(self.parts())
        tasks = [new_task("labels", _survey, part, number, tuple(names)) for number, part in parts]
        results = evaluate([*map(opaque_part, tasks)], {})
        self.lengths = [length for length, _ in results]
        return {name: [found[at] for _, found in results] for at, name in enumerate(names)}


class FromLazyFrame(FromLazyCoo):
    op = "from frame"

    def __init__(
        self,
        partitions: Partitions,
        roles: ColumnRoles,
        indexes: Sequence[LabelIndex],
        dtype: DType,
        duplicates: Duplicates,
        chunking: Chunking,
        fill: Array | None,
    ) -> None:
        super().__init__([], np.zeros((), dtype), dtype, duplicates, chunking, fill)
        self.partitions, self.roles, self.indexes = partitions, roles, indexes

    @cached_property
    def futures(self) -> Collection[Any]:
        return list(futures_in(self.partitions.graph).values())

    def chunk_parts(self) -> tuple[list[int], list[list[Part]]]:
        indexes, fields = [shared_value("labels", index) for index in self.indexes], []
        for number, part in enumerate(self.partitions.parts()):
            task = new_task("from-frame", _entries, part, number, self.roles, self.dtype, *indexes)
            fields.append(self._fields_of(task))
        return self.partitions.lengths, fields
