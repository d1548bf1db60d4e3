#!/usr/bin/env python3
"""Times `route` and the other uneven exchanges beside mpi4jax. Starts its own two ranks.

A ratio is the peer's time over ours. The exit status is 1 if the target is missed.
"""

import argparse
import os
import sys
from pathlib import Path

SECTIONS = ("route", "interfaces", "others")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    options = parser.parse_args()
    os.environ.update({"JAX_PLATFORMS": "cpu", "MPI4JAX_NO_WARN_JAX_VERSION": "1"} | os.environ)
    launcher = [sys.executable, "-m", "jaxmpi", "run", "-n", "2"]
    program = str(Path(__file__).with_name("uneven_ranks.py"))
    os.execv(sys.executable, [*launcher, program, *options.sections])
