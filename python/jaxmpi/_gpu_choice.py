"""Gives each rank the GPU of its place on the node, unless the launcher or the user has chosen."""

import ctypes
import os
import re

import jax

from jaxmpi import _core
from jaxmpi._communicator import world
from jaxmpi._jax import setting, xla_bridge
from jaxmpi._mpi import MPI
from jaxmpi._options import settings

_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
_MEMORY_VARIABLES = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)
_PLACE_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),  # such as 4(x2)
)


def _place_from_launcher() -> tuple[int, int]:
    for names in _PLACE_VARIABLES:
        rank, size = (re.match(r"\d+", os.environ.get(name, "")) for name in names)
        if rank and size:
            return int(rank[0]), int(size[0])
    return 0, 1


def _place_among_rivals() -> tuple[int, int]:
    """This rank's number among those that see the same GPUs, and how many they are."""
    if settings["coupled"]:
        return _place_from_launcher()
    machine = world.mpi.Split_type(MPI.COMM_TYPE_SHARED, world.rank)
    views, rank = machine.allgather([os.environ.get(name) for name in _VISIBILITY]), machine.rank
    machine.Free()
    return views[:rank].count(views[rank]), views.count(views[rank])


# Asked now, as it is collective and ranks start their devices at different times.
_PLACE, _RIVALS = _place_among_rivals()


def _level_zero_device_count() -> int:
    loader = ctypes.CDLL("libze_loader.so.1")
    drivers, driver, devices = ctypes.c_uint32(1), ctypes.c_void_p(), ctypes.c_uint32(0)
    gpus_only = 1
    failed = (
        loader.zeInit(gpus_only)
        or loader.zeDriverGet(ctypes.byref(drivers), ctypes.byref(driver))
        or loader.zeDeviceGet(driver, ctypes.byref(devices), None)
    )
    return 0 if failed else devices.value


def _device_count(platform: str) -> int:
    try:
        return _core.cuda_device_count() if platform == "cuda" else _level_zero_device_count()
    except (RuntimeError, OSError):
        return 0  # JAX is about to say why


def _stop_preallocation() -> None:
    options = setting("pjrt_client_create_options") or {}
    if isinstance(options, dict) and not any(map(os.environ.get, _MEMORY_VARIABLES)):
        jax.config.update("jax_pjrt_client_create_options", {"preallocate": False} | options)


def choose_before_start(platform: str) -> None:
    """For a plugin that JAX has loaded and is about to start."""
    flag = f"jax_{platform}_visible_devices"
    wanted = {"", "gpu", platform} & set((setting("platforms") or "").split(","))
    if _RIVALS == 1 or not settings["choose_gpu"] or not wanted:
        return
    if jax.config.values.get(flag) != "all" or not (count := _device_count(platform)):
        return
    jax.config.update(flag, str(_PLACE % count))
    if len(range(_PLACE % count, _RIVALS, count)) > 1:
        _stop_preallocation()


def choose_after_start() -> None:
    """JAX has opened every GPU by now, so all that can be chosen is the default."""
    if _RIVALS == 1 or not settings["choose_gpu"] or not xla_bridge.backends_are_initialized():
        return
    devices = jax.local_devices()
    if len(devices) > 1 and devices[0].platform != "cpu" and setting("default_device") is None:
        jax.config.update("jax_default_device", devices[_PLACE % len(devices)])
