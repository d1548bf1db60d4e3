#!/usr/bin/env python3
"""Times allreduce and alltoall of device arrays on 2 ranks, and an FFT on one.

The peer is mpi4jax or, if that is not installed, a copy to the host, mpi4py and a copy back. The
targets are for accelerators, and the exit status is 1 if one is missed.
"""

import argparse

from jaxmpi.cli.values import at_least
from jobs import run_ranks
from report import Row, Target, conclude, console, times_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=at_least(1), default=5, help="(default: 5)")
    options = vars(parser.parse_args())
    targets, jobs = [], []
    for section, ranks, bound in (("collectives", 2, 2), ("fft", 1, 1 / 1.1)):
        given = options | {"section": section}
        cases = run_ranks("gpu_ranks.py", given, ranks, env={"JAX_PLATFORMS": ""})
        jobs.append(f"{section}: {cases[0]['job']}")
        rows = [Row(case["case"], case["seconds"]) for case in cases]
        console.print(times_table(f"One call on {cases[0]['device']}", rows))
        if cases[0]["device"] != "cpu":
            targets += [Target(row.case, row.speedup("peer") or 0, bound) for row in rows]
    conclude(targets, "\n".join(jobs))


if __name__ == "__main__":
    main()
