#!/usr/bin/env python3
"""Times a forward and an inverse FFT in a compiled loop, beside mpi4py-fft and jaxDecomp.

Starts its own ranks. A ratio is the other's time over that of the default engine. The targets are
for the default shapes in a loop, and the exit status is 1 if one is missed.
"""

import argparse
from collections.abc import Iterator
from math import log, prod
from statistics import geometric_mean
from typing import Any

from jaxmpi.cli.values import at_least
from jobs import run_ranks, shape
from report import Row, Target, conclude, console, times_table

SHAPES = ("64x64x64", "128x128x128", "256x256x256", "240x200x150")
USUAL, TENFOLD = [240, 200, 150], [480, 480, 320]
ENGINES = ("fftw", "mkl", "xla")
WAYS = ("loop", "eager", "jm.jit", "jax.jit", "grad", "vmap", "batch")
PEERS = ("mpi4py-fft", "jaxDecomp")
# Our engine, the peer, the kinds of input, and the least geometric mean of the ratios.
CLAIMS = (
    ("auto", "mpi4py-fft", "complex", 2),
    ("auto", "mpi4py-fft", "float", 2),
    ("auto", "jaxDecomp", "complex", 4),
    ("auto", "jaxDecomp", "float", 8),
    ("fftw", "mpi4py-fft", "", 1.2),
    ("xla", "jaxDecomp", "", 1.5),
)
Case = dict[str, Any]


def measure(options: dict[str, Any]) -> list[Case]:
    return run_ranks("fft_ranks.py", options, options["ranks"])


def label(case: Case) -> str:
    return f"{'x'.join(map(str, case['shape']))} {case['dtype']} {case['way']}"


def speed_targets(cases: list[Case]) -> Iterator[Target]:
    for engine, peer, kind, bound in CLAIMS:
        ratios = [
            case["seconds"][peer] / case["seconds"][engine]
            for case in cases
            if {peer, engine} <= case["seconds"].keys() and case["dtype"].startswith(kind)
        ]
        claim = f"{engine} over {peer}, {kind.replace('float', 'real') or 'all'} input"
        if ratios:
            yield Target(f"{claim}: geometric mean", geometric_mean(ratios), bound)
        if ratios and (engine, peer) == ("auto", "mpi4py-fft"):
            yield Target(f"{claim}: worst", min(ratios), 1)


def growth_targets(options: dict[str, Any]) -> Iterator[Target]:
    cases = measure(options | {"shapes": [USUAL, TENFOLD], "contenders": ["auto"]})
    expected = prod(TENFOLD) * log(prod(TENFOLD)) / (prod(USUAL) * log(prod(USUAL)))
    for usual, tenfold in zip(cases[:2], cases[2:], strict=True):
        growth = tenfold["seconds"]["auto"] / usual["seconds"]["auto"] / expected
        yield Target(f"{label(tenfold)}: time over N log N's forecast", growth, 1.5, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-n", "--ranks", type=at_least(1), default=2, help="(default: 2)")
    add("--shapes", nargs="+", type=shape, default=list(map(shape, SHAPES)), help="such as 64x64")
    add("--ways", nargs="+", choices=WAYS, default=["loop"], help="vmap and batch take 3 fields")
    add("--engines", nargs="*", choices=ENGINES, default=ENGINES, help="beside the default one")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--double", action="store_true", help="double precision")
    add("--growth", action="store_true", help="also time ten times the cells of 240x200x150")
    add("--samples", type=at_least(1), default=5, help="per contender and case (default: 5)")
    options = vars(parser.parse_args())

    cases = measure(options | {"contenders": ["auto", *options["engines"], *options["peers"]]})
    targets = []
    if (options["shapes"], options["ways"]) == (parser.get_default("shapes"), ["loop"]):
        blocks = max(case["blocks"] for case in cases)
        targets += speed_targets(cases)
        targets.append(Target("workspace", blocks, 1, at_most=True, unit=" blocks"))
    if options["growth"]:
        targets += growth_targets(options)
    rows = [Row(label(case), case["seconds"]) for case in cases]
    console.print(times_table("Forward and inverse FFT", rows))
    conclude(targets, cases[0]["job"])


if __name__ == "__main__":
    main()
