"""MPI for JAX: fast, differentiable communication from inside compiled code."""

import os
import sys

__version__ = "0.1.0"


def _is_the_command_line() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module to run
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "jaxmpi"
    main = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    return os.path.basename(main) == "jaxmpi"


# Importing the interface starts MPI, and a process that has done so can no longer launch a job.
if not _is_the_command_line():
    from jaxmpi._api import *  # noqa: F403
