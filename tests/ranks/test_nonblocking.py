"""isend, irecv, iallreduce and start_halo, against NumPy and their blocking twins."""

import re
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import jaxmpi as jm
from serial import LEFT, RIGHT, N, R, assert_same, fails_when_run, needs_ranks

D = jm.Decomposition((7, 6), periodic=(True, False))


def rotate(x):
    arriving, leaving = jm.irecv(x, LEFT), jm.isend(x, RIGHT)
    leaving.wait()
    return arriving.wait()


def of_rank(rank, size=3):
    return np.resize(np.arange(101, dtype=np.float32), size) + rank


@pytest.mark.parametrize("compile_", [lambda f: f, jm.jit, jax.jit], ids=["eager", "jm", "jax"])
def test_a_ring_of_8_mb_messages(compile_):
    assert_array_equal(compile_(rotate)(of_rank(R, 2 << 20)), of_rank(LEFT, 2 << 20))


@pytest.mark.parametrize("seed", range(4))
def test_random_messages_match_in_the_order_of_their_starts(seed):
    """Each rank draws all messages, then starts and awaits its own in a random order."""
    random, own = np.random.default_rng(seed), np.random.default_rng([seed, R])
    sizes = [0, 5, 3000, 100_000]
    messages = [(*random.integers([N, N, 2]).tolist(), random.choice(sizes)) for _ in range(12 * N)]
    sends = [(i, m) for i, m in enumerate(messages) if m[0] == R]
    receives = [(i, m) for i, m in enumerate(messages) if m[1] == R]
    requests = []
    with jm.options(node_local=seed != 3):
        for sending in own.permutation([True] * len(sends) + [False] * len(receives)):
            index, (source, dest, tag, size) = (sends if sending else receives).pop(0)
            x = of_rank(index, size)
            if sending:
                requests.append((jm.isend(x, dest, tag=tag), None))
            else:
                requests.append((jm.irecv(x, source, tag=tag), x))
        for index in own.permutation(len(requests)):
            request, expected = requests[index]
            assert_same(request.wait(), expected)


@pytest.mark.parametrize(("count", "size"), [(300, 500), (5, 4 << 20)], ids=["many", "large"])
def test_more_is_sent_than_the_spool_holds(count, size):
    x = of_rank(0, size)
    sends = [jm.isend(x + (R + index), RIGHT) for index in range(count)]
    for index in range(count):
        assert np.array_equal(jm.recv(x, LEFT), x + (LEFT + index))
    for request in sends:
        request.wait()


def test_nobody_spools_if_one_rank_cannot_open_the_others(monkeypatch):
    if jm.world.node_rank == 0:
        monkeypatch.setattr(jm._core, "open_spool", lambda *_: 0)
    comm, x = jm.world.dup(), of_rank(R, 100_000)
    assert not comm.node.spools
    requests = jm.isend(x, RIGHT, comm=comm), jm.irecv(x, LEFT, comm=comm)
    assert_same([request.wait() for request in requests], [None, of_rank(LEFT, 100_000)])
    comm.free()


def test_a_blocking_receive_leaves_an_earlier_one_its_message():
    status = MPI.Status()
    first = jm.irecv(jax.ShapeDtypeStruct((), jnp.int32), status=status)
    for value in (1, 2):
        jm.send(value, RIGHT, tag=10 * value)
    assert (jm.recv(0, LEFT), first.wait()) == (2, 1)
    assert (status.source, status.tag) == (LEFT, 10)
    jm.isend(1.0, None).wait()
    assert jm.irecv(1.0, None).wait() == 0


@needs_ranks(2)
def test_a_message_arrives_while_its_receiver_is_busy_elsewhere():
    big, world = of_rank(0, 2 << 20), MPI.COMM_WORLD
    request = jax.block_until_ready(jm.irecv(big, 0)) if R == 1 else None
    if R == 0:
        jm.send(big, 1)  # it cannot end until rank 1 has taken all of it
        jm.flush()
        world.send(None, 1)
    if R == 1:
        while not world.iprobe(0):
            time.sleep(0.001)
        world.recv(source=0)
        assert_array_equal(request.wait(), big)


