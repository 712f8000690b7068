"""What makes `dsparse` a namespace of the Python array API, beyond its functions."""

from typing import Any

import numpy as np

from dsparse.api.array_like import ARRAY_API_VERSIONS
from dsparse.common.arguments import check_device

_DTYPES = """
bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
""".split()

CONSTANTS = {name: getattr(np, name) for name in (*_DTYPES, "e", "inf", "nan", "newaxis", "pi")}
VERSION = ARRAY_API_VERSIONS[-1]


class NamespaceInfo:
    """What `__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        check_device(device)
        kinds = {"real floating": "f8", "complex floating": "c16", "integral": "i8"}
        return {kind: np.dtype(code) for kind, code in (kinds | {"indexing": "i8"}).items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        check_device(device)
        every = {name: np.dtype(name) for name in _DTYPES}
        return {name: x for name, x in every.items() if kind is None or np.isdtype(x, kind)}
