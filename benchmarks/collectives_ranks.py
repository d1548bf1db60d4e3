"""The ranks' side of collectives.py: measures one section and prints each case as JSON."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from mpi4py import MPI

import collectives_peers as peers
import jaxmpi as jm
from harness import Contender, compiled_loop, emit, given_options, python_loop, race
from jaxmpi.cli.bench.collectives import COLLECTIVES, RANK, counting, workload
from jaxmpi.cli.values import format_size, parse_size

KIB, MIB = 1 << 10, 1 << 20
FLOAT32 = np.dtype(np.float32)
EVERY_POWER = [1 << power for power in range(3, 27)]

Options = SimpleNamespace  # as collectives.py parsed them
Step = Callable[[Any], Any]
Case = dict[str, Any]


def iterations(size: int, latency: float = 1e-6) -> int:
    """For about 20 ms, a hundred times the cost of calling a function that uses mpi4jax."""
    return 2 * max(int(0.01 / (latency + size / 5e9)), 4)


def sizes(options: Options, default: list[int]) -> list[int]:
    return [parse_size(text) for text in options.sizes] if options.sizes else default


def operations(options: Options, known: list[str]) -> list[str]:
    return [name for name in known if name in (options.operations or known)]


def timed(options: Options, case: str, contenders: dict[str, Contender], **facts: Any) -> Case:
    """Contenders named `peer#1`, `peer#2` are ways to write one thing; the fastest counts."""
    seconds: dict[str, float] = {}
    for name, time in race(contenders, options.samples).items():
        peer = name.partition("#")[0]
        seconds[peer] = min(time, seconds.get(peer, time))
    return {"case": case, "seconds": seconds, **facts}


def both_loops(
    options: Options, ours: Step, theirs: Step, x: Any, count: int
) -> dict[str, Contender]:
    contenders = {"jaxmpi": compiled_loop(ours, x, count, jit=jm.jit)}
    if "mpi4jax" in options.peers:
        results = [jax.block_until_ready(jm.jit(ours)(x)), jax.jit(theirs)(x)]
        jax.tree.map(np.testing.assert_array_equal, *results)
        contenders["mpi4jax"] = compiled_loop(theirs, x, count, unroll=2)
    return contenders


def gloo_loop(x: jax.Array, size: int) -> Contender:
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
    spec = PartitionSpec("ranks")
    whole = jax.make_array_from_process_local_data(NamedSharding(mesh, spec), np.asarray(x))
    psum = partial(jax.lax.psum, axis_name="ranks")
    step = jax.shard_map(psum, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return compiled_loop(step, whole, iterations(8 * size, latency=2e-4) // 4)


def check(name: str) -> None:
    """Everyone computes the same thing, where the result is defined for all."""
    work = workload(name, 64 * KIB, FLOAT32)
    x = work.make_input()
    ours = jax.block_until_ready(jm.jit(work.function)(x))
    steps = peers.MPI4JAX[name]
    theirs = [jax.block_until_ready(jax.jit(step)(peers.input_for(name, x))) for step in steps]
    compared = theirs if RANK == 0 or name not in ("reduce", "gather") else []
    if not all(map(work.is_right, [ours, *compared])):
        raise AssertionError(f"{name} gave a wrong result on rank {RANK}")


def loop_case(options: Options, name: str, size: int, latency: float = 1e-6) -> Case:
    work = workload(name, size, FLOAT32)
    x, count = work.make_input(), iterations(work.size, latency)
    feed_back = COLLECTIVES[name].splits == COLLECTIVES[name].joins
    loop = partial(compiled_loop, iterations=count, feed_back=feed_back)
    contenders = {"jaxmpi": loop(work.function, x, jit=jm.jit)}
    if "mpi4jax" in options.peers:
        for index, step in enumerate(peers.MPI4JAX[name]):
            contenders[f"mpi4jax#{index}"] = loop(
                step, peers.input_for(name, x), unroll=1 + feed_back
            )
    if "mpi4py" in options.peers:
        like = jax.eval_shape(work.function, x)
        buffers = np.array(x), np.ones(like.shape, like.dtype)
        contenders["mpi4py"] = python_loop(partial(peers.MPI4PY[name], *buffers), count // 4)
    if jax.distributed.is_initialized():
        contenders["gloo"] = gloo_loop(x, size)
    case = f"{name} {format_size(work.size)}"
    return timed(options, case, contenders, operation=name, bytes=work.size)


def allreduce(options: Options) -> Iterator[Case]:
    if "gloo" in options.peers:
        jm.init_distributed()
    check("allreduce")
    for size in sizes(options, EVERY_POWER):
        yield loop_case(options, "allreduce", size)


def others(options: Options) -> Iterator[Case]:
    for name in operations(options, [name for name in COLLECTIVES if name != "allreduce"]):
        check(name)
        for size in sizes(options, EVERY_POWER):
            yield loop_case(options, name, size)
    if operations(options, ["allgather"]):
        yield from changing_allgather(options)
    for name in operations(options, ["barrier"]):
        ours, theirs = counting(jm.barrier), counting(peers.barrier)
        contenders = both_loops(options, ours, theirs, jnp.zeros(()), iterations(0))
        yield timed(options, name, contenders, operation=name, bytes=0)


def changing_allgather(options: Options) -> Iterator[Case]:
    """MPI reads a peer's input in place, and one that never changes stays in the reader's cache."""
    (gather,) = peers.MPI4JAX["allgather"]
    for size in sizes(options, EVERY_POWER):
        x = workload("allgather", size, FLOAT32).make_input()
        steps = (lambda x, call=call: call(x)[RANK - 1] for call in (jm.allgather, gather))
        contenders = both_loops(options, *steps, x, iterations(size))
        yield timed(
            options,
            f"allgather, fed back, {format_size(size)}",
            contenders,
            operation="allgather, fed back",
            bytes=size,
        )


def calls(options: Options) -> Iterator[Case]:
    """Each sample takes about 20 ms: the one after the peer's loses a little to its threads."""
    x = jnp.ones(2)

    def calling(function: Step, count: int) -> Contender:
        return python_loop(lambda: function(x).block_until_ready(), count)

    contenders = {
        "jm.jit": calling(jm.jit(lambda x: jm.allreduce(x)), 5000),
        "eager": calling(jm.allreduce, 5000),
        "jax.jit": calling(jax.jit(lambda x: jm.allreduce(x)), 200),
        "empty": calling(jax.jit(lambda x: x), 5000),
    }
    if "mpi4jax" in options.peers:
        contenders["mpi4jax"] = calling(jax.jit(peers.allreduce), 200)
    yield {"case": "allreduce 8 B", "seconds": race(contenders, 3 * options.samples)}