@needs_ranks(2)
def test_an_iallreduce_starts_without_its_peers_and_keeps_its_place_among_mpis_calls():
    comm = jm.world.dup()
    with jm.options(node_local=False):
        if R == 1:
            jm.recv(0, 0, comm=comm)
        requests = [jm.iallreduce(of_rank(R, size), comm=comm) for size in (5, 9000, 9000)]
        if R == 0:
            jm.send(0, 1, comm=comm)
        assert jm.allreduce(1, comm=comm) == N
        requests.append(jm.iallreduce(of_rank(R, 7), comm=comm))
        comm.dup().free()
        for request, size in zip(requests, (5, 9000, 9000, 7), strict=True):
            assert_array_equal(request.wait(), sum(of_rank(rank, size) for rank in range(N)))
    comm.free()


@pytest.mark.once
def test_requests_from_eager_calls_may_be_donated():
    wait = jm.jit(lambda requests: ([each.wait() for each in requests], requests), donate_argnums=0)
    for _ in range(2):
        x = of_rank(R)
        assert_array_equal(wait([jm.irecv(x, LEFT), jm.isend(x, RIGHT)])[0][0], of_rank(LEFT))


def test_what_was_sent_may_be_overwritten_and_a_loop_may_carry_requests():
    @partial(jm.jit, donate_argnums=0)
    def program(x):
        def step(_, carry):
            x, total, requests = carry
            arrived = sum(request.wait() for request in requests[1:])
            requests[0].wait()
            requests = jm.isend(x, RIGHT), jm.irecv(x, LEFT), jm.iallreduce(x)
            return x.at[:].add(1), total + arrived, requests

        first = jm.isend(x, RIGHT), jm.irecv(x, LEFT), jm.iallreduce(x)
        _, total, requests = jax.lax.fori_loop(0, 5, step, (x + 1, 0 * x, first))
        for request in requests:
            request.wait()
        return total

    size = 50_000
    each = of_rank(LEFT, size) + sum(of_rank(rank, size) for rank in range(N))
    assert_array_equal(program(jnp.asarray(of_rank(R, size))), 5 * each + 10 * (N + 1))


def test_results_are_those_of_the_blocking_calls():
    padded = tuple(length + 4 for length in D.local_shape)
    noise = np.random.default_rng(R).integers(0, 4, (33, *padded))
    numbers = {name: noise.astype(jnp.dtype(name)) for name in ("int8", "bfloat16", "float32")}
    numbers["empty"] = np.zeros((0, *padded), np.float32)
    alike = {name: x[:, :5, :5] for name, x in numbers.items()}
    reductions = {"sum": alike, "mean": alike, "max": alike, "or": alike["int8"] > 2}

    @jm.jit
    def program(numbers, reductions):
        tree = numbers | {"key": jax.random.split(jax.random.key(R), padded)}
        requests = [jm.iallreduce(x, op) for op, x in reductions.items()] + [D.start_halo(tree, 2)]
        twins = [jm.allreduce(x, op) for op, x in reductions.items()] + [D.update_halo(tree, 2)]
        ours = [request.wait() for request in reversed(requests)][::-1]
        same_shapes = reductions["sum"] | {"key": tree["key"][:5, :5]}
        ours.append(rotate(same_shapes))
        twins.append(jm.shift(same_shapes))
        for result in ours[-2:] + twins[-2:]:
            result["key"] = jax.random.key_data(result["key"])
        return ours, twins

    with jm.options(mpi_message_bytes=4096):
        assert_same(*jax.block_until_ready(program(numbers, reductions)))


def overlapped(x):
    halo, total = D.start_halo(x, 1), jm.iallreduce(x[0, 0], "mean")
    first, second = jm.irecv(x[0, 0]), jm.irecv(x[0, 0], LEFT)
    jm.send(jnp.cos(x[1, 1]), RIGHT)
    leaving, top = jm.isend(x[1, 0], RIGHT), jm.iallreduce(x[0, 1], "max")
    inner = jnp.sin(x)
    b, a = second.wait(), first.wait()
    leaving.wait()
    return jnp.sin(halo.wait() * inner) * total.wait() + a * b**2 + top.wait()


def blocking(x):
    a, b = jm.shift((jnp.cos(x[1, 1]), x[1, 0]))
    total, top = jm.allreduce(x[0, 0], "mean"), jm.allreduce(x[0, 1], "max")
    return jnp.sin(D.update_halo(x, 1) * jnp.sin(x)) * total + a * b**2 + top


