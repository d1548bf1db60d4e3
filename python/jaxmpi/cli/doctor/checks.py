"""What the doctor looks at once MPI has started. Every rank runs every check."""

import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import __version__, _core, _jax, _node, _platforms
from jaxmpi import _api as jm
from jaxmpi._fft_plan import find_mkl
from jaxmpi._mpi import MPI
from jaxmpi._options import settings
from jaxmpi.cli.doctor.findings import ByRank, Fact, Finding, Problem
from jaxmpi.cli.values import format_size

_comm = jm.world.mpi
_DEVICE_PATHS = {
    "nccl": "NCCL, in the order of the stream",
    "ipc": "from device to device through CUDA IPC",
    "mpi": "GPU-aware MPI",
    "host": "pipelined through pinned host memory",
    "whole": "whole arrays are copied to the host and back",
}


def _software() -> Iterator[Finding]:
    packages = (f"{name} {version(name)}" for name in ("jax", "jaxlib", "mpi4py"))
    text = f"jaxmpi {__version__}, {', '.join(packages)}, Python {platform.python_version()}"
    yield Fact("software", text)
    yield Fact("MPI standard", "{}.{}, thread level 'multiple'".format(*MPI.Get_version()))
    if text != _comm.bcast(text):
        yield Problem("software", "It differs from rank 0's. Use one environment on every node.")


def _nodes() -> Iterator[Finding]:
    node = jm.world.node
    yield Fact("ranks", str(jm.world.size))
    yield Fact("nodes", str(_comm.allreduce(int(node.rank == 0))))
    yield Fact("ranks per node", str(node.size))


def _binding() -> Iterator[Finding]:
    machine = _comm.Split_type(MPI.COMM_TYPE_SHARED)
    masks = machine.allgather(_node.usable_cpus())
    own = masks[machine.rank]
    machine.Free()
    cpus = f"{len(own)} CPU{'s' * (len(own) > 1)}"
    sharing = sum(bool(mask & own) for mask in masks)
    if sharing == 1:
        yield Fact("binding", f"{cpus} for each rank alone")
    else:
        yield Fact("binding", f"{sharing} ranks share {cpus}; bound ranks are faster")
    if jm.world.node.crowded:
        yield Problem(
            "oversubscription",
            "Some ranks must take turns on one CPU, so every exchange waits for the scheduler. "
            "Start fewer ranks on a node, or give the job more CPUs and bind each rank to its own: "
            "`jaxmpi run`, `mpiexec --bind-to core` or `srun --cpu-bind=cores`.",
        )


def _shared_memory() -> Iterator[Finding]:
    node = jm.world.node
    if size := _node.total_shared_bytes():
        yield Fact("shared memory", f"/dev/shm holds {format_size(size)}")
    if node.size == 1:
        return
    if node.window is None:
        yield Problem(
            "shared memory",
            "/dev/shm has no room for a window, so the ranks of a node use MPI, which is slower. "
            "Empty it or enlarge it: `docker run --shm-size=1g`, or "
            "`mount -o remount,size=1g /dev/shm`.",
        )
    elif not settings["node_local"]:
        yield Fact("within a node", "MPI, since the option node_local is off")
    else:
        window = format_size(node.size * _core.segment_bytes(node.size, node.chunk_bytes))
        yield Fact("within a node", f"a shared window of {window} for each communicator")
        yield Fact("single copies", "allowed" if node.can_lend else "forbidden by the system")
        yield Fact("requests", "through shared memory" if node.spools else "through MPI, if long")


def _devices() -> Iterator[Finding]:
    devices = jax.local_devices()
    yield Fact("devices", f"{len(devices)} x {devices[0].device_kind}")
    yield Fact("path of cpu", "direct, since its arrays lie in host memory")
    yield from _accelerator(_jax.platform_of(devices[0]))


def _accelerator(name: str) -> Iterator[Finding]:
    if name != "cpu" and (reason := _platforms.why_callbacks(name)):
        yield Fact(f"path of {name}", f"host callbacks, since {reason}")
        return
    jm.allreduce(jnp.zeros(1)).block_until_ready()  # the ranks choose during their first call
    if chosen := _core.device_path_of(jm.world.name):
        path, objections = chosen
        yield Fact("device path", f"{path}: {_DEVICE_PATHS[path]}")
        yield from (Fact(f"not {other}", objection) for other, objection in objections)
    elif name != "cpu":
        yield Fact("device path", f"whole: {_DEVICE_PATHS['whole']}")


def _fft() -> Iterator[Finding]:
    find_mkl()
    engines = _core.FftEngine
    found = [e.name for e in engines if e.name != "auto" and _core.fft_engine_takes(e, 2)]
    found.append("xla")
    chosen = settings["fft_engine"]
    yield Fact("FFT engine", f"{chosen}; available: {', '.join(found)}")
    if chosen not in ("auto", *found):
        yield Problem("FFT engine", f"{chosen} is not installed. Unset JAXMPI_FFT_ENGINE.")


def _self_test() -> Iterator[Finding]:
    rank, size = jm.world.rank, jm.world.size
    d = jm.Decomposition((2 * size, 6), grid=(size, 1), periodic=True)
    fft = jm.FFT(d, engine="auto")
    whole = np.cos(np.arange(12 * size, dtype=np.float32)).reshape(d.shape)

    @jm.jit
    def run(x: jax.Array) -> dict[str, jax.Array]:
        own = jnp.full(300_000, rank % 8, x.dtype)
        return {
            "allreduce": jm.allreduce(own),
            "sendrecv": jm.sendrecv(own, own, dest=(rank + 1) % size, source=(rank - 1) % size),
            "gradient": jax.grad(lambda x: jm.total(jnp.sum(x**2)))(x),
            "halo": d.pad(x, 1),
            "FFT": fft.forward(x) / whole.size,
        }

    expected: dict[str, Any] = {
        "allreduce": np.sum(np.arange(size) % 8),
        "sendrecv": (rank - 1) % size % 8,
        "gradient": 2 * whole[d.slices],
        "halo": np.pad(whole, 1, "wrap")[2 * rank : 2 * rank + 4],
        "FFT": np.fft.fftn(whole)[fft.spectral.slices] / whole.size,
    }
    results = run(whole[d.slices])
    wrong = [name for name in expected if not np.allclose(results[name], expected[name], atol=1e-4)]
    if wrong:
        raise RuntimeError(f"wrong results from {', '.join(wrong)}")
    yield Fact("self-test", f"passed: {', '.join(expected)}")


_CHECKS: dict[str, Callable[[], Iterator[Finding]]] = {
    "software": _software,
    "nodes": _nodes,
    "binding": _binding,
    "shared memory": _shared_memory,
    "devices": _devices,
    "FFT engine": _fft,
    "self-test": _self_test,
}


def examine(findings: list[Finding]) -> ByRank | None:
    """Adds to this rank's findings, and gives those of all ranks on rank 0."""
    for topic, check in _CHECKS.items():
        try:
            findings.extend(check())
        except RuntimeError as error:
            _core.take_error()
            advice = "Try JAX_PLATFORMS=cpu, JAXMPI_NODE_LOCAL=0 or another MPI to find the cause."
            findings.append(Problem(topic, f"{str(error).rstrip('.')}. {advice}"))
    with jm.world.collectively("the doctor's report"):
        return _comm.gather(findings)
