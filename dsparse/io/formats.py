"""Which format a file has."""

from collections.abc import Sequence

from dsparse.arguments import one_of

_ENDINGS = {
    "dsparse": (".dsparse",),
    "mtx": (".mtx", ".mtx.gz", ".mtx.bz2", ".mm"),
    "npy": (".npy",),
}


def format_of(name: str, given: str | None, formats: Sequence[str]) -> str:
    """`given`, or else the one of `formats` that the name ends in."""
    if given is not None:
        one_of(given, "format", formats)
        return given
    for format in formats:
        if name.rstrip("/\\").lower().endswith(_ENDINGS[format]):
            return format
    endings = ", ".join(ending for format in formats for ending in _ENDINGS[format])
    raise ValueError(
        f"The name {name!r} gives no format to use here: it should end in one of {endings}"
    )
