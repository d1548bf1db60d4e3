#!/usr/bin/env python3
"""Times `route` and the other uneven exchanges beside mpi4jax. Starts its own two ranks.

A ratio is the peer's time over ours. The exit status is 1 if the target is missed.
"""

import argparse

from jobs import run_ranks
from report import Row, Target, conclude, console, times_table

HEADLINE = "1,000,000 x 6, 10% leave"
SECTIONS = {
    "route": "route of float32 rows, beside mpi4jax's fastest form",
    "interfaces": "One call of route, a tenth leaving",
    "others": "Rows split 1 to 3",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    targets = []
    for name in parser.parse_args().sections:
        cases = run_ranks("uneven_ranks.py", name)
        rows = [Row(case["case"], case["seconds"]) for case in cases]
        console.print(times_table(SECTIONS[name], rows))
        targets += [
            Target(f"route, {HEADLINE}", row.speedup("mpi4jax") or 0, 3)
            for row in rows
            if row.case.startswith(HEADLINE)
        ]
    conclude(targets, cases[0]["job"])


if __name__ == "__main__":
    main()
