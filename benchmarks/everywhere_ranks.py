"""The ranks' side of everywhere.py: measures one section and prints each case as JSON."""

import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import mpi4jax
import numpy as np
from mpi4py import MPI

import collectives_peers as peers
import fft_ranks
import halo_ranks
import jaxmpi as jm
import uneven_peers
from harness import Contender, compiled_loop, emit, given_options, python_loop, race
from jaxmpi.cli.bench.collectives import COLLECTIVES, LEFT, RANK, RANKS, RIGHT
from jaxmpi.cli.values import format_size
from jaxmpi.compat import mpi4jax as drop_in

OPTIONS = given_options()
CALLS = ("loop", "eager", "jax.jit", "jm.jit")
WAYS = (*CALLS, "grad", "vmap")
COUNTS = (3 * 83, 3 * 262_147)  # 1 kB and 3 MB of float32
CLOSE_RATIO, CLOSE_RACE_SECONDS = 1.25, 6
Step = Callable[[Any], Any]
Results = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Form:
    """One way to write a case. `grad` is a call and its adjoint, and `vmap` a batch in one call."""

    step: Step
    x: Any
    is_ours: bool = False
    batch_axes: tuple[int, int] | None = None  # a peer takes the batch as part of its array
    feeds_back: bool = True  # a result of the same shape is the next input, as in a real program
    works_in_place: bool = True  # if not, its loop is unrolled as the peers' are

    def used(self, way: str) -> Step:
        if way == "grad":
            return lambda x: (pair := jax.vjp(self.step, x))[1](pair[0])[0]
        if way == "vmap" and self.batch_axes:
            return jax.vmap(self.step, *self.batch_axes)
        return self.step

    def contender(self, way: str, count: int, unroll: int) -> Contender:
        step, jit = self.used(way), jm.jit if self.is_ours else jax.jit
        shapes = [jax.tree.map(jnp.shape, y) for y in (self.x, jax.eval_shape(step, self.x))]
        feed_back = self.feeds_back and MPI.COMM_WORLD.allreduce(shapes[0] == shapes[1], MPI.LAND)
        if way in CALLS[1:]:
            # mpi4jax compiles each eager call anew, so a peer is always jitted.
            calls = {"eager": step, "jax.jit": jax.jit(step), "jm.jit": jit(step)}
            call = calls[way if self.is_ours else "jax.jit"]
            x = self.x

            def call_once() -> None:
                nonlocal x
                y = jax.block_until_ready(call(x))
                x = y if feed_back else x

            return python_loop(call_once, count)
        if feed_back:
            return compiled_loop(step, self.x, count, jit=jit, unroll=unroll)

        def unhoisted(x: Any) -> Any:
            return step(jax.lax.optimization_barrier(x))

        return compiled_loop(unhoisted, self.x, count, jit=jit, feed_back=False)


def in_turn(contenders: dict[str, Contender]) -> dict[str, float]:
    """Ours, and the fastest of the others. A close race is run afresh, with more samples."""

    def result(seconds: dict[str, float]) -> dict[str, float]:
        own = {name: seconds[name] for name in ("jaxmpi", "limit") if name in seconds}
        return own | {"peer": min(seconds[name] for name in seconds if name not in own)}

    seconds = race(contenders, OPTIONS["samples"])
    first = result(seconds)
    per_sample = sum(seconds[name] * each.iterations for name, each in contenders.items())
    samples = min(int(CLOSE_RACE_SECONDS / per_sample), 10 * OPTIONS["samples"])
    is_close = first["peer"] < CLOSE_RATIO * first["jaxmpi"] and samples > OPTIONS["samples"]
    return result(race(contenders, samples)) if is_close else first


def compare(case: str, ours: Form, theirs: Sequence[Form], ways: Sequence[str] = CALLS) -> Results:
    """The limit is a compiled loop that only adds 1 to the input."""
    if OPTIONS["only"] not in case:
        return
    size = MPI.COMM_WORLD.allreduce(sum(x.nbytes for x in jax.tree.leaves(ours.x)), MPI.MAX)
    leaves = len(jax.tree.leaves(ours.x))
    for way in ways:
        latency = leaves * (1e-4 if way in CALLS[1:] else OPTIONS.get("latency", 1e-6))
        count = 2 * max(int(0.004 / (latency + size / 1e10)), 2)
        contenders = {str(i): form.contender(way, count, 2) for i, form in enumerate(theirs)}
        contenders["jaxmpi"] = ours.contender(way, count, 1 if ours.works_in_place else 2)
        if way == "loop":
            touch = partial(jax.tree.map, lambda x: x + 1)
            contenders["limit"] = compiled_loop(touch, ours.x, count)
        yield {"case": case, "way": way, **in_turn(contenders)}


