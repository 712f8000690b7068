"""Calls to a server: retried if the fault may pass, and reported without credentials."""

import errno
import itertools
import os
import random
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dsparse.io.access import urls

Result = TypeVar("Result")

_ATTEMPTS, _FIRST_PAUSE_SECONDS = 5, 0.1
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_STATUS_CODES = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}
_TYPE_CODES = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}


class MissingBucketError(OSError):
    """Not a FileNotFoundError, which tells a writer that the name is free."""


def request(call: Callable[[], Result], url: str, options: Mapping[str, Any]) -> Result:
    """Returns `call()`. A failure becomes an OSError with a number, unlike damaged data.

    Only web servers are asked again, since the clients of object stores do that themselves.
    """
    is_web = urls.protocols(url)[-1] in urls.WEB
    for attempt in itertools.count(1):
        try:
            return call()
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # fsspec reports any failure to get a web file's size as a missing file.
            is_disguised = is_web and isinstance(error, FileNotFoundError) and error.__cause__
            cause = error.__cause__ if is_disguised else error
            if attempt == _ATTEMPTS or not (is_web and _may_pass(cause)):
                failure = _reported(cause, url, options)
                break
        time.sleep(_FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.5))
    raise failure  # outside the handler, so that the original, with its URL, is not attached


def _may_pass(error: Any) -> bool:
    if hasattr(error, "status"):
        return error.status in _PASSING_STATUSES
    aiohttp = sys.modules["aiohttp"]
    broken = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
    return isinstance(error, broken)


def _reported(error: Any, url: str, options: Mapping[str, Any]) -> Exception:
    name, text = urls.shown(url), getattr(error, "strerror", None) or str(error)
    code = _TYPE_CODES.get(type(error), errno.EIO)
    if type(error) is KeyError and urls.protocols(url)[0] in ("zip", "tar"):
        code = errno.ENOENT  # how some releases of fsspec say that an archive lacks a member
    if isinstance(status := getattr(error, "status", None), int):
        code = _STATUS_CODES.get(status, errno.EIO)
        text = f"The server answered {status} {getattr(error, 'message', '')}".strip()
    if "NoSuchBucket" in str(error.__cause__):
        return MissingBucketError(errno.ENXIO, "The bucket does not exist", name)
    text = os.strerror(code) if code == errno.ENOENT else urls.without_secrets(text, url, options)
    if type(error) in (ValueError, TypeError):  # a wrong protocol or option
        return (TypeError if type(error) is TypeError else ValueError)(f"{name}: {text}")
    return OSError(code, text or type(error).__name__, name)
