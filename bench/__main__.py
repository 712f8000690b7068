"""Run the benchmarks and print their tables."""

import argparse
import importlib
import math
import os
import platform
from importlib import metadata
from pathlib import Path

from bench import crossover, example_jobs, examples, manual, speed
from bench.harness import printed_tables

SUITES = """
crossover loops formulas arrays graphs stored_graph jobs files huge splits scaling overhead
estimates growth cliff traffic out_of_core networks tiles modelled sweep startup examples
""".split()
_PACKAGES = """
dask numba numpy scipy python-graphblas mkl sparse-dot-topn sparse spconv torch sparse-convolution
systemds networkit igraph graphblas-algorithms
""".split()


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="words that pick workloads to race against the peers (by default all), or any of the "
        f"suites {', '.join(SUITES)}",
    )
    parser.add_argument("--quick", action="store_true", help="fewer rounds, workloads and peers")
    parser.add_argument("--into", type=Path, default=Path("bench/results"), help="JSON and chart")
    parser.add_argument("--write", action="store_true", help="put the tables into the manual")
    suite = parser.add_argument_group("the suite examples")
    suite.add_argument("--job", nargs="+", choices=example_jobs.JOBS, help="by default all")
    suite.add_argument(
        "--scale",
        nargs="+",
        type=float,
        help="the work, in jobs of about ten seconds: by default 1 and 10, or with --quick 0.1",
    )
    suite.add_argument("--limit", type=float, default=math.inf, help="seconds for a plain script")
    arguments = parser.parse_args()
    if (arguments.job or arguments.scale) and "examples" not in arguments.names:
        parser.error("--job and --scale go with the suite examples")
    words = [name for name in arguments.names if name not in SUITES]
    if unknown := [word for word in words if not speed.named(word)]:
        parser.error(f"no workload or suite is called {', '.join(unknown)}")
    chosen = [workload for word in words for workload in speed.named(word)]
    if not arguments.names:
        chosen = [
            workload for workload in speed.workloads() if workload.is_quick or not arguments.quick
        ]

    if arguments.write and (words or arguments.job or (arguments.quick and not arguments.names)):
        parser.error("--write takes whole tables: name suites, or race every workload")
    folder = manual.FOLDER if arguments.write else arguments.into

    def finish(suite: str) -> None:
        if arguments.write:
            manual.write(suite, printed_tables)
        printed_tables.clear()

    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in metadata.distributions()
    }
    versions = {"Python": platform.python_version()}
    versions |= {name: installed[name] for name in _PACKAGES if name in installed}
    machine = {"cores": os.cpu_count(), "processor": _processor(), "versions": versions}
    print(f"{machine['cores']} cores of {machine['processor']}")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    rounds = 3 if arguments.quick else 7
    if chosen:
        speed.run(chosen, rounds, not arguments.quick, machine, arguments.into, folder)
        finish("peers")
    for name in (name for name in arguments.names if name in SUITES):
        if name == "examples":
            scales = arguments.scale or ([0.1] if arguments.quick else [1, 10])
            examples.run(arguments.job, scales, arguments.limit)
        elif name == "crossover":
            crossover.run(rounds, folder)
        else:
            importlib.import_module(f"bench.{name}").run(rounds)
        finish(name)


if __name__ == "__main__":
    main()
