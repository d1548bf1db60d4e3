"""`jaxmpi doctor`: describes the installation and the job, and says what is wrong with them."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from jaxmpi import _launch
from jaxmpi.cli.doctor.findings import ByRank, Fact, Finding, Problem, print_json, print_text
from jaxmpi.cli.launcher import LauncherError, find_launcher, loaded_library
from jaxmpi.cli.run import launch
from jaxmpi.cli.values import at_least


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check the installation and the job",
        description="Describe MPI, JAX and the job's nodes, run a short self-test, and name every "
        "problem with its fix. Run it alone, or as you would start your program. The exit status "
        "is 1 if there is a problem.",
    )
    add = parser.add_argument
    add("-n", "-np", "--ranks", type=at_least(1), metavar="N", help="start N ranks, as `run` does")
    add("--json", action="store_true", help="print JSON instead of text")
    parser.set_defaults(command=_doctor)


def _before_mpi_starts() -> Iterator[Finding]:
    library = loaded_library()
    yield Fact("MPI", library.banner)
    yield Fact("MPI library", str(library.path))
    if os.environ.get("MPI4PY_RC_THREAD_LEVEL", "") not in ("", "multiple"):
        yield Problem("threads", "jaxmpi needs the level 'multiple'. Unset MPI4PY_RC_THREAD_LEVEL.")
    if started := _launch.launch():
        yield Fact("launcher", started.launcher)
        return
    try:
        yield Fact("launcher", f"none; `jaxmpi run` would use {find_launcher(library)[0]}")
    except LauncherError as error:
        if srun := shutil.which("srun"):
            yield Fact("launcher", f"none; start jobs with {srun}")
        else:
            yield Problem("launcher", str(error))


def _doctor(arguments: argparse.Namespace) -> None:
    if arguments.ranks:
        launch(arguments.ranks, ["jaxmpi", "doctor", *["--json"] * arguments.json])
    own: list[Finding] = []
    by_rank: ByRank | None
    try:
        own.extend(_before_mpi_starts())
        from jaxmpi.cli.doctor import checks  # imports JAX and starts MPI
    except (LauncherError, ImportError, ValueError) as error:
        _launch.let_first_rank_speak(str(error))
        by_rank = [[*own, Problem("start", str(error))]]
    else:
        by_rank = checks.examine(own)
    if by_rank is not None:  # the others leave quietly, or the launcher would cut the report short
        (print_json if arguments.json else print_text)(by_rank)
        sys.exit(int(any(isinstance(found, Problem) for each in by_rank for found in each)))
