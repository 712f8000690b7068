"""Writers of one local path, with a switch between them forced at every call into the system."""

import errno
import fcntl
import itertools
import os
import shutil
from functools import partial

import numpy as np
import pytest
from racing import race
from reference import assert_same

import dsparse as ds

OLD = np.full((2, 2), 9.0)
VALUES = [np.array([[1.0, 0], [0, 2]]) * scale for scale in (1, 10, 100)]


class Target:
    def __init__(self, folder, name, start, /, **options):
        self.folder, self.path, self.start, self.options = folder, folder / name, start, options
        self.tensors = [ds.asarray(dense, chunks=(1, 2)) for dense in VALUES]

    def writer(self, number, **options):
        return partial(self.tensors[number].write, self.path, **self.options, **options)

    def reset(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        if self.start == "old":
            ds.asarray(OLD).write(self.path, **self.options)
        elif self.start == "empty":
            self.path.mkdir()

    def races(self, writers, random_rounds):
        """The writers' errors under each schedule, from a fresh start."""
        for _ in range(2):  # the first run also imports modules
            self.reset()
            steps = race(writers[:1], [0])[1][0]
        assert steps > 20
        rng = np.random.default_rng(0)
        schedules = [[step] for step in range(steps)]
        schedules += [itertools.chain([step], itertools.repeat(1)) for step in range(steps)]
        schedules += [rng.geometric(rng.uniform(0.03, 0.5), 500) for _ in range(random_rounds)]
        for turns in schedules:
            self.reset()
            yield race(writers, turns)[0]

    def winner(self):
        """Which tensor is at the path. Nothing else may be left."""
        found = ds.read(self.path).to_numpy()
        assert os.listdir(self.folder) == [self.path.name]
        assert self.path.suffix != ".dsparse" or len(os.listdir(self.path)) == 2
        (number,) = [n for n, dense in enumerate(VALUES) if np.array_equal(found, dense)]
        return number


def case(name, start, **options):
    marks = () if name == "x.dsparse" and start != "empty" else pytest.mark.slow
    return pytest.param(name, start, options, id=f"{name}, {start}", marks=marks)


NEW = [case("x.dsparse", "new"), case("x.dsparse", "empty"), case("x.npy", "new")]
NEW += [case("x.parquet", "new", folder=True)]
EXISTING = [case("x.dsparse", "old"), case("x.npy", "old"), case("x.parquet", "old", folder=True)]


@pytest.mark.parametrize(("name", "start", "options"), NEW + EXISTING)
def test_racing_overwrites_all_succeed_and_leave_one_whole(tmp_path, name, start, options):
    target, winners = Target(tmp_path, name, start, **options), set()
    for errors in target.races([target.writer(n, overwrite=True) for n in range(2)], 20):
        assert errors == [None, None]
        winners.add(target.winner())
    assert winners == {0, 1}


@pytest.mark.parametrize(("name", "start", "options"), NEW)
def test_without_overwrite_exactly_one_succeeds(tmp_path, name, start, options):
    target = Target(tmp_path, name, start, **options)
    for errors in target.races([target.writer(n) for n in range(2)], 20):
        winner = target.winner()
        assert errors[winner] is None
        assert type(errors[1 - winner]) is FileExistsError
        assert "overwrite=True" in str(errors[1 - winner])


@pytest.mark.parametrize("start", ["new", "old"])
@pytest.mark.slow
def test_three_writers_of_which_one_fails(tmp_path, start):
    target = Target(tmp_path, "x.dsparse", start)
    target.tensors[1] = ds.from_coo(ds.asarray([[7], [0]]).to_dask("numpy"), 1, (2, 2))
    for errors in target.races([target.writer(n, overwrite=True) for n in range(3)], 60):
        assert errors[::2] == [None, None] and isinstance(errors[1], IndexError)
        assert target.winner() != 1


@pytest.mark.parametrize("start", ["new", "old"])
@pytest.mark.slow
def test_a_file_system_without_locks(tmp_path, start, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    target = Target(tmp_path, "x.dsparse", start)
    for errors in target.races([target.writer(n, overwrite=True) for n in range(2)], 20):
        assert errors == [None, None]
        assert target.winner() in (0, 1)


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
@pytest.mark.slow
def test_matrices_that_are_added_at_once_are_both_kept(tmp_path, name):
    target = Target(tmp_path, name, "old")
    writers = [target.writer(n, key=f"layers/{n}", overwrite=True) for n in range(2)]
    for stride in (1, 3, 10, 30):
        target.reset()
        assert race(writers, itertools.repeat(stride))[0] == [None, None]
        for key, dense in {"X": OLD, "layers/0": VALUES[0], "layers/1": VALUES[1]}.items():
            assert_same(ds.read(target.path, key=key), dense)
