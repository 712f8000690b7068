"""Cooler's contact maps: HDF5 columns of pixels, most often those of the upper triangle."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dsparse.common.arguments import as_shape
from dsparse.common.fill_values import FillValue, dtype_with_fill
from dsparse.io.common.casting import checked_cast
from dsparse.io.common.containers import Container, clean_key, is_array, text_of, vector
from dsparse.io.common.entries import Entries, Outline, Reader, Span
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.model.node import Node
from dsparse.model.sample import Sample
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.build import check_range
from dsparse_blocks.core.dtypes import INT64, Array, DType, value_dtype
from dsparse_blocks.core.survey import strata

_PIXEL_BYTES, _MIN_BATCH = 20, 1024
_SAMPLED_PIXELS = 512  # each costs the decompression of an HDF5 chunk


def _keys(group: Any, depth: int = 2) -> list[str]:
    if "pixels" in group:
        return [group.name.strip("/")]
    groups = [child for child in group.values() if child is not None and not is_array(child)]
    return [key for child in groups for key in _keys(child, depth - 1)] if depth else []


def _cooler(root: Any, key: str) -> Any:
    group = root.get(key or "/")
    if group is None or is_array(group) or "pixels" not in group:
        there = f"at key={key!r}" if key else "at its top"
        others = f"; pass key=, one of {keys}" if (keys := _keys(root)) else ""
        raise ValueError(f"it has no contact map {there}{others}")
    return group


def _columns(cooler: Any) -> list[Any]:
    kinds = {"bin1_id": "iu", "bin2_id": "iu", "count": "biuf"}
    return [vector(cooler["pixels"], name, kind) for name, kind in kinds.items()]


def _count_pixels(cooler: Any) -> int:
    stated = cooler.attrs.get("nnz")
    # Cooler allocates its columns in advance, and trims them only when it writes a pixel.
    if stated == 0 and not vector(cooler["pixels"], "count", "biuf")[:].any():
        return 0
    rows, columns, counts = map(len, _columns(cooler))
    if not rows == columns == counts == (rows if stated is None else stated):
        raise ValueError(
            f"its pixels have {rows} bin1_id, {columns} bin2_id and {counts} counts, and it "
            f"states {'no total' if stated is None else stated}"
        )
    return rows


@dataclass(frozen=True)
class _Reader(Reader):
    container: Container
    key: str
    is_triangle: bool

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        assert span.stop is not None
        step = max(batch_bytes // _PIXEL_BYTES, _MIN_BATCH)
        for first in range(span.start, span.stop, step):
            pixels = slice(first, min(first + step, span.stop))
            with self.container.root() as root:
                columns = _columns(_cooler(root, self.key))
                entries = self._entries(first, *(column[pixels] for column in columns))
            yield entries

    def _entries(self, first: int, rows: Array, columns: Array, counts: Array) -> Entries:
        rows = check_range(rows, self.shape[0], f"bin1_id, from pixel {first},")
        columns = check_range(columns, self.shape[1], f"bin2_id, from pixel {first},")
        values = checked_cast(counts, self.dtype)
        if not self.is_triangle:
            return Entries([rows, columns], values, len(rows))
        if (below := rows > columns).any():
            raise ValueError(
                f"pixel {first + int(below.argmax())} is below the diagonal, but the file says "
                "that it stores the upper triangle"
            )
        above = rows < columns
        # The mirror images first, so that each row's columns still ascend.
        coords = [np.append(columns[above], rows), np.append(rows[above], columns)]
        return Entries(coords, np.append(values[above], values), len(rows))


class _Outline(Outline):
    can_seek = True

    def __init__(self, reader: _Reader, pixels: int) -> None:
        self.reader, self.pixels = reader, pixels
        self.entries = pixels * (1 + reader.is_triangle)

    def spans(self, count: int) -> list[Span]:
        edges = sorted({self.pixels * place // count for place in range(count + 1)})
        return list(itertools.starmap(Span, itertools.pairwise(edges)))

    def sample(self) -> Sample | None:
        return self._sample if self.pixels else None

    @cached_property
    def _sample(self) -> Sample:
        places = np.unique((strata(_SAMPLED_PIXELS) * self.pixels).astype(INT64))
        with self.reader.container.root() as root:
            bins = _columns(_cooler(root, self.reader.key))[:2]
            points = np.array([[column[at] for at in places.tolist()] for column in bins], INT64)
        if self.reader.is_triangle:
            points = np.hstack([points, points[::-1]])
        return Sample(points.clip(0, self.reader.shape[0] - 1), np.ones(points.shape[1]))


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str = "",
) -> Node:
    container, key = Container.at(path, "cool", storage_options), clean_key(key)
    with container.root() as root:
        cooler = _cooler(root, key)
        total, counts = _count_pixels(cooler), vector(cooler["pixels"], "count", "biuf")
        bins = cooler.attrs["nbins"] if "nbins" in cooler.attrs else len(cooler["bins/start"])
        shape = as_shape((bins, bins))
        mode = text_of(cooler.attrs.get("storage-mode", "symmetric-upper"))
        if mode not in ("symmetric-upper", "square"):
            raise ValueError(f"its storage-mode is {mode!r}, not 'symmetric-upper' or 'square'")
        if dtype is None:
            dtype = dtype_with_fill(value_dtype(counts.dtype), None, fill_value)
    reader = _Reader(container.path, shape, dtype, "sum", container, key, mode != "square")
    return Shuffled(reader, _Outline(reader, total), dtype, chunks, fill_value)


def read_labels(
    path: str, *, storage_options: Mapping[str, Any] | None, key: str = ""
) -> tuple[Array, Array]:
    """Each bin's region, as in "chr1:0-2000000"."""
    with Container.at(path, "cool", storage_options).root() as root:
        cooler = _cooler(root, clean_key(key))
        names = list(map(text_of, cooler["chroms/name"][:]))
        bins = (vector(cooler["bins"], name, "iu")[:] for name in ("chrom", "start", "end"))
        regions = [f"{names[chrom]}:{start}-{end}" for chrom, start, end in zip(*bins, strict=True)]
    return np.array(regions, object), np.array(regions, object)
