"""The ranks' side of gpu.py: measures one section and prints each case as JSON."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from mpi4py import MPI

import jaxmpi as jm
from harness import Contender, emit, given_options, race
from jaxmpi.cli.bench.collectives import workload
from jaxmpi.cli.values import format_size

Step = Callable[[jax.Array], jax.Array]
Cases = Iterator[tuple[str, jax.Array, Step, Step]]


def peer_for(name: str) -> Step:
    if importlib.util.find_spec("mpi4jax"):
        return jax.jit(importlib.import_module("collectives_peers").MPI4JAX[name][0])

    def through_the_host(x: jax.Array) -> jax.Array:
        result = np.empty(x.shape, x.dtype)
        getattr(MPI.COMM_WORLD, name.capitalize())(np.asarray(x), result)
        return jax.device_put(result)

    return through_the_host


def collectives() -> Cases:
    for name in ("allreduce", "alltoall"):
        for power in range(20, 29, 2):
            work = workload(name, 1 << power, np.dtype(np.float32))
            case = f"{name} {format_size(work.size)}"
            yield case, work.make_input(), jm.jit(work.function), peer_for(name)


def fft() -> Cases:
    for shape in ((128, 128, 128), (256, 256, 256), (240, 200, 150)):
        x = jax.random.normal(jax.random.key(0), shape, np.complex64) / np.prod(shape)
        ours = jm.jit(jm.FFT(jm.Decomposition(shape)).forward)
        yield f"FFT {'x'.join(map(str, shape))}", x, ours, jax.jit(jnp.fft.fftn)


if __name__ == "__main__":
    options = given_options()
    for case, x, ours, theirs in globals()[options["section"]]():
        np.testing.assert_allclose(np.asarray(ours(x)), np.asarray(theirs(x)), atol=1e-6)
        # JAX keeps an array's copy on the host, which would spare the peer its download.
        fresh = iter([jnp.copy(x) for _ in range(options["samples"] + 1)])
        contenders = {
            "jaxmpi": Contender(partial(ours, x)),
            "peer": Contender(lambda theirs=theirs, fresh=fresh: theirs(next(fresh))),
        }
        seconds = race(contenders, options["samples"])
        emit({"case": case, "seconds": seconds, "device": jax.local_devices()[0].device_kind})
