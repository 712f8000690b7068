"""The disk cache of compiled kernels, and a run with every index checked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsparse_blocks

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]

# Prints a sum made by a kernel, and how many compilations that took.
PROGRAM = """
import sys, numpy as np
from dsparse_blocks.kernels.products.dense import gather_vector
for dtype in sys.argv[1:]:
    values, out = np.array([2, 3], dtype), np.zeros(1, dtype)
    gather_vector(np.array([0, 2]), np.array([0, 1]), values, values, out, ())
    print(int(out[0].real), end=" ")
print(sum(gather_vector.compiled.stats.cache_misses.values()))
"""


def start(cache, *dtypes, program=PROGRAM, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), **variables}
    command = [sys.executable, "-c", program, *dtypes]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return printed.strip()


def test_processes_fill_the_cache_at_once(tmp_path):
    dtypes = ["f4", "f8", "u2", "c16"]
    racing = [start(tmp_path, dtype) for dtype in dtypes]
    assert [output(process) for process in racing] == ["13 1"] * 4
    assert output(start(tmp_path, *dtypes)) == "13 13 13 13 0"
    first, second, *_ = tmp_path.rglob("*.kernel")
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(second.read_bytes().replace(b"\x48", b"\x49"))
    assert output(start(tmp_path, *dtypes)) == "13 13 13 13 2"


def test_a_change_to_a_callee_compiles_again(tmp_path):
    package = shutil.copytree(Path(dsparse_blocks.__file__).parent, tmp_path / "dsparse_blocks")
    assert output(start(tmp_path, "u2", PYTHONPATH=str(tmp_path))) == "13 1"
    callee = package / "kernels" / "base" / "machine.py"
    callee.write_text(callee.read_text().replace("builder.mul(left, right)", "left"))
    assert output(start(tmp_path, "u2", PYTHONPATH=str(tmp_path))) == "5 1"


def test_kernels_run_where_nothing_is_writable(tmp_path):
    (tmp_path / "file").touch()
    assert output(start(tmp_path / "file" / "cache", "f8")) == "13 1"


def test_kernels_run_if_numba_no_longer_offers_what_the_cache_uses(tmp_path):
    program = "import numba.core.compiler as c; del c.CompileResult._reduce\n" + PROGRAM
    assert output(start(tmp_path, "f8", program=program)) == "13 1"
    assert not list(tmp_path.rglob("*.kernel"))


def test_property_tests_pass_with_every_index_checked():
    probe = PROGRAM.replace("np.array([0, 1])", "np.array([0, 9])")
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, cwd=TESTS.parent
        )

    assert "IndexError" in run("-c", probe, "f8").stderr
    files = [
        str(next(TESTS.rglob(f"test_{name}.py")))
        for name in ("blocks", "block_kernels", "matmul", "conv", "scale")
    ]
    files += [
        f"{TESTS}/{name}"
        for name in (
            "api/arrays/test_elementwise.py::test_every_pair_of_formats_and_orders",
            "api/products/test_pruned_products.py::test_every_pair_of_formats",
            "plan/test_product_plans.py::test_gram_matrices[f8]",
            "api/windows/test_conv_family.py::test_pooling[max-f8]",
            "api/windows/test_conv_family.py::test_maps_are_filtered_as_by_scipy[same-convolve]",
            "api/windows/test_networks.py::test_a_residual_network_stores_its_sites_and_a_thin_border[auto]",
        )
    ]
    others = "int or bool or complex or float32 or f4 or c8 or i2 or cluster or workers"
    finished = run("-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", f"not ({others})", *files)
    assert finished.returncode == 0 and " passed" in finished.stdout, finished.stdout[-3000:]
