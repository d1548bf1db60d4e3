#!/usr/bin/env python3
"""Times every operation through every interface, on awkward inputs, beside its fastest peer.

Starts its own ranks. Two hosts are network namespaces, and are left out without root. A ratio is
the peer's time over ours. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from itertools import groupby
from statistics import geometric_mean, median
from typing import Any

from rich.table import Table

from jaxmpi.cli.values import at_least
from jobs import run_ranks
from report import Target, conclude, console, make_table, microseconds

from hosts import Hosts, why_unavailable  # isort: skip

Cases = list[dict[str, Any]]  # as everywhere_ranks.py prints them
# The title, the function of everywhere_ranks.py, and the number of ranks.
SECTIONS = {
    "collectives": ("Collectives, beside mpi4jax", "collectives", 2),
    "inputs": ("Other inputs, beside mpi4jax", "inputs", 2),
    "grids": ("Decomposed arrays and rows, beside mpi4jax", "grids", 2),
    "ffts": ("FFTs, forward and inverse, beside mpi4py-fft", "ffts", 2),
    "global": ("Global arrays, beside jaxDecomp", "global_arrays", 2),
    "devices": ("Eight devices in one process, beside jaxDecomp", "global_arrays", 1),
    "3-ranks": ("3 ranks, beside mpi4jax", "few", 3),
    "4-ranks": ("4 ranks, beside mpi4jax", "few", 4),
    "hosts": ("2 hosts over TCP, beside mpi4jax", "few", 2),
    "grids-on-hosts": ("Decomposed arrays and rows on 2 hosts, beside mpi4jax", "grids", 2),
    "compiling": ("200 collectives in one function, beside mpi4jax", "compiling", 2),
}
_PROGRAM = "everywhere_ranks.py"
_IMPORT = """
import time, jax.numpy, mpi4py.MPI
start = time.perf_counter()
import jaxmpi
print(time.perf_counter() - start)
"""


def measure(name: str, options: argparse.Namespace) -> Cases:
    _, function, ranks = SECTIONS[name]
    given = vars(options) | {"section": function}
    if not name.endswith("hosts"):
        env = {"JAX_NUM_CPU_DEVICES": "8"} if name == "devices" else {}
        return run_ranks(_PROGRAM, given, ranks, env=env)
    with Hosts(2) as hosts:
        given["latency"] = 1e-5
        return run_ranks(_PROGRAM, given, ranks, prefix=hosts.prefix, env=hosts.env)


def ratio(case: dict[str, Any]) -> float:
    return case["peer"] / case["jaxmpi"]


def matrix(title: str, cases: Cases) -> Table:
    """Times are those of the first way in each row."""
    ways = list(dict.fromkeys(case["way"] for case in cases))
    table = make_table(title, "case", "microseconds", "limit", *ways)
    for name, group in groupby(cases, lambda case: case["case"]):
        first, *others = group
        ratios = {case["way"]: f"{ratio(case):.2f}x" for case in (first, *others)}
        limit = microseconds(first["limit"]) if "limit" in first else ""
        table.add_row(name, microseconds(first["jaxmpi"]), limit, *map(ratios.get, ways))
    return table


def ratio_targets(results: dict[str, Cases]) -> Iterator[Target]:
    for name, cases in results.items():
        worst = min(cases, key=ratio)
        yield Target(f"{name}: worst, {worst['case']}, {worst['way']}", ratio(worst), 1)
    ratios = [ratio(case) for cases in results.values() for case in cases]
    yield Target(f"geometric mean of {len(ratios)} ratios", geometric_mean(ratios), 2)


def import_target() -> Target:
    runs = (subprocess.check_output([sys.executable, "-c", _IMPORT], timeout=60) for _ in range(5))
    return Target("import, after JAX and mpi4py", 1e3 * median(map(float, runs)), 100, True, " ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    add("--only", default="", help="measure the cases whose names hold this text")
    add("--samples", type=at_least(1), default=7, help="per contender and case (default: 7)")
    options = parser.parse_args()
    results = {}
    for name in options.sections:
        if name.endswith("hosts") and (reason := why_unavailable()):
            console.print(f"Two hosts are left out: {reason}")
        elif cases := measure(name, options):
            results[name] = cases
            console.print(matrix(SECTIONS[name][0], cases))
    if not results:
        sys.exit("nothing was measured")
    conclude([*ratio_targets(results), import_target()], next(iter(results.values()))[0]["job"])


if __name__ == "__main__":
    main()
