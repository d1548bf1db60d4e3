#!/usr/bin/env python3
"""Times jaxmpi's collectives beside mpi4jax, mpi4py and JAX's psum over gloo. Starts its own ranks.

A ratio is the peer's time over ours. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure
from rich.table import Table

from jaxmpi.cli.values import format_size
from jobs import run_ranks
from report import Row, Target, conclude, console, make_table, times_table

PEERS = ("mpi4jax", "mpi4py", "gloo")
Cases = list[dict[str, Any]]  # as collectives_ranks.py prints them


def rows(cases: Cases) -> list[Row]:
    return [Row(case["case"], case["seconds"]) for case in cases]


def speedups(cases: Cases) -> dict[str, float]:
    return {row.case: ratio for row in rows(cases) if (ratio := row.speedup("mpi4jax"))}


def everywhere(label: str, bound: float, cases: Cases) -> Iterator[Target]:
    if ratios := speedups(cases):
        worst = min(ratios, key=ratios.__getitem__)
        yield Target(f"{label}{'worst, ' * (len(ratios) > 1)}{worst}", ratios[worst], bound)


def other_targets(cases: Cases) -> Iterator[Target]:
    for name, group in groupby(cases, lambda case: case["operation"]):
        group = list(group)
        # sendrecv is MPI's own, and a barrier has no sizes: they need only be no slower.
        if name not in ("sendrecv", "barrier") and (ratios := speedups(group)):
            yield Target(f"{name}, geometric mean", geometric_mean(ratios.values()), 2)
        yield from everywhere("", 1, group)


def call_targets(cases: Cases) -> Iterator[Target]:
    seconds = cases[0]["seconds"]
    if "mpi4jax" in seconds:
        for name, bound in (("jm.jit", 20), ("jax.jit", 1)):
            yield Target(f"one call under {name}", seconds["mpi4jax"] / seconds[name], bound)
    eager = seconds["eager"] / seconds["empty"]
    yield Target("an eager call over an empty jitted call", eager, 3, at_most=True)


def bfloat16_targets(cases: Cases) -> Iterator[Target]:
    return everywhere("bfloat16: ", 4, [case for case in cases if case["bytes"] == 16 << 20])


def memory_targets(cases: Cases) -> Iterator[Target]:
    worst = max(cases, key=lambda case: case["extra"])
    claim = f"extra memory: worst, {worst['case']}"
    yield Target(claim, worst["extra"] / 2**20, 16, at_most=True, unit=" MiB")


def memory_table(title: str, cases: Cases) -> Table:
    table = make_table(title, "case of one collective call", "MiB beyond input and result")
    for case in cases:
        table.add_row(case["case"], f"{case['extra'] / 2**20:.1f}")
    return table


@dataclass(frozen=True)
class Section:
    """Measured by the function of the same name in collectives_ranks.py, in a job of its own."""

    title: str
    targets: Callable[[Cases], Iterator[Target]] = lambda _: iter(())
    table: Callable[[str, Cases], Table] = lambda title, cases: times_table(title, rows(cases))
    ranks_per_core: int = 1


def at_least(bound: float, label: str = "") -> Callable[[Cases], Iterator[Target]]:
    return lambda cases: everywhere(label, bound, cases)


SECTIONS = {
    "allreduce": Section("float32 allreduce in a compiled loop", at_least(2)),
    "others": Section("Other operations in a compiled loop", other_targets),
    "calls": Section("One allreduce per call", call_targets),
    "pytree": Section("A pytree, against leaf by leaf", at_least(5, "pytree: ")),
    "bfloat16": Section("bfloat16, against through float32", bfloat16_targets),
    "transforms": Section("allreduce under grad and vmap"),
    "memory": Section("Extra memory of a rank", memory_targets, memory_table),
    "oversubscribed": Section(
        "Two ranks a core", at_least(1, "oversubscribed: "), ranks_per_core=2
    ),
}


def measure(name: str, options: argparse.Namespace) -> Cases:
    crowding = SECTIONS[name].ranks_per_core
    cores = options.ranks if crowding > 1 else None
    given = vars(options) | {"section": name}
    return run_ranks("collectives_ranks.py", given, options.ranks * crowding, cores=cores)


def plot(cases: Cases, path: str) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in cases[0]["seconds"]:
        times = [1e6 * case["seconds"][name] for case in cases]
        label = {"mpi4py": "mpi4py, on NumPy arrays", "gloo": "JAX's psum, over gloo"}.get(
            name, name
        )
        axes.loglog([case["bytes"] for case in cases], times, ".-", label=label)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda size, _: format_size(size))
    axes.set(title=f"float32 allreduce in a loop: {cases[0]['job']}", ylabel="microseconds")
    axes.legend()
    figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    add("--operations", nargs="+", help="which to measure in the sections `others` and `memory`")
    add("--sizes", nargs="+", help="such as 8 64K 16MiB, in place of each section's own")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--samples", type=int, default=5, help="per contender and case (default: 5)")
    add("-n", "--ranks", type=int, default=2, help="the targets are for 2, the default")
    add("--plot", help="draw the section `allreduce` into this file")
    add("--json", action="store_true", help="print JSON; the tables go to standard error")
    options = parser.parse_args()
    if options.samples < 1:
        parser.error(f"--samples must be at least 1, got {options.samples}")
    if options.plot and "allreduce" not in options.sections:
        parser.error("--plot needs the section allreduce")
    return options


def main() -> None:
    options = parse_options()
    console.stderr = options.json
    results, targets = {}, []
    for name in options.sections:
        if cases := measure(name, options):
            section, results[name] = SECTIONS[name], cases
            console.print(section.table(section.title, cases))
            targets += section.targets(cases)
    if not results:
        sys.exit(f"these sections have none of the operations {options.operations}")
    if options.plot:
        plot(results["allreduce"], options.plot)
    if options.json:
        verdicts = [asdict(target) | {"met": target.met} for target in targets]
        print(json.dumps({"sections": results, "targets": verdicts}, indent=2))
    conclude(targets, next(iter(results.values()))[0]["job"])


if __name__ == "__main__":
    main()
