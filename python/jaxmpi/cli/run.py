"""`jaxmpi run`: starts a program on N ranks."""

import argparse
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxmpi import compat
from jaxmpi.cli import rank
from jaxmpi.cli.launcher import LauncherError, find_launcher, leave_parents_job, loaded_library
from jaxmpi.cli.values import at_least


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        usage="jaxmpi run [-h] -n N [--compat] (SCRIPT.py | -m MODULE | EXECUTABLE) [ARGUMENT ...]",
        help="start a program on N ranks",
        description="Start a program with the launcher of the MPI that mpi4py loads, "
        "each rank bound to its own share of the cores.",
    )
    parser.add_argument(
        "-n", "-np", "--ranks", type=at_least(1), required=True, metavar="N", help="how many ranks"
    )
    parser.add_argument(
        "--compat", action="store_true", help="let jaxmpi stand in for mpi4jax and jaxdecomp"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a Python module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="what each rank runs")
    parser.set_defaults(command=_run)


def _run(arguments: argparse.Namespace) -> None:
    program = arguments.program
    if arguments.module:
        program = ["-m", *arguments.module, *program]
    if arguments.compat:
        paths = [compat.REDIRECTS, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    launch(arguments.ranks, program[1:] if program[:1] == ["--"] else program)


def _command_line(program: Sequence[str]) -> list[str]:
    if not program:
        raise LauncherError("nothing to run; for example: jaxmpi run -n 2 train.py")
    first, *rest = program
    if first == "jaxmpi":
        return [sys.executable, "-m", *program]
    if first == "-m" or (first.endswith(".py") and os.path.isfile(first)):
        return [sys.executable, *program]
    # Our own environment comes first, so `python` is the right one without activating it.
    executable = shutil.which(first, path=os.path.dirname(sys.executable)) or shutil.which(first)
    if not executable:
        raise LauncherError(f"{first!r} is neither a Python file nor an executable on the PATH")
    return [executable, *rest]


def launch(ranks: int, program: Sequence[str]) -> NoReturn:
    """Replaces this process by the launcher, which so gets our signals and sets our exit status."""
    leave_parents_job()
    try:
        # As one word, because launchers give their own meaning to ":" and drop empty arguments.
        command_line = shlex.join(_command_line(program))
        launcher = find_launcher(loaded_library())
    except LauncherError as error:
        sys.exit(f"jaxmpi: {error}")
    # Ranks write to the launcher, so they cannot see where their output ends up. rich reads this.
    os.environ.setdefault("TTY_COMPATIBLE", str(int(sys.stdout.isatty() and sys.stderr.isatty())))
    first_step = [sys.executable, "-I", "-S", rank.__file__, command_line]
    os.execv(launcher[0], [*launcher, "-n", str(ranks), *first_step])
