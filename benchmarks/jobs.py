"""Starts the ranks' side of a benchmark on two ranks."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_QUIET = {"JAX_PLATFORMS": "cpu", "MPI4JAX_NO_WARN_JAX_VERSION": "1"}


def run_ranks(
    program: str, options: object, prefix: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> list[Any]:
    """The program gets `options` as JSON, and prints a line of JSON for each case."""
    launcher = [*prefix, sys.executable, "-m", "jaxmpi", "run", "-n", "2"]
    job = subprocess.run(
        [*launcher, Path(__file__).with_name(program), json.dumps(options)],
        env={**_QUIET, **os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if job.returncode:
        sys.exit(f"{job.stdout}the job failed")
    return [json.loads(line) for line in job.stdout.splitlines() if line.startswith("{")]
