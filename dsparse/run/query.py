"""Small questions to blocks that exist, answered where each block is."""

from collections.abc import Callable, Sequence
from typing import Any

from dsparse.model.part import Part
from dsparse.run.execute import evaluate, summary_task
from dsparse_blocks.core.block import Order

Question = tuple[Any, Order | None, tuple[Any, ...]]  # a key, a transpose of it, and arguments

# A worker does nothing else while it answers, so more questions than this become tasks.
_MAX_QUESTIONS = 256


def _answer_held(
    function: Callable[..., Any], questions: list[Question], dask_worker: Any
) -> dict[int, Any]:
    in_memory = getattr(dask_worker.data, "fast", dask_worker.data)
    answers = {}
    for number, (key, axes, arguments) in enumerate(questions):
        if (block := in_memory.get(key)) is not None:
            answers[number] = function(block if axes is None else block.transpose(axes), *arguments)
    return answers


def query_blocks(
    parts: Sequence[Part], function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """function(block, *arguments) for each part, with its own arguments."""
    pairs = list(zip(parts, arguments, strict=True))
    answers = {n: function(part.block, *own) for n, (part, own) in enumerate(pairs) if part.block}
    futures = [part.source.future for part in parts if part.source.future is not None]
    if 0 < len(futures) <= _MAX_QUESTIONS:
        # A call takes a tenth of a task's time, and no scheduler can send the block elsewhere.
        questions = [(part.source.key, part.axes, own) for part, own in pairs]
        replies = futures[0].client.run(_answer_held, function, questions, on_error="ignore")
        for reply in replies.values():
            answers |= reply
    # Blocks that are spilled, lost or not yet made are left to the scheduler.
    left = [n for n in range(len(pairs)) if n not in answers]
    tasks = [summary_task(function.__name__, function, parts[n], *arguments[n]) for n in left]
    answers |= zip(left, evaluate(tasks, {}), strict=True)
    return [answers[n] for n in range(len(pairs))]
