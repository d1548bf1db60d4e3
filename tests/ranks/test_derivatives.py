"""Derivatives, against those that JAX finds for all ranks' inputs in one process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

import jaxmpi as jm
from serial import (
    BASIC,
    CASES,
    LAST,
    LEFT,
    LINEAR,
    NONLINEAR,
    RIGHT,
    N,
    R,
    assert_same,
    in_one_process,
    needs_ranks,
    own,
    run_all,
)


def normal(cases, seed, shape=(2,)):
    rng = np.random.default_rng(seed)
    return {
        name: rng.normal(size=(N, *case.leading, *shape)).astype(np.float32)
        for name, case in cases.items()
    }


def local_loss(cases):
    return lambda x: sum(jnp.sin(y + R).sum() for y in run_all(cases, x).values())


def serial_loss(cases):
    def loss(inputs):
        results = [case.whole(jnp, inputs[name]) for name, case in cases.items()]
        return sum(jnp.sin(y + rank).sum() for ys in results for rank, y in enumerate(ys))

    return loss


def serially(function, *arguments):
    return own(in_one_process(function, *arguments))


def dot(left, right):
    pairs = zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True)
    return sum((a * b).sum() for a, b in pairs)


@pytest.mark.parametrize("cases", [LINEAR, NONLINEAR], ids=["linear", "nonlinear"])
def test_gradients(cases):
    inputs = normal(cases, 0)
    found = jm.jit(jax.grad(local_loss(cases)))(own(inputs))
    assert_same(found, serially(jax.grad(serial_loss(cases)), inputs), 1e-4)


def test_every_transpose_is_the_adjoint():
    @jm.jit
    def both_sides(x, dx):
        products = {}
        for name, case in CASES.items():
            y, dy = jax.jvp(case.call, (x[name],), (dx[name],))
            w = jnp.cos(y + R)
            (back,) = jax.vjp(case.call, x[name])[1](w)
            products[name] = jnp.array([dot(dy, w), dot(dx[name], back)])
        return products

    products = both_sides(own(normal(CASES, 1)), own(normal(CASES, 2)))
    for name, local in products.items():
        forward, backward = MPI.COMM_WORLD.allreduce(np.asarray(local))
        assert forward == pytest.approx(backward, rel=1e-4, abs=1e-4), name
        assert forward != 0 or N == 1, name


@pytest.mark.once
def test_linear_transpose_of_complex_values():
    cases = {name: case for name, case in BASIC.items() if name != "send"}
    x = own({name: case.inputs((2,), np.complex64) for name, case in cases.items()})

    @jm.jit
    def both_sides(x):
        y = run_all(cases, x)
        w = jax.tree.map(lambda y: y * 1j + R, y)
        return jnp.array(
            [dot(y, w), dot(x, jax.linear_transpose(lambda x: run_all(cases, x), x)(w))]
        )

    forward, backward = MPI.COMM_WORLD.allreduce(np.asarray(both_sides(x)))
    assert forward == pytest.approx(backward, rel=1e-5)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.once
def test_second_derivatives(outer):
    cases = BASIC | {name: CASES[name] for name in ("reduce max", "allreduce prod")}

    def hessian_times(loss):
        if outer == "forward":
            return lambda x, v: jax.jvp(jax.grad(loss), (x,), (v,))[1]
        return jax.grad(lambda x, v: dot(jax.grad(loss)(x), v))

    x, v = normal(cases, 3), normal(cases, 4)
    found = jm.jit(hessian_times(local_loss(cases)))(own(x), own(v))
    assert_same(found, serially(hessian_times(serial_loss(cases)), x, v), 1e-3)


@pytest.mark.parametrize("name", ["allreduce sum", "gather", "send"])
@pytest.mark.once
def test_jacobians_and_hessians(name):
    """A rank's basis vector meets the same one on all the others."""
    case = CASES[name]

    def local(x):
        y = case.call(x)
        return jnp.sin(y).reshape(-1, 2).sum(0) if R == LAST else jnp.zeros(2)

    def whole(a):
        return jnp.sin(case.whole(jnp, a)[LAST]).reshape(-1, 2).sum(0)

    a = normal({name: case}, 5)[name]
    jacobian, hessian = in_one_process(
        lambda a: (jax.jacrev(whole)(a), jax.hessian(lambda a: whole(a).sum())(a)), a
    )
    found = jm.jit(
        lambda x: [
            jax.jacrev(local)(x),
            jax.jacfwd(local)(x),
            jax.hessian(lambda x: local(x).sum())(x),
        ]
    )(a[R])
    assert_same(found, [jacobian[:, R], jacobian.sum(1) * (R == LAST), hessian[R].sum(1)], 1e-4)


