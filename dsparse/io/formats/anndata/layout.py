"""Where AnnData keeps its matrices, and how each is described."""

from typing import Any, NamedTuple

from dsparse.common.arguments import as_shape
from dsparse.io.common.containers import is_array, text_of, vector
from dsparse_blocks.core.dtypes import DType, Shape

# For each group of matrices, the data frames whose rows their axes follow.
SLOTS: dict[str, tuple[str, ...]] = {
    "layers": ("obs", "var"),
    "obsm": ("obs",),
    "obsp": ("obs", "obs"),
    "varm": ("var",),
    "varp": ("var", "var"),
}
_MATRICES = {"X": ("obs", "var"), "raw/X": ("obs", "raw/var")}
_GROUPS = SLOTS | {"obs": ("obs",), "var": ("var",), "raw/varm": ("raw/var",)}


class Header(NamedTuple):
    layout: str  # "csr", "csc" or "dense"
    shape: Shape
    dtype: DType
    stored: int  # the number of values in the file


def frames_of(key: str) -> tuple[str, ...]:
    """The data frames that label the first axes of the matrix at `key`."""
    return _MATRICES.get(key) or _GROUPS.get(key.rpartition("/")[0], ())


def _layout(member: Any) -> str | None:
    if member is None:
        return None
    if is_array(member):
        return "dense"
    # Before version 0.7, AnnData used h5sparse's attribute names.
    kind = text_of(member.attrs.get("encoding-type", member.attrs.get("h5sparse_format", "")))
    return kind[:3] if kind in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def _keys(root: Any) -> list[str]:
    slots = [slot for slot in SLOTS if root.get(slot) is not None and not is_array(root[slot])]
    keys = [f"{slot}/{name}" for slot in slots for name in root[slot]]
    return [key for key in (*_MATRICES, *sorted(keys)) if _layout(root.get(key))]


def find_matrix(root: Any, key: str) -> tuple[Any, Header]:
    member: Any = root.get(key) if key else None
    if (layout := _layout(member)) is None:
        others = f"; pass key=, one of {keys}" if (keys := _keys(root)) else ""
        raise ValueError(f"it has no matrix at key={key!r}{others}")
    if layout == "dense":
        if member.dtype.kind not in "biufc":
            raise TypeError(f"{key} holds dtype {member.dtype}, where numbers are needed")
        return member, Header(layout, as_shape(member.shape), member.dtype, member.size)
    shape = as_shape(member.attrs.get("shape", member.attrs.get("h5sparse_shape", ())))
    if len(shape) != 2:
        raise ValueError(f"{key} gives its shape as {shape}, which is not a matrix's")
    data = vector(member, "data", "biufc")
    (pointers,), (indices,) = (vector(member, name, "iu").shape for name in ("indptr", "indices"))
    if pointers != shape[layout == "csc"] + 1 or (indices,) != data.shape:
        raise ValueError(
            f"{key} is {layout} of shape {shape}, but has {pointers:,} pointers, {indices:,} "
            f"indices and {data.shape[0]:,} values"
        )
    first, last = (int(member["indptr"][place]) for place in (0, pointers - 1))
    if (first, last) != (0, indices):
        raise ValueError(f"{key} has {indices:,} values, but its indptr runs {first} to {last}")
    return member, Header(layout, shape, data.dtype, indices)
