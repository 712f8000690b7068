"""What the commands print."""

import math
from collections.abc import Mapping

from dsparse.tensor import Tensor
from dsparse_blocks.memory import format_bytes

_HEADINGS = ("", "shape", "dtype", "non-zeros", "blocks", "stored", "if dense")
_ALIGNMENTS = "<<<><>>"


def one_line(text: str) -> str:
    """`text` with line breaks and control characters escaped, as a file's name may hold any."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.strip())


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def dense_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def tensor_table(tensors: Mapping[str, Tensor]) -> str:
    """A row for each computed or persisted tensor, under its name."""
    rows = [_HEADINGS, *(_row(name, tensor) for name, tensor in tensors.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(
        f"{{:{side}{width}}}" for side, width in zip(_ALIGNMENTS, widths, strict=True)
    )
    return "\n".join(layout.format(*row) for row in rows)


def _row(name: str, tensor: Tensor) -> tuple[str, ...]:
    return (
        name,
        " x ".join(f"{size:,}" for size in tensor.shape) or "scalar",
        str(tensor.dtype),
        f"{tensor.nnz:,}",
        ", ".join(f"{count:,} {format}" for format, count in sorted(tensor.formats.items())),
        format_bytes(tensor.nbytes),
        format_bytes(dense_bytes(tensor)),
    )
