"""Libraries that only some calls need."""

import importlib
from typing import Any


def optional_module(name: str, purpose: str, extra: str | None = None) -> Any:
    """Import `name`, or say what it is needed for and how to install it."""
    package = name.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        via_extra = f"the '{extra}' extra (pip install '.[{extra}]' in dsparse's source) or "
        raise ModuleNotFoundError(
            f"{purpose} needs {package}: install {via_extra if extra else ''}"
            f"the package itself (pip install {package})",
            name=package,
        ) from None
    return importlib.import_module(name)
