"""Where AnnData keeps its matrices, and how each is described."""

from typing import Any

from dsparse.common.arguments import as_shape
from dsparse.io.common.containers import is_array, text_of
from dsparse.io.streaming.stripes import Header, compressed_header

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


def member_at(root: Any, key: str) -> Any:
    """Or None. Before version 0.7, `raw/X` and `raw/var` were stored as `raw.X` and `raw.var`."""
    member = root.get(key) if key else None
    return root.get(key.replace("/", ".", 1)) if member is None and key[:4] == "raw/" else member


def frames_of(key: str) -> tuple[str, ...]:
    """The data frames that label the first axes of the matrix at `key`."""
    return _MATRICES.get(key.replace("raw.", "raw/")) or _GROUPS.get(key.rpartition("/")[0], ())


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
    return [key for key in (*_MATRICES, *sorted(keys)) if _layout(member_at(root, key))]


def find_matrix(root: Any, key: str) -> tuple[Any, Header]:
    member = member_at(root, key)
    if (layout := _layout(member)) is None:
        others = f"; pass key=, one of {keys}" if (keys := _keys(root)) else ""
        raise ValueError(f"it has no matrix at key={key!r}{others}")
    if layout == "dense":
        if member.dtype.kind not in "biufc":
            raise TypeError(f"{key} holds dtype {member.dtype}, where numbers are needed")
        return member, Header(layout, as_shape(member.shape), member.dtype, member.size)
    shape = member.attrs.get("shape", member.attrs.get("h5sparse_shape", ()))
    return member, compressed_header(member, key, layout, shape)
