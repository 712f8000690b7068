"""Holding BLAS to one thread while tasks run on several: those already use all the cores."""

import threading
from functools import cache
from typing import Any


class _BlasLimit:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0  # in progress
        self._saved_threads: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._runs:
                self._saved_threads = [(blas, blas.get_num_threads()) for blas in _libraries()]
                for library, _ in self._saved_threads:
                    library.set_num_threads(1)
            self._runs += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._runs -= 1
            for library, threads in () if self._runs else self._saved_threads:
                library.set_num_threads(threads)


@cache
def _libraries() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


one_blas_thread = _BlasLimit()
