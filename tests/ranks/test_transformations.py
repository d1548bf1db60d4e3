"""Operations inside JAX's control flow and transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxmpi as jm
from serial import (
    BASIC,
    CASES,
    LAST,
    LEFT,
    RIGHT,
    N,
    R,
    assert_same,
    expected_of,
    needs_ranks,
    own,
    random_array,
    run_all,
)


def in_scan(f):
    def body(x):
        return jax.lax.scan(lambda _, x: (None, f(x)), None, jax.tree.map(lambda a: a[None], x))[1]

    return lambda x: jax.tree.map(lambda a: a[0], body(x))


def in_while(f):
    def body(x):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(f, x))
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(x)), (0, blank))[1]

    return body


def in_cond(f):
    def body(x):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(f, x))
        return jax.lax.cond(jax.tree.leaves(x)[0].sum() >= 0, f, lambda _: blank, x)

    return body


def in_custom_vjp(f):
    wrapped = jax.custom_vjp(f)
    wrapped.defvjp(lambda x: (f(x), x), lambda x, dy: jax.vjp(f, x)[1](dy))
    return wrapped


def in_shard_map(f):
    mesh = Mesh(jax.local_devices()[:1], "i")

    def on_shard(x):
        y = f(jax.tree.map(lambda a: a[0], x))
        return jax.tree.map(lambda a: a[None], y)

    mapped = jax.shard_map(on_shard, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    return lambda x: jax.tree.map(lambda a: a[0], mapped(jax.tree.map(lambda a: a[None], x)))


def nested(f):
    return in_scan(jax.checkpoint(in_cond(jm.jit(f))))


INPUTS = {name: case.inputs((3,)) for name, case in BASIC.items()}
everything = partial(run_all, BASIC)


def squares(f):
    return lambda x: sum((y**2).sum() * (R + 1) for y in f(x).values())


@pytest.fixture(scope="module")
def plain_gradient():
    return jm.jit(jax.grad(squares(everything)))(own(INPUTS))


@pytest.mark.parametrize(
    "wrap", [in_scan, in_cond, jax.checkpoint, in_custom_vjp, in_shard_map, nested]
)
def test_values_and_gradients_inside(wrap, plain_gradient):
    f = wrap(everything)
    values, gradient = jm.jit(lambda x: (f(x), jax.grad(squares(f))(x)))(own(INPUTS))
    assert_same(values, expected_of(BASIC, INPUTS))
    assert_same(gradient, plain_gradient)


def test_inside_while_loop():
    f = in_while(everything)
    values, tangents = jax.jit(lambda x: jax.jvp(f, (x,), (x,)))(own(INPUTS))
    assert_same([values, tangents], [expected_of(BASIC, INPUTS)] * 2)


def test_vmap_is_one_exchange():
    inputs = {name: case.inputs((3, 2)) for name, case in CASES.items()}
    twice = jax.vmap(jax.vmap(partial(run_all, CASES), -1, -1), -2, -2)
    assert_same(jm.jit(twice)(own(inputs)), expected_of(CASES, inputs), 1e-6)
    text = jm.jit(jax.vmap(jm.allreduce)).lower(jnp.ones((5, 2))).as_text()
    assert (text.count("custom_call"), text.count("while")) == (1, 0)


def test_vmap_of_grad(plain_gradient):
    doubled = jax.tree.map(lambda a: np.stack([a[R], 2 * a[R]]), INPUTS)
    found = jm.jit(jax.vmap(jax.grad(squares(everything))))(doubled)
    assert_same(found, jax.tree.map(lambda g: jnp.stack([g, 2 * g]), plain_gradient))


def test_vmap_over_some_leaves_and_over_roots():
    a = random_array((N, 4))
    mixed = jax.vmap(lambda x: jm.allreduce((x, 1)), out_axes=(0, None))(a[R])
    assert_same(mixed, (a.sum(0), np.int32(N)))
    assert_same(jax.vmap(lambda root: jm.bcast(a[R], root))(jnp.arange(N)), a)
    peers = jnp.array([RIGHT, LEFT])
    ring = jax.vmap(lambda dest, source: jm.sendrecv(R, 0, dest=dest, source=source))
    assert ring(peers, peers[::-1]).tolist() == [LEFT, RIGHT]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["plain", "checkpoint"])
def test_a_differentiated_scan_repeats_calls_whose_inputs_do_not_change(wrap):
    def loss(x):
        def step(carry, count):
            jm.barrier()
            news = jm.bcast(count if R == 0 else jnp.float32(0))
            return carry * news, None

        return jax.lax.scan(step, x, jnp.arange(1.0, 5.0))[0]

    assert jm.jit(jax.value_and_grad(wrap(loss)))(2.0) == (48, 24)


def test_conjugate_gradients_with_an_allreduce_in_the_operator():
    blocks = np.random.default_rng(0).normal(size=(N, 5, 4)).astype(np.float32)
    matrix = np.einsum("rij,rik->jk", blocks, blocks) + np.eye(4)

    def solve(b):
        return jax.scipy.sparse.linalg.cg(
            lambda v: jm.allreduce(blocks[R].T @ (blocks[R] @ v)) + v, b, tol=1e-7
        )[0]

    b = np.arange(4, dtype=np.float32)
    np.testing.assert_allclose(jm.jit(solve)(b), np.linalg.solve(matrix, b), atol=1e-4)
    gradient = jm.jit(jax.grad(jax.checkpoint(lambda b: solve(b).sum())))(b)
    np.testing.assert_allclose(gradient, np.linalg.solve(matrix, np.ones(4)), atol=1e-4)


@needs_ranks(2)
def test_large_messages_keep_their_order_in_control_flow():
    def swap(x):
        if R == 0:
            jm.send(x, LAST)
            return jm.recv(x, LAST)
        if R == LAST:
            y = jm.recv(x, 0)
            jm.send(x, 0)
            return y
        return x

    program = jax.jit(lambda x: in_cond(swap)(in_scan(swap)(swap(x))))
    found = program(jnp.full(2_000_000, R, jnp.float32))
    assert np.all(np.asarray(found) == {0: LAST, LAST: 0}.get(R, R))


def test_with_jit_disabled():
    with jax.disable_jit():
        assert (
            jm.jit(lambda x: jax.grad(lambda x: jm.total(x * x))(x) + jm.allreduce(x))(1.0) == 2 + N
        )
