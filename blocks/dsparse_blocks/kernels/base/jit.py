"""The decorators that make kernels."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numpy as np
from numba.core import entrypoints
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from dsparse_blocks.kernels.base.cache import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would assume that there is no NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
_OPTIONS["no_cfunc_wrapper"] = True  # nothing calls a kernel from C, and a wrapper is compiled too

# Indexing with an unsigned integer spares Numba's check for a negative index.
at: Callable[[Any], int] = cast(Any, np.uintp)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic


def frozen(array: Array) -> Array:
    """The same values, contiguous, aligned and read-only. The caller's array keeps its flags."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    elif flags.writeable:
        array = array.view()
    else:
        return array
    array.setflags(write=False)
    return array


def _skip_extensions(dispatcher: Any) -> None:
    """Numba would import every installed package that extends it, and no kernel needs one.

    They are still imported when anyone else compiles a function.
    """
    compile_signature = dispatcher.compile

    def compile_alone(signature: Any) -> Any:
        with global_compiler_lock:
            were_loaded = getattr(entrypoints, "_already_initialized", False)
            entrypoints._already_initialized = True
            try:
                return compile_signature(signature)
            finally:
                entrypoints._already_initialized = were_loaded

    dispatcher.compile, dispatcher._compilation_chain_init_hook = compile_alone, lambda: None


def kernel(function: Function) -> Function:
    """Compile `function` on first use, once for each set of dtypes.

    A kernel may write only to the arrays whose names start with `out` or `work`. All others are
    passed read-only, since each mix of writable and read-only arrays would compile again.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    _skip_extensions(compiled)
    names = inspect.signature(function).parameters
    inputs = [place for place, name in enumerate(names) if not name.startswith(("out", "work"))]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        passed = list(arguments)
        for place in inputs:
            if isinstance(arguments[place], np.ndarray):
                passed[place] = frozen(arguments[place])
        return call.compiled(*passed)  # type: ignore[attr-defined]

    call.compiled = compiled  # type: ignore[attr-defined]
    return cast(Function, call)


def inlined(function: Function) -> Function:
    """Decorate a helper that is compiled into each kernel that calls it."""
    # Without Numba's runtime, passing an array costs no atomic reference counting.
    return cast(
        Function,
        numba.extending.register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function),
    )
