#!/usr/bin/env python3
"""Times `update_halo` of three float32 fields beside the same exchange written with mpi4jax.

Starts its own two ranks. A ratio is the peer's time over ours, and the faster of the two mpi4jax
forms counts. The exit status is 1 if a target is missed.
"""

import argparse
from statistics import geometric_mean

from jaxmpi.cli.values import at_least
from jobs import run_ranks, shape
from report import Row, Target, conclude, console, times_table

SHAPES = ("128x128", "1000x600", "4096x4096", "32x32x32", "120x100x75", "256x256x256")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", type=shape, default=list(map(shape, SHAPES)), help="such as 64x64")
    add("--width", type=at_least(1), default=1, help="of the halo (default: 1)")
    add("--samples", type=at_least(1), default=5, help="per contender and case (default: 5)")
    options = parser.parse_args()
    if options.width > min(map(min, options.shapes)) // 2:
        parser.error("the mpi4jax forms need a --width of at most half of every length")

    cases = run_ranks("halo_ranks.py", vars(options))
    rows = [Row(case["case"], case["seconds"]) for case in cases]
    ratios = {row.case: row.speedup(*list(row.seconds)[1:]) or 0 for row in rows}
    worst = min(ratios, key=ratios.__getitem__)
    targets = [
        Target("geometric mean", geometric_mean(ratios.values()), 2),
        Target(f"worst, {worst}", ratios[worst], 1),
    ]
    console.print(times_table("update_halo in a compiled loop", rows))
    conclude(targets, cases[0]["job"])


if __name__ == "__main__":
    main()
