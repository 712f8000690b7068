"""The file formats: their names, their endings and the modules that handle them.

A format's module is imported when it is first used. It defines any of these functions:

    open_tensor(path, *, dtype, chunks, storage_options, <format options>) -> Node
    write_tensor(node, path, *, overwrite, storage_options, <format options>) -> None
    read_labels(path, *, storage_options, <format options>) -> an array or None for each axis

`path` is a string, and `dtype` a supported dtype or None. A format that lists entries takes
`fill_value=0` as an option, and a text format takes `key`, the member of an archive.
"""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args

from dsparse.common.arguments import one_of
from dsparse.io.access.urls import bare_name, shown
from dsparse.io.common.compression import COMPRESSIONS

Action = Literal["open_tensor", "write_tensor", "read_labels"]

_COMPRESSED_ENDINGS = tuple(kind.ending for kind in COMPRESSIONS.values())


class Format(NamedTuple):
    module: str
    endings: tuple[str, ...]
    is_text: bool = False  # if so, an ending such as .gz may follow, and an archive may hold it


FORMATS = {
    "dsparse": Format("store.tensors", (".dsparse",)),
    "mtx": Format("formats.matrix_market", (".mtx", ".mm"), is_text=True),
    "csv": Format("formats.tables", (".csv",), is_text=True),
    "tsv": Format("formats.tables", (".tsv",), is_text=True),
    "txt": Format("formats.tables", (".txt", ".edges", ".edgelist", ".dat"), is_text=True),
    "tns": Format("formats.frostt", (".tns",), is_text=True),
    "svmlight": Format("formats.svmlight", (".svm", ".svmlight", ".libsvm"), is_text=True),
    "npy": Format("formats.npy", (".npy",)),
    "npz": Format("formats.npz", (".npz",)),
    "parquet": Format("formats.parquet", (".parquet", ".pq")),
    "h5ad": Format("formats.anndata", (".h5ad",)),
    "zarr": Format("formats.anndata", (".zarr",)),
    "cool": Format("formats.cool", (".cool", ".mcool")),
    "10x": Format("formats.tenx.read", (".h5",)),
    "mat": Format("formats.matlab", (".mat",)),
}

_VERBS = {"open_tensor": "Reading", "write_tensor": "Writing", "read_labels": "Reading labels of"}
_LACKS = {"write_tensor": "can be read but not written", "read_labels": "holds no labels"}


def named_format(path: str) -> str | None:
    """The format that the name ends in, if any."""
    for name, format in FORMATS.items():
        tails = ("", *_COMPRESSED_ENDINGS) if format.is_text else ("",)
        if bare_name(path).endswith(tuple(end + tail for end in format.endings for tail in tails)):
            return name
    return None


def format_of(path: str, requested: str | None) -> str:
    """`requested`, or else the format that the name ends in."""
    if requested is not None:
        one_of(requested, "format", list(FORMATS))
        return requested
    if name := named_format(path):
        return name
    stem, _, ending = bare_name(path).rpartition(".")
    if f".{ending}" in _COMPRESSED_ENDINGS and (name := named_format(stem)):
        raise ValueError(
            f"The name {shown(path)!r} gives no format to use here: only text may be compressed "
            f"as .{ending}, so a file of the {name} format must be a plain one."
        )
    endings = ", ".join(format.endings[0] for format in FORMATS.values())
    raise ValueError(
        f"The name {shown(path)!r} gives no format to use here: it should end in one of {endings}. "
        f"Otherwise pass format=, one of {', '.join(map(repr, FORMATS))}."
    )


def _module(format: str) -> ModuleType:
    return importlib.import_module(f"dsparse.io.{FORMATS[format].module}")


def has_labels(format: str) -> bool:
    return hasattr(_module(format), "read_labels")


def _function(action: Action, format: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(_module(format), action, None)
    if function is None:
        raise ValueError(f"The {format} format {_LACKS[action]}")
    return function


def keywords_of(action: Action, format: str) -> list[str]:
    """The keywords of the format's function for `action`. Raises ValueError if it has none."""
    keywords = []
    for parameter in inspect.signature(_function(action, format)).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords.append(parameter.name)
        elif parameter.kind is parameter.VAR_KEYWORD:  # **options: Unpack[<a TypedDict>]
            keywords += get_args(parameter.annotation)[0].__annotations__
    return keywords


def handler(
    action: Action, format: str, common: Mapping[str, Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """The format's function with its keywords bound, after checking that it takes `options`.

    A function that serves several formats has a `format` keyword, which is bound too.
    """
    keywords = keywords_of(action, format)
    accepted = [name for name in keywords if name not in ("format", *common)]
    if unknown := [name for name in options if name not in accepted]:
        raise TypeError(
            f"{_VERBS[action]} the {format} format takes no option {unknown[0]}=; it takes "
            + ", ".join(f"{name}=" for name in (*accepted, *common))
        )
    format_keyword = {"format": format} if "format" in keywords else {}
    return partial(_function(action, format), **format_keyword, **common, **options)
