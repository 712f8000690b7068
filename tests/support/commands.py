"""Running the command line in this process, and reading what it prints."""

import io
import re
import subprocess
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import scipy.io
import scipy.sparse as sp

from dsparse import cli


def run(*arguments, on_terminal=False):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        err.isatty = lambda: on_terminal
        try:
            status = cli.main(arguments)
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def saved(name, shape, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 9, shape) * (rng.random(shape) < 0.5) * 1.0
    if name.endswith(".mtx"):
        scipy.io.mmwrite(name, sp.coo_array(values))
    else:
        np.save(name, values)
    return values


def table_row(output, name):
    (line,) = (line for line in output.splitlines() if line.startswith(f"{name}  "))
    headings = ("shape", "dtype", "non-zeros", "blocks", "stored", "if dense")
    return dict(zip(headings, re.split(r"  +", line)[1:], strict=True))


def assert_refused(finished, cause, status=1):
    assert finished.returncode == status
    (line,) = finished.stderr.splitlines()
    assert line.startswith("dsparse: error: ")
    assert cause in line
