"""The ranks' side of fft.py: measures each case and prints it as JSON."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from mpi4py import MPI
from mpi4py_fft import PFFT

import jaxmpi as jm
from harness import Contender, compiled_loop, emit, given_options, python_loop, race

COMM = MPI.COMM_WORLD
CALLS = ("eager", "jm.jit", "jax.jit")
FIELDS = {"batch": 3, "vmap": 3}
Step = Callable[[jax.Array], jax.Array]
Jit = Callable[..., Step]


def in_use(way: str, step: Step, x: jax.Array, count: int, jit: Jit = jm.jit) -> Contender:
    """Round trips, used in one of fft.py's ways. Each must give `x` back."""
    if way == "grad":
        step = jax.grad(lambda x, step=step: jnp.sum((y := step(x)) * y).real / 2)
    elif way == "vmap":
        step = jax.vmap(step)
    if way in CALLS:
        call = {"eager": step, "jm.jit": jit(step), "jax.jit": jax.jit(step)}[way]
        contender, result = python_loop(lambda: jax.block_until_ready(call(x)), count), call(x)
    else:
        contender = compiled_loop(step, x, count, jit=jit)
        result = contender.run()
    assert isinstance(result, jax.Array)
    np.testing.assert_allclose(result.addressable_data(0)[0], x.addressable_data(0)[0], atol=1e-3)
    return contender


def round_trip(fft: jm.FFT) -> Step:
    return lambda x: fft.inverse(fft.forward(x))


def with_mpi4py_fft(way: str, shape: list[int], block: np.ndarray, count: int) -> Contender:
    """Its quickest form: slabs, measured plans, collapsed axes, and no copy in or out.

    Fields take turns in the same arrays, and a gradient is a second round trip and nothing else.
    """
    fft = PFFT(COMM, shape, dtype=block.dtype, grid=(-1,), collapse=True)
    fft.forward.input_array[...] = block[0] if way in FIELDS else block

    def step() -> None:
        for _ in range(2 if way == "grad" else FIELDS.get(way, 1)):
            fft.forward()
            fft.backward()

    return python_loop(step, count)


def with_jaxdecomp(way: str, block: np.ndarray, count: int) -> Contender:
    """It has no real transform, so real input is promoted and the real part is kept."""
    import jaxdecomp  # it asks for the devices

    mesh = Mesh(np.reshape(jax.devices(), (-1, 1)), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    spec = PartitionSpec(*[None] * (way in FIELDS), "x", "y")
    x = jax.make_array_from_process_local_data(NamedSharding(mesh, spec), block)

    def step(x: jax.Array) -> jax.Array:
        y = jaxdecomp.pifft3d(jaxdecomp.pfft3d(x))
        return y if jnp.iscomplexobj(x) else y.real

    return in_use("vmap" if way in FIELDS else way, step, x, count, jax.jit)


def measure(
    way: str, shape: list[int], dtype: np.dtype, names: list[str], samples: int
) -> dict[str, Any]:
    d = jm.Decomposition(shape, (0, *[1] * (len(shape) - 1)))
    real = dtype.kind == "f"
    batch = [FIELDS[way]] if way in FIELDS else []
    rng = np.random.default_rng(COMM.rank)
    block = rng.random((*batch, *d.local_shape), np.float32).astype(dtype)
    x = jnp.asarray(block)
    # Each run of a compiled loop gets fresh pages for its modes, which a long one pays for once.
    count = max(int(1e7 / (prod(batch) * prod(shape) + 1e5)), 6)
    few = max(count // 6, 2)
    contenders = {}
    for name in names:
        if name == "mpi4py-fft":
            contenders[name] = with_mpi4py_fft(way, shape, block, max(count // 2, 2))
        elif name != "jaxDecomp":
            step = round_trip(jm.FFT(d, real, engine=name))
            contenders[name] = in_use(way, step, x, few if name == "xla" else count)
        elif len(shape) == 3 and not any(length % COMM.size for length in shape):
            contenders[name] = with_jaxdecomp(way, block, few)

    fft = jm.FFT(d, real)
    k = jax.eval_shape(fft.forward, x)
    workspace = max(
        jax.jit(call).lower(operand).compile().memory_analysis().temp_size_in_bytes
        for call, operand in ((fft.forward, x), (fft.inverse, k))
    )
    return {
        "seconds": race(contenders, samples),
        "blocks": COMM.allreduce(workspace / x.nbytes, MPI.MAX),
    }


if __name__ == "__main__":
    options = given_options()
    if "jaxDecomp" in options["contenders"]:
        jm.init_distributed()
    jax.config.update("jax_enable_x64", options["double"])
    dtypes = ("complex128", "float64") if options["double"] else ("complex64", "float32")
    for shape, way, dtype in product(options["shapes"], options["ways"], dtypes):
        case = measure(way, shape, np.dtype(dtype), options["contenders"], options["samples"])
        emit(case | {"shape": shape, "way": way, "dtype": dtype})
