"""One block in one Arrow IPC file. These functions run on the workers."""

import io
import mmap
import os
import time
import uuid
import zlib
from dataclasses import replace
from typing import IO, Any, NamedTuple

import pyarrow as pa

from dsparse.io.access import urls
from dsparse.io.access.places import Place
from dsparse.io.atomic.local_drafts import naming
from dsparse.io.atomic.locks import LOCK
from dsparse.io.store.manifest import BlockFile
from dsparse.io.store.missing import expecting
from dsparse.model.grid import Index
from dsparse_blocks.core.arrow import from_record_batch, to_record_batch
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.survey import Summary, sketch, summarize

# Files that this process has verified, so that reading a halo need not checksum a whole block.
_checked: set[tuple[Any, ...]] = set()
_MAX_CHECKED = 1 << 16

# A file changed more recently than this could change again with no new time stamp.
_CLOCK_TICK_NS = 100_000_000


class _ChecksumWriter(io.RawIOBase):
    """Forwards writes to `file`, and keeps their total size and checksum."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size, self.crc32 = file, 0, 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        view = memoryview(content)
        self.file.write(view)
        self.size, self.crc32 = self.size + view.nbytes, zlib.crc32(view, self.crc32)
        return view.nbytes


class Written(NamedTuple):
    file: BlockFile
    summary: Summary
    sketch: Array | None


def lock_of(folder: Place) -> Place:
    """The file that marks a data folder at a URL as still being written."""
    head, path, tail = urls.split(folder.url)
    return replace(folder, url=head + path + LOCK + tail)


def write_batch(batch: Any, folder: Place, name: str, compression: str | None) -> BlockFile:
    options = pa.ipc.IpcWriteOptions(compression=compression, allow_64bit=True, use_threads=False)
    with naming((folder / name).name), expecting(folder), (folder / name).writing() as file:
        sink = _ChecksumWriter(file)
        with pa.ipc.new_file(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        if folder.is_local:
            file.flush()
            os.fsync(file.fileno())
    return BlockFile(name, sink.size, sink.crc32)


def write_block(
    block: Block, folder: Place, index: Index, origin: Shape, compression: str | None
) -> Written | None:
    if block.fill is None and not block.entries:
        return None
    # A task may run twice, so each run writes to a different name.
    name = "-".join(["block", *map(str, index[:8]), uuid.uuid4().hex[:12]]) + ".arrow"
    file = write_batch(to_record_batch(block), folder, name, compression)
    # If the folder's lock is gone, the write has ended and nobody else will remove this file.
    if not folder.is_local and lock_of(folder).info_or_none() is None:
        folder.remove_files([name])
    counts = sketch(block, origin) if block.ndim == 2 else None
    return Written(file, summarize(block), counts)


def read_block(folder: Place, file: BlockFile, shape: Shape, dtype: DType) -> Block:
    """A local file is mapped, so the block must not outlive the task that reads it."""

    place = folder / file.name

    def damaged(cause: object) -> ValueError:
        return ValueError(f"{place.name} is damaged: {cause}")

    content: Any
    identity = None
    with expecting(place):
        if folder.is_local:
            with open(place.url, "rb") as opened:
                status, handle = os.fstat(opened.fileno()), opened.fileno()
                content = mmap.mmap(handle, 0, access=mmap.ACCESS_READ) if status.st_size else b""
            if time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS:
                identity = (folder.url, file, status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
        else:
            content = place.read()
    if len(content) != file.size:
        raise damaged(f"it has {len(content):,} bytes, and the manifest says {file.size:,}")
    is_checked = identity in _checked
    if not is_checked and zlib.crc32(content) != file.crc32:
        raise damaged("its checksum does not match the manifest's")
    try:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        batch = pa.ipc.open_file(pa.py_buffer(content), options=options).get_batch(0)
        block = from_record_batch(batch, check=not is_checked)
    except (ValueError, TypeError, LookupError, OSError, pa.ArrowException) as error:
        raise damaged(error) from None
    if (block.shape, block.dtype) != (shape, dtype):
        raise damaged(f"it holds {block.shape} of {block.dtype}, not {shape} of {dtype}")
    if identity and not is_checked:
        if len(_checked) >= _MAX_CHECKED:
            _checked.clear()
        _checked.add(identity)
    if not is_checked and isinstance(content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        # Pages that were touched only to check them would count as the worker's memory.
        content.madvise(mmap.MADV_DONTNEED)
    return block
