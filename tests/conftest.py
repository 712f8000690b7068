import os
from pathlib import Path

import pytest

# Whether a test's stderr is empty must not depend on which kernels are cached. This is set in the
# environment so that subprocesses inherit it.
os.environ["DASK_DSPARSE__COMPILE_NOTICE"] = "False"
os.environ["MPLBACKEND"] = "agg"
# No test, and no worker that one starts, may look for real AWS credentials or settings.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
os.environ["AWS_DEFAULT_REGION"] = "us-east-1"
os.environ["no_proxy"] = "127.0.0.1"


def pytest_collection_modifyitems(items):
    for item in items:
        if {"cluster", "data", "s3", "web"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of public files."""
    folder = os.environ.get("DSPARSE_DATA")
    if not folder:
        pytest.skip("DSPARSE_DATA is not set, so tests on real files do not run")
    assert Path(folder).is_dir(), f"DSPARSE_DATA={folder} is not a folder"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def default_client(cluster):
    """A client that only exists. Small work on data in this process does not go to it."""
    from distributed import Client

    with Client(cluster) as client:
        yield client


@pytest.fixture
def client(default_client):
    """A client that is named as the scheduler, so that even the tests' small work goes to it."""
    import dask  # only now, since it reads the environment when it is imported

    with dask.config.set(scheduler=default_client):
        yield default_client


@pytest.fixture(params=["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def anywhere(request):
    """Runs a test on threads, giving None, and again on a cluster, giving its client."""
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture
def s3():
    """An empty bucket on a mock S3 server on loopback."""
    from servers import Bucket

    with Bucket() as bucket:
        yield bucket


@pytest.fixture
def web(tmp_path):
    """A web server on loopback, for the files in `tmp_path`."""
    from servers import Website

    with Website(tmp_path) as website:
        yield website


@pytest.fixture
def save(tmp_path):
    """Puts text or bytes in a file, and gives its path."""

    def save(content, name="matrix.mtx"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture(params=["one piece", "tiny pieces"])
def pieces(request):
    """Runs a test as it is, and again with files read and written in the smallest pieces."""
    from saving import tiny_tasks

    with tiny_tasks("auto" if request.param == "one piece" else 112):
        yield
