"""The Linux control groups that limit this process's memory.

A group's limit binds all the groups below it, and all their processes together. Slurm and systemd
put a process several levels below the group that has the limit.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# By the type of the mount: the files that hold limits, and the counters of what cannot be evicted.
_VERSIONS = {
    "cgroup2": (("memory.max", "memory.high"), ("anon", "shmem")),
    "cgroup": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
}


class Cgroup(NamedTuple):
    folder: Path
    limit: int  # bytes
    counters: tuple[str, ...]

    def used_bytes(self) -> int:
        """By all its processes, apart from cached files, which give way. Zero if unknown."""
        fields = map(str.split, _lines(self.folder / "memory.stat"))
        return sum(int(count) for name, count in fields if name in self.counters)


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _own_folders(proc: Path) -> Iterator[tuple[str, Path]]:
    """The type and folder of the process's group, and of each visible group above it."""
    groups = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for fields in map(str.split, _lines(proc / "mountinfo")):
        root, mount, kind = fields[3], fields[4], fields[fields.index("-") + 1]
        if kind in groups and (kind == "cgroup2" or "memory" in fields[-1].split(",")):
            # A container mounts only its own part of the tree.
            group = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            yield from ((kind, mount / level) for level in (group, *group.parents))


def limiting_cgroups(physical_bytes: int, proc: Path = Path("/proc/self")) -> list[Cgroup]:
    """The groups whose limits are below the machine's memory."""
    groups = []
    for kind, folder in _own_folders(proc):
        files, counters = _VERSIONS[kind]
        limits = [int(line) for name in files for line in _lines(folder / name) if line.isdigit()]
        if limits and min(limits) < physical_bytes:
            groups.append(Cgroup(folder, min(limits), counters))
    return groups
