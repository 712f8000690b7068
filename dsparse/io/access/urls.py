"""The text of fsspec's URLs, which may be chained as in zip://inner::s3://bucket/outer.zip."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

WEB = ("http", "https")
S3 = ("s3", "s3a")
# Their folders are only prefixes of names, and asking for one may create a bucket.
OBJECT_STORES = (*S3, "gs", "gcs", "abfs", "abfss", "az", "oss", "oci")

# A password may hold slashes, as AWS's keys do, but a port is no password. A bucket has no port.
_USER = re.compile(
    r"(?<=://)([^/?]*|[^/:@?\[]*:(?!\d+[/?]|:)[^@]*|(?:(?<=s3://)|(?<=s3a://))\w+:\d[^@]*)@"
)
# What pathlib makes of a URL.
_ONE_SLASH = re.compile(rf"(?:\w+::)*({'|'.join((*WEB, *OBJECT_STORES, 'memory', 'zip'))}):[/\\]")
_QUERY = re.compile(r"\?(.*?)(?=::\w+://|$)", re.DOTALL)
_URL_IN_TEXT = re.compile(r"""\w+://\S*[^\s'":,;.)]""")
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|cookie|credential|connection", re.I)
_MIN_SECRET_LENGTH = 4  # to hide a shorter text would garble a message
_CACHES = re.compile(r"^((simplecache|filecache|blockcache|cached)::)+")


class Split(NamedTuple):
    """A URL around the path that names its file. In a chain, that is the innermost path."""

    head: str
    path: str
    tail: str  # a query, and the links of the chain that follow


def split(url: str) -> Split:
    before, _, rest = url.partition("://")
    has_query = before.rpartition("::")[2].lower() in WEB
    path = re.split(r"::|\?" if has_query else r"::|\?(?=versionId=)", rest)[0]
    return Split(f"{before}://", path.rstrip("/"), rest[len(path) :])


def protocols(url: str) -> list[str]:
    return re.findall(r"(?:^|::)(\w+)://", url.lower()) or [""]


def joined(url: str, name: str) -> str:
    head, path, tail = split(url)
    return f"{head}{path}/{quote(name) if protocols(head)[0] in WEB else name}{tail}"


def _is_url(path: str) -> bool:
    if "://" not in path and (match := _ONE_SLASH.match(path)):
        raise ValueError(
            f"The path has {match[1]}:/ in place of {match[1]}://, as when pathlib.Path is given a "
            "URL. Pass a URL as a string, and a local path of that name with ./ before it."
        )
    return "://" in path


def local_path(path: str) -> str | None:
    """The path on this machine, or None for a URL that leads elsewhere."""
    if not _is_url(path):
        return path
    if not path.startswith("file://") or protocols(path) != ["file"]:
        return None
    from urllib.request import url2pathname  # slow to import

    return url2pathname(re.sub("^file://(localhost(?=/))?", "", path))


def normalized(url: str) -> str:
    """Without a slash after its path, and with the path of any local archive in full."""
    url = "".join(split(url))
    links, chained, last = url.rpartition("::")
    is_archive = chained and protocols(links)[-1] not in ("", *WEB)
    if is_archive and (path := local_path(last)) is not None:
        return f"{links}::{os.path.abspath(os.path.expanduser(path))}"
    return url


def without_caches(url: str) -> str:
    return _CACHES.sub("", url)


def named_path(path: str) -> str:
    """The part that names the file, without a trailing slash."""
    return (split(path).path if _is_url(path) else path).rstrip("/\\")


def bare_name(path: str) -> str:
    return named_path(path).lower()


def shown(path: str) -> str:
    """A path as messages give it: a URL loses its user, its password and its query."""
    return _QUERY.sub("", _USER.sub("", path)) if "://" in path else path


def without_secrets(text: str, url: str = "", options: Mapping[str, Any] | None = None) -> str:
    """`text` with each URL in it `shown`, and the credentials of `url` and `options` hidden."""
    text = _URL_IN_TEXT.sub(lambda match: shown(match[0]), text.replace(url, shown(url)))
    secrets = [part for user in _USER.findall(url) for part in re.split("[:/]", user)]
    for query in _QUERY.findall(url):
        secrets += [field.split("=", 1)[-1] for field in query.split("&")]
    secrets += [*map(unquote, secrets), *_secret_values(options or {})]
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= _MIN_SECRET_LENGTH else text
    return text


def _secret_values(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value
