"""Small queries on blocks that already exist, each run in the process that holds its block."""

from collections.abc import Callable, Sequence
from typing import Any

from dsparse.model.part import Part
from dsparse.run.execute import evaluate, require_waiting, summary_task
from dsparse_blocks.core.block import Order

Query = tuple[Any, Order | None, tuple[Any, ...]]  # a block's key, its transpose, the arguments

# A worker does nothing else while it runs direct queries, so more than this go as tasks.
_MAX_DIRECT_QUERIES = 256


def _query_worker(
    function: Callable[..., Any], queries: list[Query], dask_worker: Any
) -> dict[int, Any]:
    in_memory = getattr(dask_worker.data, "fast", dask_worker.data)
    results = {}
    for number, (key, axes, arguments) in enumerate(queries):
        if (block := in_memory.get(key)) is not None:
            results[number] = function(block if axes is None else block.transpose(axes), *arguments)
    return results


def query_blocks(
    parts: Sequence[Part], function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """function(block, *arguments[n]) for the block of each parts[n]."""
    pairs = list(zip(parts, arguments, strict=True))
    results = {n: function(x, *args) for n, (part, args) in enumerate(pairs) if (x := part.example)}
    for n, (part, args) in enumerate(pairs):
        if part.is_mapped and part.source.function:
            results[n] = function(part.view(part.source.function(*part.source.arguments)), *args)
    futures = [part.source.future for part in parts if part.source.future is not None]
    if 0 < len(futures) <= _MAX_DIRECT_QUERIES:
        require_waiting(futures[0].client)
        # `Client.run` takes a tenth of a task's time, and never moves the block to another worker.
        queries = [(part.source.key, part.axes, args) for part, args in pairs]
        replies = futures[0].client.run(_query_worker, function, queries, on_error="ignore")
        for reply in replies.values():
            results |= reply
    # Blocks that are spilled, lost or not yet made go through the scheduler.
    missing = [n for n in range(len(pairs)) if n not in results]
    tasks = [summary_task(function.__name__, function, parts[n], *arguments[n]) for n in missing]
    results |= zip(missing, evaluate(tasks, {}), strict=True)
    return [results[n] for n in range(len(pairs))]
