"""What the commands print."""

import math
from collections.abc import Mapping, Sequence

from dsparse.api.tensor import Tensor
from dsparse.display.facts import Counts, counts_of, format_formats
from dsparse.display.words import format_shape
from dsparse.engine.planning import plan_node
from dsparse.io.access.urls import shown, without_secrets
from dsparse_blocks.core.memory import format_bytes

_HEADINGS = ("", "shape", "dtype", "non-zeros", "blocks", "stored", "if dense")
_ALIGNMENTS = "<<<><>>"


def one_line(text: str) -> str:
    """`text` with line breaks and control characters escaped, as a file's name may hold any.

    A URL in it loses its credentials.
    """
    text = without_secrets(text)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.strip())


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def dense_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def wrote(path: str, tensor: Tensor, seconds: float) -> str:
    kind = f"{format_shape(tensor.shape)} {tensor.dtype}"
    return f"Wrote {one_line(shown(path))} ({kind}) in {format_seconds(seconds)}"


def tensor_table(tensors: Mapping[str, Tensor]) -> str:
    """A row for each tensor, under its name, with the counts that are known."""
    rows = [(name, tensor, counts_of(plan_node(tensor._node))) for name, tensor in tensors.items()]
    return counts_table(rows)


def counts_table(tensors: Sequence[tuple[str, Tensor, Counts | None]]) -> str:
    rows = [_HEADINGS, *(_row(*fields) for fields in tensors)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(_ALIGNMENTS, widths, strict=True)
    )
    return "\n".join(layout.format(*row) for row in rows)


def _row(name: str, tensor: Tensor, counts: Counts | None) -> tuple[str, ...]:
    return (
        one_line(shown(name)),
        format_shape(tensor.shape),
        str(tensor.dtype),
        f"{counts.nnz:,}" if counts else "?",
        format_formats(counts.formats) if counts else "?",
        format_bytes(counts.nbytes) if counts else "?",
        format_bytes(dense_bytes(tensor)),
    )
