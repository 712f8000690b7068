"""A Zarr store on a `Place`, so that Zarr has the URLs, retries and errors of all other formats.

Zarr reads a missing chunk as zeros, so only a server's "not found" may count as missing.
"""

from asyncio import to_thread
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from dsparse.io.access import downloads
from dsparse.io.access.files import File
from dsparse.io.access.places import Place


class PlaceStore(Store):
    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, place: Place, version: str | None) -> None:
        """With the `version` of a folder, it is only read, and what is fetched may be kept."""
        super().__init__(read_only=version is not None)
        self.place, self.version = place, version

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaceStore) and other.place == self.place

    def __repr__(self) -> str:
        return self.place.name

    def _read(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        if byte_range is None and self.version is not None:
            return downloads.small_file(self.place / key, self.version)
        if byte_range is None:
            return (self.place / key).read()
        file = File.of(self.place / key)
        if isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, byte_range.end
        elif isinstance(byte_range, OffsetByteRequest):
            start, stop = byte_range.offset, file.size
        else:
            start, stop = max(file.size - byte_range.suffix, 0), file.size
        with file.open() as opened:
            opened.seek(start)
            return opened.read(stop - start)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            content = await to_thread(self._read, key, byte_range)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> Any:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await to_thread((self.place / key).info_or_none) is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        await to_thread((self.place / key.rpartition("/")[0]).make_folder)
        await to_thread((self.place / key).write, value.to_bytes())

    async def delete(self, key: str) -> None:
        self._check_writable()
        await to_thread(self.place.remove_files, [key])

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for path in await to_thread((self.place / prefix).files):
            yield f"{prefix.rstrip('/')}/{path}".lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await to_thread((self.place / prefix).listing):
            yield name
