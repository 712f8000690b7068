"""A worker or scheduler with another version of dsparse, or none."""

import os
import subprocess
import sys
from contextlib import contextmanager

import dask
import pytest
from clusters import DENSE, local_cluster, stripes
from distributed import Client
from reference import assert_same

import dsparse as ds

pytestmark = pytest.mark.slow

# What is found as `dsparse`, and what the error says of it.
INSTALLS = {
    "none": ("raise ModuleNotFoundError(\"No module named 'dsparse'\")", "cannot import dsparse"),
    "older": ("__version__ = '0.0.1'", "has dsparse 0.0.1, but"),
    "same number": (f"__version__ = {ds.__version__!r}", "has another build of dsparse"),
}


@contextmanager
def dask_process(arguments, folder, install):
    (folder / "dsparse").mkdir()
    (folder / "dsparse" / "__init__.py").write_text(install)
    command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--host=127.0.0.1"]
    command.append("--dashboard-address=127.0.0.1:0")
    process = subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)})
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def assert_one_line(call, *words):
    with pytest.raises(ImportError, match="Install the same version") as caught:
        call()
    assert "\n" not in str(caught.value) and all(word in str(caught.value) for word in words)


@pytest.mark.parametrize("install", INSTALLS)
def test_a_worker_that_could_not_load_a_task_is_sent_none(install, tmp_path):
    source, cause = INSTALLS[install]
    with local_cluster(0) as cluster, Client(cluster) as client, dask.config.set(scheduler=client):
        arguments = ["worker", cluster.scheduler_address, "--no-nanny", "--nthreads=1"]
        with dask_process(arguments, tmp_path, source) as worker:
            tensor = stripes() * 2
            assert_one_line(tensor.compute, cause)  # made before the worker has come
            (address,) = client.scheduler_info()["workers"]
            assert_one_line(tensor.persist, cause, address)
            assert_one_line(lambda: tensor.write(tmp_path / "a.dsparse"), cause, address)
            with pytest.warns(RuntimeWarning, match=cause):
                assert_same(
                    dask.compute(tensor, scheduler="threads")[0].to_scipy().toarray(), 2 * DENSE
                )
            assert worker.poll() is None and client.submit(abs, -1).result(30) == 1


def test_a_scheduler_without_dsparse(tmp_path):
    source, cause = INSTALLS["none"]
    file = tmp_path / "scheduler.json"
    with (
        dask_process(["scheduler", "--port=0", f"--scheduler-file={file}"], tmp_path, source),
        Client(scheduler_file=str(file), timeout=60) as client,
    ):
        assert_one_line(lambda: (stripes() * 2).compute(scheduler=client), cause, "The scheduler")


def test_a_task_refuses_a_worker_of_another_version(client):
    odd, usual = client.scheduler_info()["workers"]
    tensor, assign = stripes() * 2, "import dsparse; dsparse.__version__ = {!r}".format
    client.run(exec, assign("9.0"), {}, workers=[odd])
    try:
        assert_one_line(tensor.compute, odd, "has dsparse 9.0", ds.__version__)
        with pytest.warns(RuntimeWarning, match="has dsparse 9.0"):
            future = client.compute(tensor, workers=[odd])
        assert_one_line(future.result, "has dsparse 9.0", ds.__version__)
        assert_same((stripes() * 3).compute(workers=[usual]), 3 * DENSE)
    finally:
        client.run(exec, assign(ds.__version__), {})
    assert_same(stripes() * 4, 4 * DENSE)
