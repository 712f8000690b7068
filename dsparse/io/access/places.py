"""Where a file or folder is: at a local path, or at a URL that fsspec reaches.

Every call to fsspec goes through `Place.request`. None relies on fsspec's `exists`, `isfile` or
`walk`, which take a failure for an absence, or on its cached listings.
"""

import errno
import io
import operator
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, NamedTuple, Self, cast

from dsparse.common.extras import optional_module
from dsparse.io.access import urls
from dsparse.io.access.requests import Result, request
from dsparse.model.part import digest

_PARALLEL_REQUESTS = 8
_HADOOP_FOLDER = "_$folder$"
_VERSION_FIELDS = "ETag etag LastModified last_modified generation mtime created modify".split()


class Info(NamedTuple):
    is_folder: bool
    size: int | None  # a web server may not tell
    version: str  # changes when the file is replaced, as far as the file system shows that
    etag: str | None = None  # on S3, where it follows the content alone


@dataclass(frozen=True, repr=False)
class Place:
    url: str  # an absolute path if local. It may hold credentials, so messages give `name`.
    is_local: bool
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def at(cls, path: str, options: Mapping[str, Any] | None) -> Self:
        if (local := urls.local_path(path)) is not None:
            return cls(os.path.abspath(os.path.expanduser(local)), True)
        return cls(urls.normalized(path), False, dict(options or {}))

    def __repr__(self) -> str:
        """For task keys, which must tell apart two servers or queries and show neither."""
        hidden = "" if self.is_local else f", {digest(repr((self.url, self.options)))}"
        return f"Place({self.name!r}{hidden})"

    def __truediv__(self, name: str) -> Self:
        url = os.path.join(self.url, name) if self.is_local else urls.joined(self.url, name)
        return replace(self, url=url)

    @property
    def name(self) -> str:
        return self.url if self.is_local else urls.shown(self.url)

    @property
    def protocol(self) -> str:
        return "file" if self.is_local else urls.protocols(self.url)[0]

    @property
    def is_s3(self) -> bool:
        return self.protocol in urls.S3 and "::" not in self.url

    def request(self, call: Callable[[Any, str], Result]) -> Result:
        """Returns call(filesystem, path)."""
        if self.is_local:
            return call(*self._filesystem())
        return request(lambda: call(*self._filesystem()), self.url, self.options)

    def _filesystem(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        options = dict(self.options)
        for protocol in urls.protocols(self.url):
            # A link's options are under its protocol, and the first link's also at the top.
            given = options.get(protocol, {})
            more: dict[str, Any] = {}
            if protocol in urls.S3:
                optional_module("s3fs", "An s3:// URL", "s3")
                more = {"use_listings_cache": False}
            elif protocol in urls.WEB:
                optional_module("aiohttp", "An http:// or https:// URL", "http")
                top = options if self.url.startswith(protocol) else {}
                own = {"headers": top.pop("headers")} if "headers" in top else given
                settings = fsspec.config.apply_config(fsspec.get_filesystem_class(protocol), own)
                # A range of a compressed reply is not a range of the file.
                more = {"headers": {**settings.get("headers", {}), "Accept-Encoding": "identity"}}
            if more or given:
                options[protocol] = {**given, **more}
        filesystem, path = fsspec.url_to_fs(self.url, **options)
        filesystem.invalidate_cache()
        return filesystem, path

    def info(self) -> Info:
        if self.is_local:
            return _local_info(os.stat(self.url))
        try:
            info = self._info_of(self.request(lambda filesystem, path: filesystem.info(path)))
        except PermissionError:
            self._raise_unless_listed()
            if not self.listing():
                raise
            return Info(True, 0, "")
        # Some programs mark a folder by an empty object of the same name.
        may_mark = info.size == 0 and not info.is_folder and self.protocol in urls.OBJECT_STORES
        return Info(True, 0, "") if may_mark and self.listing() else info

    def _info_of(self, fields: Mapping[str, Any]) -> Info:
        etag = fields.get("ETag") if self.is_s3 else None
        version = " ".join(repr(fields[name]) for name in _VERSION_FIELDS if name in fields)
        return Info(fields["type"] == "directory", fields["size"], version, etag)

    def _raise_unless_listed(self) -> None:
        """S3 refuses a missing name, if the credentials may list only a prefix. A listing tells."""

        def is_listed(filesystem: Any, path: str) -> bool:
            bucket, _, key = path.partition("/")

            def first(prefix: str) -> str | None:
                query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", "MaxKeys": 1}
                page = filesystem.call_s3("list_objects_v2", **query, **filesystem.req_kw)
                names = [file["Key"] for file in page.get("Contents", [])]
                names += [folder["Prefix"] for folder in page.get("CommonPrefixes", [])]
                return min(names, default=None)

            if not key or (found := first(key)) in (key, f"{key}/"):
                return True
            return found is not None and first(f"{key}/") is not None  # "a.b" sorts before "a/"

        if self.is_s3 and not self.request(is_listed):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name) from None

    def info_or_none(self) -> Info | None:
        try:
            return self.info()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listing(self) -> dict[str, Info]:
        """What is in the folder, by name, without folder markers; empty if there is no folder."""
        found: dict[str, Info] = {}

        def add_remote(filesystem: Any, path: str) -> None:
            for fields in filesystem.ls(path, detail=True):
                inner, info = fields["name"].strip("/"), self._info_of(fields)
                name = inner.rpartition("/")[2]
                is_marker = inner == path.strip("/") or name.endswith(_HADOOP_FOLDER)
                if not is_marker and (info.is_folder or name not in found):
                    found[name] = info

        with suppress(FileNotFoundError, NotADirectoryError):
            if not self.is_local:
                self.request(add_remote)
                return found
            for name in os.listdir(self.url):
                path = os.path.join(self.url, name)
                with suppress(FileNotFoundError):  # another writer has just removed it
                    # A broken link is listed too, since it may stand for data that is missing.
                    found[name] = _local_info(os.stat(path, follow_symlinks=os.path.exists(path)))
        return found

    def files(self, skips: Callable[[str], bool] = lambda name: False) -> list[str]:
        """The sorted paths, from this folder, of the files at any depth below it."""
        paths = []
        for name, info in self.listing().items():
            if not skips(name):
                below = (self / name).files(skips) if info.is_folder else None
                paths += [name] if below is None else [f"{name}/{path}" for path in below]
        return sorted(paths)

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The file's bytes. A web server may answer a range with all of them."""
        if self.is_local:
            with open(self.url, "rb") as file:
                return file.read()[start:stop]
        at_once = {"max_concurrency": 1} if self.is_s3 else {}  # or s3fs first asks for the size
        place = replace(self, options={**self.options, **at_once})
        try:
            content: bytes = place.request(
                lambda fs, path: fs.cat_file(path, start=start, end=stop)
            )
        except PermissionError:
            self._raise_unless_listed()
            raise
        return content

    def write(self, content: bytes) -> None:
        self._change([lambda: self.request(lambda fs, path: fs.pipe_file(path, content))])

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A new file. On S3 it appears only if the `with` block ends without an error."""
        if self.is_local:
            with open(self.url, "wb") as local:
                yield local
            return
        file = self.request(lambda filesystem, path: filesystem.open(path, "wb"))
        try:
            yield cast(IO[bytes], _Upload(self, file))
            self._change([partial(request, file.close, self.url, self.options)])
        except BaseException:
            with suppress(Exception):
                if self.is_s3:
                    file.closed = True  # or it would be published when it is collected
                    file.discard()
                else:
                    file.close()
            raise

    def make_folder(self) -> None:
        if self.is_local or urls.protocols(self.url)[-1] not in urls.OBJECT_STORES:
            self.request(lambda filesystem, path: filesystem.makedirs(path, exist_ok=True))

    def copy_files(self, paths: Iterable[str], target: "Place") -> None:
        """Copy files from below this folder to the same paths below `target`, on the server."""
        paths, root = list(paths), target.request(lambda filesystem, path: path)
        for folder in {path.rpartition("/")[0] for path in paths}:
            (target / folder).make_folder()

        def copy(path: str) -> None:
            (self / path).request(lambda fs, source: fs.cp_file(source, f"{root}/{path}"))

        self._change(partial(copy, path) for path in paths)

    def remove_files(self, paths: Iterable[str]) -> None:
        def remove(path: str) -> None:
            with suppress(FileNotFoundError):
                (self / path).request(lambda filesystem, file: filesystem.rm_file(file))

        self._change(partial(remove, path) for path in paths)

    def _change(self, calls: Iterable[Callable[[], object]]) -> None:
        """Make requests that change files, in any order.

        An object store's client carries on with a request after an interrupt, so it could arrive
        after the cleaning up. The pool holds the interrupt back until those under way have ended.
        """
        if self.protocol in urls.OBJECT_STORES:
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                list(pool.map(operator.call, calls))
        else:
            for call in calls:
                call()

    def discard(self) -> None:
        """Remove a file or folder that nothing refers to, as far as that can be done."""
        with suppress(OSError):
            self.request(lambda filesystem, path: filesystem.rm(path, recursive=True))


def _local_info(status: os.stat_result) -> Info:
    return Info(stat.S_ISDIR(status.st_mode), status.st_size, str(status.st_mtime_ns))


class _Upload(io.RawIOBase):
    """An fsspec file whose failures are reported as those of any other request."""

    def __init__(self, place: Place, file: Any) -> None:
        self.place, self.file, self.size = place, file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, content: Any) -> int:
        request(lambda: self.file.write(content), self.place.url, self.place.options)
        self.size += (count := memoryview(content).nbytes)
        return count