def pytree(options: Options) -> Iterator[Case]:
    tree = [jnp.full(KIB // 4, leaf, np.float32) for leaf in range(100)]
    leaf_by_leaf = partial(jax.tree.map, peers.allreduce)
    contenders = both_loops(options, jm.allreduce, leaf_by_leaf, tree, 200)
    yield timed(options, "100 leaves of 1 KiB", contenders)


def bfloat16(options: Options) -> Iterator[Case]:
    def through_float32(x: jax.Array) -> jax.Array:
        return peers.allreduce(x.astype(np.float32)).astype(x.dtype)

    for size in sizes(options, [16 * MIB]):
        x = workload("allreduce", size, jnp.dtype("bfloat16")).make_input()
        contenders = both_loops(options, jm.allreduce, through_float32, x, iterations(size))
        yield timed(options, format_size(size), contenders, bytes=size)


def transforms(options: Options) -> Iterator[Case]:
    def gradient(reduction: Step) -> Step:
        return jax.grad(lambda x: jnp.sum(reduction(x) ** 2))

    steps = {
        "grad": (
            gradient(jm.allreduce),
            gradient(peers.with_adjoint("allreduce", peers.allreduce)),
        ),
        "vmap": (jax.vmap(jm.allreduce), jax.vmap(peers.allreduce)),
    }
    for name, (ours, theirs) in steps.items():
        for size in sizes(options, [64, 64 * KIB, 16 * MIB]):
            x = jnp.ones((8, max(size // 32, 1)))
            contenders = both_loops(options, ours, theirs, x, iterations(size))
            yield timed(options, f"{name} {format_size(x.nbytes)}", contenders)


def oversubscribed(options: Options) -> Iterator[Case]:
    check("allreduce")
    for size in sizes(options, [8, KIB]):
        yield loop_case(options, "allreduce", size, latency=4e-6)


def _process_bytes(field: str) -> int:
    return KIB * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def memory(options: Options) -> Iterator[Case]:
    """Peak memory beyond input and result. All shared memory counts, MPI's own too."""
    for name in operations(options, list(COLLECTIVES)):
        function = jm.jit(COLLECTIVES[name].call)
        jax.block_until_ready(function(workload(name, KIB, FLOAT32).make_input()))
        for size in sizes(options, [64 * MIB, 256 * MIB]):
            x = jnp.ones(COLLECTIVES[name].shape(size // 4 // COLLECTIVES[name].blocks()))
            x.block_until_ready()
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            private = _process_bytes("VmRSS") - _process_bytes("RssShmem")
            result = function(x).block_until_ready()
            extra = _process_bytes("VmHWM") - private - result.nbytes
            del x, result
            yield {
                "case": f"{name} {format_size(size)}",
                "extra": peers.COMM.allreduce(extra, MPI.MAX),
            }


if __name__ == "__main__":
    given = Options(**given_options())
    for measured in globals()[given.section](given):
        emit(measured)
