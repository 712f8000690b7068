"""How `map_tiles` watches a model: while it does, steps that mix sites report to it instead."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from dsparse.pytorch.sites import Link


class Observer(Protocol):
    def step(self, what: Any, inputs: Sequence[Any], link: Link, channels: int) -> Any:
        """Features to stand for those that `what` would make of the tensors `inputs`."""


observer: ContextVar[Observer | None] = ContextVar("dsparse_observer", default=None)


def global_step(step: str) -> ValueError:
    return ValueError(
        f"map_tiles cannot run a model with a global step: {step}. Tile the part of the model "
        "before it, and apply that step to the result."
    )


def refuse_if_tiled(step: str) -> None:
    if observer.get() is not None:
        raise global_step(step)