def in_a_loop(step, x):
    return jax.lax.scan(lambda x, _: (jax.checkpoint(step)(x), None), x, length=2)[0]


TRANSFORMATIONS = {
    "grad of a loop": lambda f, x: jax.grad(lambda x: in_a_loop(f, x).sum())(x),
    "jvp of grad": lambda f, x: jax.jvp(jax.grad(lambda x: f(x).sum()), (x,), (x * x,)),
    "vmap of linearize": lambda f, x: jax.vmap(jax.linearize(f, x)[1])(jnp.stack([x, x * x])),
    "vmap of vjp": lambda f, x: jax.vmap(jax.vjp(f, x)[1])(jnp.stack([x, x * x])),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_derivatives_are_those_of_the_blocking_calls(name):
    x = np.random.default_rng(R).random(np.add(D.local_shape, 2), np.float32)
    transform = TRANSFORMATIONS[name]
    ours, twins = jm.jit(lambda x: [transform(f, x) for f in (overlapped, blocking)])(x)
    assert_same(ours, twins, 1e-4)


@needs_ranks(2)
def test_tangents_and_cotangents_in_flight_together_stay_apart():
    """Whatever the lead of one direction's count of messages over the other's."""
    comm = jm.world.dup()

    def overlapping(x):
        requests = [jm.irecv(x[i], LEFT, comm=comm) for i in range(2)]
        jm.send(jnp.cos(x[0]), RIGHT, comm=comm)
        leaving = jm.isend(x[1], RIGHT, comm=comm)
        b, a = (request.wait() for request in reversed(requests))
        leaving.wait()
        return a * b**2

    def in_one_call(x):
        a, b = jm.shift((jnp.cos(x[0]), x[1]))
        return a * b**2

    x = np.random.default_rng(R).random(2, np.float32)
    ours, twin = (
        jm.jit(partial(TRANSFORMATIONS["jvp of grad"], f)) for f in (overlapping, in_one_call)
    )
    for _ in range(12):
        assert_same(ours(x), twin(x), 1e-5)
        jm.sendrecv(0, 0, dest=1 if R == 0 else None, source=0 if R == 1 else None, comm=comm)
    comm.free()


def test_derivatives_of_a_large_blocking_send_to_a_started_receive():
    def loss(x):
        arriving = jm.irecv(x, LEFT)
        jm.send(x, RIGHT)
        return (arriving.wait() * (R + 1)).sum()

    x = np.ones(1 << 19, np.float32)
    assert_array_equal(jax.grad(loss)(x), x * (RIGHT + 1))
    assert_allclose(jm.jit(lambda x: jax.jvp(loss, (x,), (x,))[1])(x), x.size * (R + 1))


@pytest.mark.once
def test_work_stays_between_start_and_wait_and_no_block_is_copied():
    d = jm.Decomposition((128, 128))
    padded = d.pad(jnp.ones(d.local_shape), 1)

    @partial(jm.jit, donate_argnums=0)
    def step(padded):
        request = d.start_halo(padded, 1)
        inner = jnp.tanh(padded[1:-1, 1:-1])
        return request.wait(), inner + 1

    text = step.lower(padded).compile().as_text()
    before, entry = text.split("\nENTRY")
    order = re.findall(r'"jaxmpi_\w*?(start|fence|wait)"| (conditional)\(', entry)
    assert ["".join(found) for found in order] == ["start", "conditional", "fence", "wait"]
    assert before.count(" tanh(") == 1
    assert "tanh" not in "".join(line.partition("metadata")[0] for line in entry.splitlines())
    assert not re.search(r"f32\[\d+,\d+\]\S* copy\(", text)
    assert_allclose(step(padded)[1], 1 + np.tanh(1), rtol=1e-6)


def test_mistakes_are_errors():
    request = jm.iallreduce(1.0)
    assert request.wait() == N
    with fails_when_run("awaited before"):
        request.wait()
    with fails_when_run("has sent itself nothing"):
        jm.irecv(1.0, R).wait()
    leaving = jm.isend(jnp.ones(3), RIGHT)
    with fails_when_run("it holds 3 elements of float32, and `like` has 4"):
        jm.irecv(jnp.ones(4), LEFT).wait()
    leaving.wait()