@pytest.mark.once
def test_a_normalised_sum():
    w, x = np.random.default_rng(6).normal(size=(2, N, 3)).astype(np.float32)
    found = jax.grad(lambda x: jnp.sum(w[R] * x / jm.allreduce(jnp.sum(x**2))))(x[R])
    assert_same(found, jax.grad(lambda x: jnp.sum(w * x / jnp.sum(x**2)))(x)[R], 1e-5)


def test_total_counts_once():
    value, gradient = jax.value_and_grad(lambda x: jm.total(x**2))(R + 1.0)
    assert (value, gradient) == (sum((rank + 1) ** 2 for rank in range(N)), 2 * (R + 1))


def test_shared_sums_its_gradient():
    def loss(p):
        return jm.total((R + 1) * jm.shared(p)["w"] ** 3)

    weight = N * (N + 1) / 2
    assert jm.jit(jax.grad(loss))({"w": 2.0}) == {"w": 12 * weight}
    assert jax.jit(jax.hessian(lambda w: loss({"w": w})))(2.0) == 12 * weight
    assert jax.jvp(loss, ({"w": 2.0},), ({"w": 1.0},))[1] == 12 * weight


def test_shared_on_a_rank_that_does_not_use_it():
    def loss(p):
        p = jm.shared(p)
        return 3 * p if R == 0 else jnp.float32(0)

    assert jax.jit(jax.grad(loss))(1.0) == 3


def test_ties_share_the_gradient_and_zeros_do_not_spoil_it():
    assert jax.grad(lambda x: jm.allreduce(x, "max"))(1.0) == pytest.approx(1)
    gradient = jax.grad(lambda x: jm.allreduce(x, "prod"))(2.0 * (R != 0))
    assert gradient == (N * 2**LAST if R == 0 else 0)


@pytest.mark.once
def test_integers_and_constants_travel_beside_differentiated_leaves():
    def loss(x):
        y = jm.allreduce({"count": 1, "x": x, "constant": 2.0 if R else x})
        z = jm.sendrecv(y, y, dest=RIGHT, source=LEFT)
        return z["count"] * z["x"] + z["constant"] + jm.allreduce((R, x), "min")[0]

    assert jax.jit(jax.grad(loss))(1.0) == N * N + N * (R == 0)


@needs_ranks(2)
@pytest.mark.parametrize("compile_", [lambda f: f, jax.jit, jm.jit], ids=["eager", "jax", "jm"])
def test_a_gradient_returns_to_the_sender(compile_):
    def loss(x):
        if R == 0:
            jm.send(2 * x, 1, tag=7)
        return jnp.sum(jm.recv(x) ** 2) if R == 1 else 0.0

    assert compile_(jax.grad(loss))(jnp.array([1.0, 2.0])).tolist() == [[8, 16], [0, 0]][R > 0]


def test_an_open_ring_has_zeros_at_its_end():
    def loss(x):
        dest, source = R + 1 if R < LAST else None, R - 1 if R else None
        return (R + 1) * jm.sendrecv(x, jax.ShapeDtypeStruct((), "f4"), dest=dest, source=source)

    value, gradient = jm.jit(jax.value_and_grad(loss))(1.0)
    assert (value, gradient) == ((R + 1) * (R > 0), (R + 2) * (R < LAST))


def test_a_user_defined_op_says_that_it_has_no_derivative():
    op = MPI.Op.Create(lambda *_: None, commute=True)
    with pytest.raises(TypeError, match="user-defined"):
        jax.jit(jax.grad(lambda x: jm.allreduce(x, op)))(1.0)
