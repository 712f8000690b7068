"""The fast parser of regular lines agrees with Python's int and float, or returns None."""

import random

import numpy as np

from dsparse.io.text.numbers import Column
from dsparse.io.text.regular import regular_numbers


def test_lines_are_read_as_python_reads_them_or_declined():
    rng, damaged_but_read = random.Random(0), 0
    for trial in range(1000):
        kinds = [int] * rng.randint(1, 3) + [rng.choice([int, float])]
        digits, end = rng.choice([1, 7, 7, 8, 12]), rng.choice(["\n", "\r\n"])
        text = ""
        for _ in range(rng.randint(1, 5)):
            ids = [f"{rng.randrange(10 ** rng.randint(1, digits))}" for _ in kinds[1:]]
            value = kinds[-1](rng.choice([3, -25, 0.5, rng.uniform(-1e6, 1e6)]))
            text += rng.choice(" \t").join([*ids, str(value)]) + end
        if is_damaged := trial % 2:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *"0/:.-e \t\r\n\0é"]) + text[at + rng.randrange(2) :]
        columns = {at: Column("n", np.dtype(kind)) for at, kind in enumerate(kinds)}
        parsed = regular_numbers(text.encode(), len(kinds), None, columns)
        assert is_damaged or parsed is not None, text
        if parsed is not None:
            damaged_but_read += is_damaged
            lines = filter(None, text.splitlines())  # an empty line is no row
            rows = [zip(kinds, line.split(), strict=True) for line in lines]
            expected = [tuple(kind(cell) for kind, cell in row) for row in rows]
            assert list(zip(*(column.tolist() for column in parsed), strict=True)) == expected, text
    assert damaged_but_read > 50
