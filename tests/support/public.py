"""Everything that a user can call or read, by the name that the user writes."""

import dsparse as ds


def _members(owner, prefix):
    return {f"{prefix}.{name}": getattr(owner, name) for name in dir(owner) if name[0] != "_"}


_plan = ds.zeros(1).explain()
# What explain() returns. These classes are not exported, since nobody should make one.
RECORDS = {"Plan": type(_plan), "Step": type(_plan.steps[0])}

PUBLIC = {
    **_members(ds, "ds"),
    **_members(ds.graph, "ds.graph"),
    **_members(ds.linalg, "ds.linalg"),
    **_members(ds.Tensor, "Tensor"),
    **RECORDS,
}
