"""Finds the `mpiexec` that belongs to the MPI library that mpi4py loads."""

import ctypes
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from jaxmpi import _cray
from jaxmpi._launch import library_name


class LauncherError(Exception):
    """The job cannot be started; the message says what to do."""


@dataclass(frozen=True)
class Family:
    """MPI libraries that share a launcher."""

    library_pattern: str  # in MPI_Get_library_version
    launcher_pattern: str  # in `mpiexec --version`
    launcher_names: tuple[str, ...]
    options: tuple[str, ...] = ()  # start any number of ranks, and leave binding to us


FAMILIES = (
    Family(
        "Open MPI",
        "Open MPI|OpenRTE",
        ("mpiexec.openmpi", "mpiexec"),
        ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    ),
    Family(r"Intel\(R\) MPI", r"Intel\(R\) MPI", ("mpiexec",), ("-genv", "I_MPI_PIN", "0")),
    Family("MPICH|MVAPICH", "HYDRA", ("mpiexec.mpich", "mpiexec.hydra", "mpiexec")),
)


_SINGLETON_VARIABLES = re.compile(
    "OMPI_MCA_(ess$|orte_(launch$|ess_|precondition_))|OMPI_APP_CTX_|ORTE_SCHIZO_|PMIX_(?!MCA_)"
)


@dataclass(frozen=True)
class Library:
    path: Path
    banner: str

    @property
    def prefix(self) -> Path:
        """`/usr` for `/usr/lib/x86_64-linux-gnu/libmpi.so`."""
        directories = (parent for parent in self.path.parents if parent.name in ("lib", "lib64"))
        return next(directories, self.path.parent).parent


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def loaded_library() -> Library:
    """Loads mpi4py's MPI library without initialising it."""
    import mpi4py

    mpi4py.rc.initialize = False
    _cray.load_transport()  # the doctor goes on to start MPI
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LauncherError(
            f"mpi4py found no MPI library. Install one, for example with `pip install mpich`.\n"
            f"{error}"
        ) from error
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(MPI.__file__).PMPI_Init, ctypes.byref(info))
    return Library(Path(os.fsdecode(info.file)).resolve(), library_name())


def leave_parents_job() -> None:
    """A parent that started Open MPI 4 without a launcher, as a notebook does, passes on its
    identity, and `mpiexec` would then end without a word."""
    if os.environ.get("OMPI_MCA_ess") == "singleton":  # noqa: SIM112
        for name in list(filter(_SINGLETON_VARIABLES.match, os.environ)):
            del os.environ[name]


def _version_text(launcher: str) -> str:
    try:
        result = subprocess.run(
            [launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (result.stdout + result.stderr).decode(errors="replace")


def find_launcher(library: Library) -> list[str]:
    """The launcher and its options. One from outside the library's prefix must match in release."""
    release = "".join(re.findall(r"\d+\.\d+", library.banner)[:1])
    beside = str(library.prefix / "bin")
    places = [(beside, ""), *((directory, release) for directory in os.get_exec_path())]
    for family in FAMILIES:
        if not re.search(family.library_pattern, library.banner):
            continue
        for directory, required in places:
            for name in family.launcher_names:
                if launcher := shutil.which(name, path=directory):
                    text = _version_text(launcher)
                    if re.search(family.launcher_pattern, text) and required in text:
                        return [launcher, *family.options]
    raise LauncherError(
        f"mpi4py loads {library.path} ({library.banner}), but neither {beside} nor the PATH has "
        "that library's mpiexec. Install it, or start the program with the system's own launcher, "
        "such as srun."
    )
