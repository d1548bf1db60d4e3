#!/usr/bin/env python3
"""How soon mistakes end, what the checks cost, and whether a long job stays right and lean.

Hosts are network namespaces, which need root; without it, nodes are simulated on one host. The exit
status is 1 if a target is missed.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Any

from report import Row, Target, conclude, console, make_table, times_table

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

import mistakes  # noqa: E402
from hosts import why_unavailable  # noqa: E402
from launching import launch, launch_on_hosts  # noqa: E402

RANKS = Path(__file__).with_name("safety_ranks.py")
MIB = 1 << 20
Job = subprocess.CompletedProcess[str]


def on_two_nodes(ranks: int, *program: object, **options: Any) -> Job:
    if why_unavailable():
        return launch(ranks, *program, env={"JAXMPI_RANKS_PER_NODE": ranks // 2}, **options)
    return launch_on_hosts(ranks, *program, hosts={"slots": ranks // 2}, **options)


PLACEMENTS = {"one node": launch, "two nodes": on_two_nodes}


def report_of(job: Job) -> Any:
    if job.returncode:
        sys.exit(job.stdout + job.stderr)
    return json.loads(job.stdout)


def seconds_to_end(name: str, placement: str) -> float:
    """From the last rank's start on the program, so compiling counts. Infinite if it ends badly."""
    job = PLACEMENTS[placement](2, mistakes.__file__, name)
    ended = time.monotonic()
    if not mistakes.ended_well(name, job):
        console.out(f"{name} on {placement}:\n{job.stdout}{job.stderr}")
        return math.inf
    return ended - max(map(float, re.findall(r"began at (\d+\.\d+)", job.stdout)))


def time_mistakes() -> Iterator[Target]:
    with ThreadPoolExecutor(2) as pool:
        times = {
            placement: list(pool.map(seconds_to_end, mistakes.PATTERNS, repeat(placement)))
            for placement in PLACEMENTS
        }
    table = make_table("Seconds until the job has ended", "mistake", *PLACEMENTS)
    for name, *row in zip(mistakes.PATTERNS, *times.values(), strict=True):
        table.add_row(name.replace("_", " "), *(f"{seconds:.1f}" for seconds in row))
    table.add_row("median", *(f"{median(column):.1f}" for column in times.values()))
    console.print(table)
    for placement, column in times.items():
        yield Target(f"the slowest mistake on {placement}", max(column), 10, True, " s")


def late_rank() -> Iterator[Target]:
    job = launch(3, TESTS / "healthy.py", "late_rank", 70, 60, timeout=200)
    console.out(job.stderr, highlight=False)
    reports = len(re.findall("^jaxmpi: ", job.stderr, re.MULTILINE))
    yield Target("a rank 70 s late: reports, less the one due", abs(reports - 1), 0, True, "")
    yield Target("a rank 70 s late: exit status", abs(job.returncode), 0, True, "")


def cost_of_checks() -> Iterator[Target]:
    """They cannot be turned off, so all that jaxmpi adds to MPI's own call counts against them."""
    report = report_of(on_two_nodes(2, RANKS, "checks", timeout=200))
    rows = [Row(label, seconds) for label, seconds in report["times"].items()]
    console.print(times_table("Across two nodes", rows))
    console.print(
        f"The watch's thread, which ran beside both, took {report['watch']:.3%} of a core."
    )
    for row, bound in zip(rows, (30, 5), strict=True):
        added = row.seconds["jaxmpi"] / row.seconds["bare MPI"] - 1 + report["watch"]
        yield Target(f"added to {row.case}", 100 * added, bound, True, "%")


def soak() -> Iterator[Target]:
    for placement, start in PLACEMENTS.items():
        report = report_of(start(4, TESTS / "soak.py", 10**6, 36, timeout=1500))
        sizes = [size / MIB for size in report["resident"]]
        console.print(
            f"Soak on {placement}: {report['calls']:,} calls, {report['communicators']} "
            f"communicators. Resident MiB by round: {' '.join(f'{size:.0f}' for size in sizes)}"
        )
        growth = 100 * (max(sizes[24:]) / max(sizes[12:24]) - 1)
        yield Target(f"soak on {placement}: wrong values", report["wrong"], 0, True, "")
        yield Target(f"soak on {placement}: growth in the last third", growth, 1, True, "%")


def scale() -> Iterator[Target]:
    heap = {int(size): used for size, used in report_of(launch(1, RANKS, "scale")).items()}
    table = make_table("One rank's heap for a communicator", "ranks", "MiB")
    for size, used in heap.items():
        table.add_row(f"{size:,}", f"{used / MIB:.2f}")
    console.print(table)
    slope = (heap[65536] - heap[1024]) / (65536 - 1024)
    yield Target("heap for each further rank of a communicator", slope, 24, True, " B")


SECTIONS = {
    "mistakes": time_mistakes,
    "late": late_rank,
    "checks": cost_of_checks,
    "soak": soak,
    "scale": scale,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    targets = [target for name in parser.parse_args().sections for target in SECTIONS[name]()]
    conclude(targets, f"Two nodes were {'simulated' if why_unavailable() else 'hosts, over TCP'}.")
