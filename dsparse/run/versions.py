"""Refusing to share work with a process that has another version of dsparse, or none."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

_REMEDY = "Install the same version for the client, the scheduler and every worker."


def own_version() -> str:
    return str(sys.modules["dsparse"].__version__)


def mismatch(process: str, its_version: str, version: str) -> ImportError:
    other = "another build of dsparse" if its_version == version else "dsparse"
    return ImportError(
        f"{process} has {other} {its_version}, but the work is from dsparse {version}. {_REMEDY}"
    )


def diagnosis(process: str, run_there: Callable[..., Any]) -> ImportError:
    """Why a process cannot run this version's functions. It is asked with the standard library."""
    try:
        return mismatch(
            process, run_there(pkgutil.resolve_name, "dsparse:__version__"), own_version()
        )
    except (ImportError, AttributeError) as error:
        cause = str(error).strip().partition("\n")[0]
        return ImportError(f"{process} cannot import dsparse {own_version()} ({cause}). {_REMEDY}")
