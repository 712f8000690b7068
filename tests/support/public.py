"""Everything that a user can call or read, by the name that the user writes."""

import dsparse as ds


def _members(owner, prefix):
    return {f"{prefix}.{name}": getattr(owner, name) for name in dir(owner) if name[0] != "_"}


_plan = ds.zeros(1).explain()
# What explain() returns. These classes are not exported, since nobody should make one.
RECORDS = {"Plan": type(_plan), "Step": type(_plan.steps[0])}

# NumPy's own dtypes and numbers, which the array API asks for. They have no docstring of ours.
CONSTANTS = {name: x for name, x in _members(ds, "ds").items() if name[3:] not in ds.__all__}

PUBLIC = {
    **{name: x for name, x in _members(ds, "ds").items() if name not in CONSTANTS},
    **_members(ds.graph, "ds.graph"),
    **_members(ds.linalg, "ds.linalg"),
    **_members(ds.Tensor, "Tensor"),
    **RECORDS,
}
