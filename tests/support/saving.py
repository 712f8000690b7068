"""What the tests of file formats share."""

import ast
import bz2
import gzip
import lzma
import re
import warnings

import dask
import pytest

import dsparse as ds

COMPRESSORS = {"gzip": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def tiny_tasks(nbytes=112):
    """A task memory at which a few lines make many batches, spans and blocks, and are spilled."""
    return dask.config.set({"dsparse.task-memory": nbytes})


def read_dense(path, **options):
    return ds.read(path, **options).to_numpy()


def hinted_options(message):
    """The options that a message spells out, as far as its first alternative."""
    advice = re.split(
        r", or |; if the table|, with square", str(message).partition("pass ")[2] or str(message)
    )[0]
    pairs = re.findall(r"(\w+)=(\[.*?\]|'.*?'|True|False)", advice)
    return {name: ast.literal_eval(value) for name, value in pairs}


def read_by_hints(path, **options):
    """Does what each error or warning says, until the file is read without either."""
    for _ in range(4):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                return read_dense(path, **options), options
        except (ValueError, UserWarning) as hint:
            assert hinted_options(hint), hint
            options |= hinted_options(hint)
    raise AssertionError(f"The hints do not end: {options}")


def assert_refused(path, line, cause, read=read_dense, **options):
    with pytest.raises(ValueError, match=re.escape(cause)) as caught:
        read(str(path), **options)
    assert str(caught.value).startswith(f"{path}, line {line}: ")
