"""What the tests of file formats share."""

import bz2
import gzip
import re

import dask
import pytest

import dsparse as ds

COMPRESSORS = {"gzip": gzip.compress, "bz2": bz2.compress}


def tiny_tasks(nbytes=112):
    """A task memory at which a few lines make many batches, spans and blocks, and are spilled."""
    return dask.config.set({"dsparse.task-memory": nbytes})


def read_dense(path, **options):
    return ds.read(path, **options).to_numpy()


def assert_refused(path, line, cause, read=read_dense, **options):
    with pytest.raises(ValueError, match=re.escape(cause)) as caught:
        read(str(path), **options)
    assert str(caught.value).startswith(f"{path}, line {line}: ")
