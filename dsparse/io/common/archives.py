"""The files in a zip or tar archive, as streams. Nothing is ever unpacked to disk."""

import errno
import io
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, cast

from dsparse.io.access.files import File
from dsparse.io.access.urls import bare_name
from dsparse.io.common.compression import DECOMPRESSION_ERRORS
from dsparse.io.common.entries import BATCH_BYTES

_TAR_ENDINGS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password, or an unknown compression method.
ARCHIVE_ERRORS = (*DECOMPRESSION_ERRORS, tarfile.TarError, zipfile.BadZipFile, RuntimeError)


class Member(NamedTuple):
    name: str
    size: int


def is_zip(path: str) -> bool:
    return bare_name(path).endswith(".zip")


def is_archive(path: str) -> bool:
    return is_zip(path) or bare_name(path).endswith(_TAR_ENDINGS)


@contextmanager
def _opened(file: File, stream: io.BufferedReader) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(stream) if is_zip(file.path) else tarfile.open(fileobj=stream) as root:
            yield root
    except ARCHIVE_ERRORS as error:
        # A seek to before the start is EINVAL, and the decompressors' errors have no number.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise ValueError(f"{file.path} is not a readable archive: {error}") from error


def members(file: File) -> Generator[Member]:
    """The regular files, less hidden ones such as macOS adds. A tar is read as far as asked."""
    with file.open() as stream, _opened(file, stream) as root:
        if isinstance(root, zipfile.ZipFile):
            found = (Member(x.filename, x.file_size) for x in root.infolist() if not x.is_dir())
        else:
            found = (Member(x.name, x.size) for x in root if x.isfile())
        yield from (member for member in found if member.name.rpartition("/")[2][:1] != ".")


def member_named(file: File, name: str) -> Member:
    with closing(members(file)) as listed:
        if member := next((member for member in listed if member.name == name), None):
            return member
    raise file.changed()


@contextmanager
def open_member(file: File, stream: io.BufferedReader, name: str) -> Iterator[io.BufferedReader]:
    """`stream` is the open `file`."""
    with _opened(file, stream) as root:
        if isinstance(root, zipfile.ZipFile):
            if name not in root.namelist():
                raise file.changed()
            with root.open(name) as content:
                yield io.BufferedReader(cast(io.RawIOBase, content))
            return
        if (info := next((x for x in root if x.name == name and x.isfile()), None)) is None:
            raise file.changed()
        with root.extractfile(info) as content:
            yield content
            # A compressed tar's only checksum is at its end.
            while content.tell() == info.size and root.fileobj.read(BATCH_BYTES):
                pass