def collective(name: str, count: int, dtype: Any, ways: Sequence[str], label: str = "") -> Results:
    kind = COLLECTIVES[name]
    x = jnp.zeros((*kind.shape(3), count // 3), dtype)  # vmap runs over the 3
    in_place = name not in ("shift", "sendrecv") or not jm.world.spans_nodes
    ours = Form(kind.call, x, True, (int(kind.splits), int(kind.joins)), works_in_place=in_place)
    theirs = [
        Form(peers.with_adjoint(name, step), peers.input_for(name, x))
        for step in peers.MPI4JAX[name]
    ]
    return compare(f"{name}, {label}{format_size(count // 3 * 3 * x.itemsize)}", ours, theirs, ways)


def collectives() -> Results:
    for name in COLLECTIVES:
        for count in COUNTS:
            yield from collective(name, count, np.float32, WAYS)


def few() -> Results:
    OPTIONS["latency"] = 1e-5
    ways = "loop", "jm.jit", "grad"
    for name in ("allreduce", "bcast", "allgather", "alltoall", "shift", "sendrecv"):
        for count in COUNTS:
            yield from collective(name, count, np.float32, ways)
    yield from collective("sendrecv", 3 * 1667, np.float32, ways)  # a typical halo


def _swap_without_blocking(x: jax.Array) -> jax.Array:
    arriving, leaving = jm.irecv(x, LEFT), jm.isend(x, RIGHT)
    leaving.wait()
    return arriving.wait()


def inputs() -> Results:
    jax.config.update("jax_enable_x64", True)
    for name in ("allreduce", "alltoall"):
        yield from collective(name, 99_991, np.int8, CALLS, "int8, ")
        yield from collective(name, 99_991, np.complex128, CALLS, "complex128, ")
    tree = [jnp.zeros(1 + leaf % 97, np.float32) for leaf in range(1000)]
    leaf_by_leaf = Form(partial(jax.tree.map, peers.allreduce), tree)
    yield from compare("allreduce, 1,000 leaves", Form(jm.allreduce, tree, True), [leaf_by_leaf])

    backwards = MPI.COMM_WORLD.Split(0, -RANK)
    pairs = {
        "allreduce, split communicator": (
            partial(jm.allreduce, comm=jm.world.split(0, -RANK)),
            partial(mpi4jax.allreduce, op=MPI.SUM, comm=backwards),
        ),
        "drop-in allreduce": (partial(drop_in.allreduce, op=MPI.SUM), peers.allreduce),
        "drop-in sendrecv": (
            lambda x: drop_in.sendrecv(x, x, LEFT, RIGHT),
            *peers.MPI4JAX["sendrecv"],
        ),
        "iallreduce, beside a blocking one": (lambda x: jm.iallreduce(x).wait(), peers.allreduce),
        "isend and irecv, beside sendrecv": (_swap_without_blocking, *peers.MPI4JAX["sendrecv"]),
    }
    for case, (ours, theirs) in pairs.items():
        for count in COUNTS:
            x = jnp.zeros(count, np.float32)
            label = f"{case}, {format_size(x.nbytes)}"
            yield from compare(label, Form(ours, x, True), [Form(theirs, x)])


def _transposed_by_mpi4jax(x: jax.Array) -> jax.Array:
    rows, columns, depth = x.shape
    parts = x.reshape(rows, RANKS, columns // RANKS, depth).swapaxes(0, 1)
    return peers.MPI4JAX["alltoall"][0](parts).reshape(-1, columns // RANKS, depth)


def grids() -> Results:
    for shape in ((37, 46), (61, 67, 142)):
        d = jm.Decomposition(shape, (*[1] * (len(shape) - 1), RANKS))
        name, block = "x".join(map(str, shape)), jnp.zeros(d.local_shape)
        update = halo_ranks.with_mpi4jax(d.grid, 1, joined=True)
        padded = (jnp.pad(block, 1),)
        ours = Form(partial(d.update_halo, width=1), padded, True)
        yield from compare(f"update_halo, {name}, last axis", ours, [Form(update, padded)])
        theirs = Form(lambda x, update=update: update((jnp.pad(x, 1),))[0], block)
        ours = Form(partial(d.pad, width=1), block, True)
        yield from compare(f"pad, {name}, last axis", ours, [theirs], (*CALLS, "grad"))

    for shape in ((14, 22, 9), (122, 134, 71)):
        rows, columns = (jm.Decomposition(shape, grid) for grid in ((0, 1, 1), (1, 0, 1)))
        block = jnp.zeros(rows.local_shape)
        ours = Form(partial(jm.redistribute, source=rows, target=columns), block, True)
        case = f"redistribute, {'x'.join(map(str, shape))}"
        yield from compare(case, ours, [Form(_transposed_by_mpi4jax, block)])

    for count in (251, 99_991):
        leaves = np.random.default_rng(RANK).random(count) < 0.3
        x = jnp.zeros((count, 5)), jnp.asarray((RANK + leaves) % RANKS, np.int32)
        sizes = {"capacity": int(1.3 * count), "room": count // 2}
        ours = Form(lambda x, room=sizes["capacity"]: jm.route(*x, capacity=room), x, True)
        theirs = [
            Form(lambda x, route=route, sizes=sizes: route(*x, **sizes), x)
            for route in uneven_peers.ROUTES.values()
        ]
        yield from compare(f"route, {count:,} x 5", ours, theirs)
        counts = (count // 3, count - count // 3)
        x = jnp.zeros((counts[RANK], 5))
        ours = Form(partial(jm.allgatherv, counts=counts), x, True)
        theirs = [Form(partial(uneven_peers.allgatherv, counts=counts), x)]
        yield from compare(f"allgatherv, {count:,} x 5", ours, theirs)


def ffts() -> Results:
    for shape in ([61, 67, 71], [251, 257], [90, 110, 130], [1500, 1100]):
        for dtype in map(np.dtype, ("complex64", "float32")):
            case = f"{'x'.join(map(str, shape))} {dtype}"
            for way in WAYS if OPTIONS["only"] in case else ():
                names = ["auto", "mpi4py-fft"]
                found = fft_ranks.measure(way, shape, dtype, names, OPTIONS["samples"])["seconds"]
                yield {
                    "case": case,
                    "way": way,
                    "jaxmpi": found.pop("auto"),
                    "peer": min(found.values()),
                }


def global_arrays() -> Results:
    """The limit only adds 1 to the array. That of an FFT on ranks is the rank-local interface."""
    jm.init_distributed()
    theirs, ours = map(importlib.import_module, ("jaxdecomp", "jaxmpi.compat.jaxdecomp"))
    devices = np.reshape(jax.devices(), (2, -1))
    mesh = jax.sharding.Mesh(devices, ("x", "y"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    sharding = jax.NamedSharding(mesh, jax.P("x", "y"))
    halo = {"halo_extents": (2, 2), "halo_periods": (True, True)}
    for length in (128, 256):
        x = jax.jit(partial(jnp.ones, (length,) * 3, np.complex64), out_shardings=sharding)()
        pairs = {
            "jm.sharded.fftn": (jm.sharded.fftn, theirs.pfft3d),
            "drop-in pfft3d": (ours.pfft3d, theirs.pfft3d),
            "drop-in transposeXtoY": (ours.transposeXtoY, theirs.transposeXtoY),
            "drop-in halo_exchange": tuple(
                partial(m.halo_exchange, **halo) for m in (ours, theirs)
            ),
        }
        for name, (own, peer) in pairs.items():
            case, count = f"{name}, {length}^3", 2 * (256 // length) ** 2
            for way in ("jm.jit", "jax.jit", "eager") if OPTIONS["only"] in case else ():
                form_of = partial(Form, feeds_back=False)  # results are split in another way
                forms = {"jaxmpi": form_of(own, x, True), "peer": form_of(peer, x)}
                forms["limit"] = form_of(lambda x: x + 1, x)
                if own is jm.sharded.fftn and RANKS > 1:
                    fft = jm.FFT(jm.Decomposition(x.shape, (0, 1, 1)))
                    forms["limit"] = form_of(fft.forward, x.addressable_data(0), True)
                contenders = {key: form.contender(way, count, 2) for key, form in forms.items()}
                yield {"case": case, "way": way, **in_turn(contenders)}


def compiling() -> Results:
    def seconds(jit: Callable[..., Any], allreduce: Step) -> float:
        def chain(x: jax.Array) -> jax.Array:
            for _ in range(200):
                x = allreduce(x) * 0.5
            return x

        start = time.perf_counter()
        jit(chain).lower(np.ones(251, np.float32)).compile()
        return time.perf_counter() - start

    for name, jit in (("jax.jit", jax.jit), ("jm.jit", jm.jit)):
        runs = [
            (seconds(jit, jm.allreduce), seconds(jax.jit, peers.allreduce))
            for _ in range(OPTIONS["samples"])
        ]
        ours, theirs = map(median, zip(*runs, strict=True))
        yield {"case": "trace, lower and compile", "way": name, "jaxmpi": ours, "peer": theirs}


if __name__ == "__main__":
    for result in globals()[OPTIONS["section"]]():
        emit(result)
