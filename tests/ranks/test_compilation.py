"""`jm.jit`, eager calls and the order of programs."""

import copy
import inspect
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpi as jm
from serial import LEFT, RIGHT, N, R


@pytest.fixture
def compilations():
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_equal_eager_calls_compile_once(compilations):
    x = np.ones(13, np.float32)
    results = [jm.allreduce(x) for _ in range(19)]
    results.append(jm.allreduce(x))
    assert len(compilations) == 1
    assert np.all(np.array(results) == N)


def test_jit_takes_the_arguments_of_jax_jit():
    @jm.jit(static_argnames="op", donate_argnums=0)
    def step(x, op, scale=1):
        """Its help."""
        return jm.allreduce(x, op) * scale

    x = jnp.full(3, R + 1)
    assert step(x, op="max", scale=2).tolist() == [2 * N] * 3
    assert x.is_deleted()
    assert (step.__name__, step.__doc__) == ("step", "Its help.")
    assert step.eval_shape(1.0, "sum").shape == ()
    assert step.lower(1, "sum").compile()(1) == N


def test_jit_of_a_method_and_of_a_closure():
    weights = jnp.arange(3.0)

    class Model:
        @partial(jm.jit, static_argnums=0)
        def step(self, x):
            return jm.allreduce(weights * x)

    assert Model().step(2.0).tolist() == [0, 2 * N, 4 * N]


@jm.jit
def scaled_sum(x, scale=2):
    return jm.allreduce(x) * scale


def test_a_jitted_function_acts_as_a_function():
    assert list(inspect.signature(scaled_sum).parameters) == ["x", "scale"]
    assert pickle.loads(pickle.dumps(scaled_sum)) is copy.deepcopy(scaled_sum) is scaled_sum
    assert jm.jit(scaled_sum, static_argnames="scale")(1, scale=3) == 3 * N
    assert jax.grad(jm.jit(partial(scaled_sum, scale=3)))(1.0) == 3 * N
    with pytest.raises(TypeError, match="argument: 'x'"):
        scaled_sum()


def test_jit_leaves_no_effect_for_dispatch_to_see():
    program = jm.jit(jm.allreduce).lower(1.0).compile()
    assert not program._executable.unsafe_call.ordered_effects


def test_jit_beside_another_effect():
    seen = []

    @jm.jit
    def program(x):
        jax.debug.callback(seen.append, jm.allreduce(x), ordered=True)

    program(1)
    jax.effects_barrier()
    assert seen == [N]


def test_programs_run_in_the_order_of_their_calls():
    def slowly(x):
        heavy = jnp.sin(jnp.full((200, 200), x * 1.0))
        jm.send(x + (jnp.linalg.norm(heavy @ heavy) < 0), RIGHT)

    def quickly(x):
        jm.send(x, RIGHT)

    senders = [jm.jit(slowly), jax.jit(quickly), jax.jit(slowly), quickly, jm.jit(quickly)]
    order = np.random.default_rng(0).integers(len(senders), size=50)
    for number, index in enumerate(order):
        senders[index](number)
    assert [int(jm.recv(0, LEFT)) for _ in order] == list(range(50))


def test_flush_waits_for_a_program_without_results():
    seen = []

    def slow(x):
        heavy = jnp.sin(jnp.full((500, 500), x))
        jax.debug.callback(seen.append, jm.allreduce(1 + ((heavy @ heavy).sum() < 0)))

    jm.jit(slow)(1.0)
    jm.flush()
    assert seen == [N]


def test_a_lone_call_runs_without_a_token_and_without_results():
    jm.stats(reset=True)
    jm.jit(lambda: jm.barrier())()
    jm.jit(lambda x: (jm.allreduce(x), None)[1])(1.0)
    jm.flush()
    assert sorted(row.operation.split()[0] for row in jm.stats()) == ["allreduce", "barrier"]
    assert "token" not in jm.jit(jm.allreduce).lower(1.0).as_text().partition("@main")[2]


def test_a_constant_root_or_offset_is_no_operand():
    """On a GPU, the host would have to wait for it."""

    def loss(x):
        return jm.shift(jm.bcast(x, 0), 1).sum()

    text = jax.jit(jax.value_and_grad(loss)).lower(jnp.ones(3)).as_text()
    assert (text.count("@jaxmpi_collective"), text.count("xi32>")) == (4, 0)
