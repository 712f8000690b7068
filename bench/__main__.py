"""Run the benchmarks and print their tables."""

import argparse
import importlib
import os
import platform
from importlib import metadata
from pathlib import Path

SUITES = """
products convolutions arrays jobs huge splits scaling overhead estimates files out_of_core modelled
""".split()
_PACKAGES = "dask numba numpy scipy python-graphblas mkl spconv torch".split()


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--quick", action="store_true", help="three rounds instead of seven")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    installed = {own.name.lower(): own.version for own in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in _PACKAGES if name in installed]
    print(f"{os.cpu_count()} cores of {_processor()}")
    print(", ".join([f"Python {platform.python_version()}", *versions]))
    for name in arguments.suites or SUITES:
        importlib.import_module(f"bench.{name}").run(3 if arguments.quick else 7)


if __name__ == "__main__":
    main()
