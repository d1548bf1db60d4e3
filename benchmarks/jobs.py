"""What the benchmarks' commands share: reading shapes, and starting the ranks' side."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmpi.cli.values import at_least

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its hosts and its mistakes

_QUIET = {"JAX_PLATFORMS": "cpu", "MPI4JAX_NO_WARN_JAX_VERSION": "1"}


def shape(text: str) -> list[int]:
    return [at_least(2)(length) for length in text.lower().replace(",", "x").split("x")]


def run_ranks(
    program: str,
    options: object,
    ranks: int = 2,
    *,
    cores: int | None = None,
    prefix: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> list[Any]:
    """The program gets `options` as JSON, and prints a line of JSON for each case."""
    launcher = [*prefix, sys.executable, "-m", "jaxmpi", "run", "-n", str(ranks)]
    cpus = sorted(os.sched_getaffinity(0))[:cores]
    job = subprocess.run(
        [*launcher, Path(__file__).with_name(program), json.dumps(options)],
        env={**_QUIET, **os.environ, **(env or {})},
        preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    lines = job.stdout.splitlines()
    if job.returncode:
        sys.exit("\n".join([*(x for x in lines if not x.startswith("{")), f"{program} failed"]))
    return [json.loads(line) for line in lines if line.startswith("{")]
