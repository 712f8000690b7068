"""A disk cache for compiled kernels that any number of processes can fill at once.

Numba's own cache numbers its files through a shared index, so processes that compile at the same
time can store code under each other's signature. Here a file is named by a hash of everything that
decides its content, and is published by an atomic rename, so there is no race.

This relies on private parts of Numba. If they have changed, kernels compile uncached.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

_KERNELS = Path(__file__).parents[1]
_SIBLING_IMPORT = re.compile(rb"^from dsparse_blocks\.kernels\.([\w.]+) import", re.MULTILINE)
_DIGEST_BYTES = hashlib.sha256().digest_size

# Called on every cache miss, just before the kernel is compiled.
compile_listeners: list[Callable[[], None]] = []


def folders() -> list[Path]:
    """The cache folders, in search order. Kernels are saved in the first writable one."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "dsparse")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(home, "dsparse"), _KERNELS / "__pycache__"]


@cache
def _source_hash(path: Path) -> str:
    """A hash of a module and of every kernel module that it imports, however indirectly."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for name in _SIBLING_IMPORT.findall(source):
        digest.update(_source_hash(_KERNELS / f"{name.decode().replace('.', '/')}.py").encode())
    return digest.hexdigest()


class KernelCache:
    """The cache interface of a Numba dispatcher, for one function."""

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        key = (
            function.__module__,
            _source_hash(Path(function.__code__.co_filename)),
            str(signature),
            codegen.magic_tuple(),
            numba.__version__,
            sys.implementation.cache_tag,
            numba.config.BOUNDSCHECK,
            str(numba.config.OPT),
        )
        return f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in folders():
            # A missing, damaged or unusable file only means compiling again.
            with suppress(Exception):
                from numba.core.compiler import CompileResult
                from numba.core.runtime import rtsys

                content = (folder / self._file_name(signature, context.codegen())).read_bytes()
                digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
                if hashlib.sha256(payload).digest() == digest:
                    # Compiled code needs Numba's runtime, but none of its slow imports.
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        for listener in compile_listeners:
            listener()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            from numba.core.serialize import dumps

            if compiled.library.has_dynamic_globals:  # addresses valid only in this process
                return
            payload = dumps(compiled._reduce())
            name = self._file_name(signature, compiled.codegen)
            for folder in folders():
                if _publish(folder / name, hashlib.sha256(payload).digest() + payload):
                    return


def _publish(path: Path, content: bytes) -> bool:
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True
