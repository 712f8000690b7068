"""Products and convolutions against the fastest peers, through the public API."""

import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.harness import print_table
from bench.speed import convolutions, products, report
from bench.speed.case import Result, Workload, bandwidth, gemm_rate, measure


def workloads() -> list[Workload]:
    return [*products.workloads(), *convolutions.workloads()]


def named(word: str) -> list[Workload]:
    return [
        workload
        for workload in workloads()
        if word.lower() in f"{workload.group}: {workload.name}".lower()
    ]


def run(
    chosen: Sequence[Workload],
    rounds: int,
    is_thorough: bool,
    machine: dict[str, Any],
    folder: Path,
    chart_folder: Path,
) -> None:
    results: list[Result] = []

    def rows() -> Iterator[list[str]]:
        for workload in chosen:
            results.append(measure(workload, rounds, is_thorough))
            yield report.row(results[-1])

    print_table("Against the fastest peer", report.COLUMNS, rows())
    if beside := [result for result in results if report.beside(result)]:
        title, shown = "From SciPy to SciPy, against unsorted rows", map(report.beside_row, beside)
        print_table(title, report.BESIDE_COLUMNS, shown)
    if squares := [
        result.ratio
        for result in results
        if result.workload.group == products.SQUARES and result.ratio
    ]:
        print(
            f"\nSparse x sparse, geometric mean of the {len(squares)} matrices above:",
            f"{geometric_mean(squares):.1f}x",
        )
    rates = {
        "bytes_a_second": bandwidth(),
        "float64_flops": gemm_rate("f8"),
        "float32_flops": gemm_rate("f4"),
    }
    print(
        "Floors: {:.0f} GB/s; {:.0f} GFLOP/s in float64 and {:.0f} in float32".format(
            *(rate / 1e9 for rate in rates.values())
        )
    )
    folder.mkdir(parents=True, exist_ok=True)
    report.write_json(results, machine | rates, folder / "speed.json")
    if importlib.util.find_spec("matplotlib") and any(result.ratio for result in results):
        report.write_chart(results, chart_folder / "speed.svg")
    print(f"Results are in {folder}")
