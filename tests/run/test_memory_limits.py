"""Limits that the system sets on a process, as a batch scheduler does."""

import subprocess
import sys
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from clusters import local_cluster
from distributed import Client

import dsparse as ds
from dsparse.model.cluster import Roster
from dsparse_blocks.core import memory
from dsparse_blocks.core.cgroups import limiting_cgroups

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")

MB, UNLIMITED = 10**6, 9223372036854771712
V2 = "30 20 0:26 {root} {mount} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "37 36 0:33 / /elsewhere rw - cgroup cgroup rw,cpu\n"
    "40 36 0:36 {root} {mount} rw - cgroup cgroup rw,memory\n"
)
JOB_V2 = {
    "slurm/memory.max": 800 * MB,
    "slurm/job/memory.max": 500 * MB,
    "slurm/job/memory.stat": f"anon {90 * MB}\nfile {400 * MB}\nshmem {10 * MB}",
    "slurm/job/step/memory.max": "max",
    "slurm/other/memory.max": MB,
}
JOB_V1 = {
    "memory.limit_in_bytes": UNLIMITED,
    "slurm/job/memory.limit_in_bytes": 500 * MB,
    "slurm/job/memory.stat": f"rss 0\ntotal_cache {400 * MB}\ntotal_rss {100 * MB}",
    "slurm/job/step/memory.limit_in_bytes": UNLIMITED,
}
CONTAINER = {"memory.max": "max", "memory.high": 500 * MB, "memory.stat": f"anon {100 * MB}"}

# The process's groups, the mounts, the part of the tree that is mounted, and the files in it.
SYSTEMS = {
    "Slurm, version 2": ("0::/slurm/job/step", V2, "/", JOB_V2),
    "Slurm, version 1": ("4:memory:/slurm/job/step\n1:cpu:/\n0::/", V1, "/", JOB_V1),
    "Slurm in a container": ("4:memory:/docker/a/slurm/job/step", V1, "/docker/a", JOB_V1),
    "container": ("0::/", V2, "/", CONTAINER),
    "container that sees another tree": ("0::/elsewhere", V2, "/docker/a", CONTAINER),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tightest_cgroup_bounds_plans_and_results(system, tmp_path, monkeypatch):
    groups, mounts, root, files = SYSTEMS[system]
    (tmp_path / "cgroup").write_text(groups + "\n")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, mount=tmp_path / "sys"))
    for name, content in files.items():
        (path := tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_cgroups", lambda: limiting_cgroups(10**12, tmp_path))
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=50 * MB, vms=0, data=0))
    monkeypatch.setattr(memory, "_process", lambda pid: process)
    assert memory.total_bytes() == 500 * MB
    assert memory.available_bytes() == 375 * MB  # 95% of the limit, less what its processes hold
    with dask.config.set(num_workers=2):
        assert "aiming at 50 MB a task" in (ds.eye(10**6) * 2).explain().runs_on
    with pytest.raises(ds.TooLargeError, match="375 MB is available"):
        ds.eye(7500).to_numpy()


def test_a_system_without_cgroups_has_no_such_limit(tmp_path):
    assert limiting_cgroups(10**12, tmp_path) == []


UNDER_A_LIMIT = """
import resource, dask, psutil, dsparse as ds
dask.config.set(num_workers=2)
ds.eye(9).explain()
limit = psutil.Process().memory_info().{counter} + 10**9
resource.setrlimit(resource.{name}, (limit, limit))
(node := ds.eye(9)._node).plan_as_written()
assert node.machine.task_memory <= limit / 10, node.machine
assert ds.eye(3000).to_numpy().trace() == 3000
try:
    ds.eye(12_000).to_numpy()
except ds.TooLargeError as error:
    print(error)
"""


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("name", "counter"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_resource_limit_bounds_plans_and_results(name, counter):
    command = [sys.executable, "-c", UNDER_A_LIMIT.format(name=name, counter=counter)]
    assert "needs at least 1.15 GB" in subprocess.check_output(command, text=True, timeout=120)


@on_linux
@pytest.mark.slow
def test_a_plan_heeds_a_limit_that_the_worker_does_not_report():
    import resource

    with local_cluster(1, memory_limit=0) as cluster, Client(cluster) as client:
        client.run(resource.setrlimit, resource.RLIMIT_DATA, (3000 * MB, 3000 * MB))
        tensor = ds.asarray(np.ones(9)) * 2
        assert tensor.compute(scheduler=client).nnz == 9
        with dask.config.set(scheduler=client):
            assert "aiming at 600 MB a task" in tensor.explain().runs_on


def test_workers_in_one_cgroup_share_its_limit():
    roster, hosts = Roster(), {"a": "first", "b": "first", "c": "second"}
    worker = {"nthreads": 2, "memory_limit": 10**12}
    roster.workers = {address: worker | {"host": host} for address, host in hosts.items()}
    roster.limits = {address: {"/slurm/job": 800 * MB} for address in hosts}
    roster.measure()
    assert roster.capacity == (3, 6, 200 * MB)


RUNNING_PRODUCTS = """
import resource, dask, psutil, dsparse as ds
dask.config.set(scheduler="sync")
def product(rows, length, dtype):
    ones = ds.from_coo([[1], [2]], 3, (rows, length), fill_value=1, dtype=dtype)
    lines = ds.concatenate([ds.zeros((rows, 3), dtype=dtype), ones], 1).rechunk((-1, (3, length)))
    return ds.cumprod(lines, 1, dtype=dtype).compute()
assert product(9, 9, "f8").nnz == product(9, 9, "i1").nnz == 0
limit = psutil.Process().memory_info().vms + 4 * 10**8
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for length, dtype in ((3 * 10**7, "f8"), (4 * 10**7, "f8"), (25 * 10**7, "i1")):
    try:
        assert product(10**9, length, dtype).nnz == 0
        print("right")
    except ds.TooLargeError:
        print("refused")
"""


@on_linux
@pytest.mark.slow
def test_a_line_that_fits_only_once_never_runs_out_of_memory():
    """Chunks follow the limit, and so the interpreter's own size decides whether they fit."""
    command = [sys.executable, "-c", RUNNING_PRODUCTS]
    outcomes = subprocess.check_output(command, text=True, timeout=120).split()
    assert len(outcomes) == 3 and set(outcomes) <= {"refused", "right"}
