"""`jm.jit`, plain `jax.jit`, eager calls and the order of programs."""

import copy
import inspect
import pickle
import re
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


def dispatches_quickly(jitted, *arguments):
    call = jitted.lower(*arguments).compile()._executable.unsafe_call
    return not (call.ordered_effects or call.has_unordered_effects)


def slowly(x):
    heavy = jnp.sin(jnp.full((200, 200), x * 1.0))
    jm.send(x + (jnp.linalg.norm(heavy @ heavy) < 0), RIGHT)


def quickly(x):
    jm.send(x, RIGHT)


def in_a_loop(x):
    jax.lax.fori_loop(0, 1, lambda *_: quickly(x), None)


def through_a_ref(x):
    quickly(jax.new_ref(x)[...])


def received(count):
    return [int(jm.recv(0, LEFT)) for _ in range(count)]


@pytest.mark.parametrize(
    ("second", "is_sealed"),
    [(quickly, True), (in_a_loop, False), (jax.jit(quickly), False), (through_a_ref, False)],
    ids=["flat", "loop", "nested", "ref"],
)
def test_plain_jit_drops_its_effect_only_where_order_survives(second, is_sealed):
    def program(x):
        slowly(x)
        second(x + 1)
        quickly(x + 2)

    jitted = jax.jit(program)
    assert dispatches_quickly(jitted, 0) == is_sealed
    for start in (0, 3, 6):
        jitted(start)
    assert received(9) == list(range(9))


def test_jit_drops_its_effect_around_a_loop_too():
    assert dispatches_quickly(jm.jit(in_a_loop), 0)


@pytest.mark.parametrize("keep_unused", [False, True])
def test_a_function_that_has_run_alone_keeps_its_effect_within_another(keep_unused):
    inner = jax.jit(slowly, keep_unused=keep_unused)
    inner(0)
    jax.jit(lambda x: (inner(x), quickly(x + 1)))(1)
    assert received(3) == [0, 1, 2]


def test_an_overflow_under_plain_jit_is_a_runtime_error_on_any_call():
    route = jax.jit(lambda to: jm.route(jnp.ones(2), to, capacity=1))
    route(np.array([R, -1]))
    with pytest.raises(jax.errors.JaxRuntimeError, match="overflow"):
        jax.block_until_ready(route(np.array([R, R])))
    with pytest.raises(jax.errors.JaxRuntimeError, match="overflow"):
        jm.flush()


def test_export_is_refused():
    with pytest.raises(ValueError, match=r"jax\.export cannot"):
        jax.export.export(jax.jit(jm.allreduce))(1.0)


def test_jit_beside_another_effect():
    seen = []

    @jm.jit
    def program(x):
        jax.debug.callback(seen.append, jm.allreduce(x), ordered=True)

    program(1)
    jax.effects_barrier()
    assert seen == [N]


def test_programs_run_in_the_order_of_their_calls():
    senders = [jm.jit(slowly), jax.jit(quickly), jax.jit(slowly), quickly, jm.jit(quickly)]
    order = np.random.default_rng(0).integers(len(senders), size=50)
    for number, index in enumerate(order):
        senders[index](number)
    assert received(50) == list(range(50))


def test_flush_waits_for_a_program_without_results():
    seen = []

    def slow(x):
        heavy = jnp.sin(jnp.full((500, 500), x))
        jax.debug.callback(seen.append, jm.allreduce(1 + ((heavy @ heavy).sum() < 0)))

    jm.jit(slow)(1.0)
    jm.flush()
    assert seen == [N]


@pytest.mark.parametrize("jit", [jax.jit, jm.jit])
def test_effects_barrier_waits_each_time(jit):
    @jit
    def slow(x):
        heavy = jnp.sin(jnp.full((500, 500), x))
        return jm.allreduce((heavy @ heavy).sum())

    for _ in range(3):
        result = slow(1.0)
        jax.effects_barrier()
        assert result.is_ready()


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


def there_and_back(x):
    y, pull = jax.vjp(jm.shift, x)
    return pull(y)[0]


@pytest.mark.parametrize(
    "step",
    [
        jm.shift,
        there_and_back,
        lambda x: x + jm.shift(x),
        lambda x: jm.shift(x, 1) - jm.shift(x, -1),
    ],
    ids=["carry", "derivative", "read later", "sent twice"],
)
def test_a_call_in_a_loop_makes_xla_copy_nothing(step):
    loop = jm.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: step(x), x), donate_argnums=0)
    x = np.arange(1000, dtype=np.float32) * (R + 1)
    compiled = loop.lower(x).compile()
    assert not re.search(r"f32\[1000\]\S* copy\(", compiled.as_text())
    assert np.array_equal(compiled(jnp.array(x)), step(step(step(x))))


def test_on_a_gpu_barriers_keep_slices_from_a_call():
    traced = jm.jit(lambda x: jm.allreduce(x[0])).trace(np.ones((2, 64), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    steps = re.findall(r"stablehlo\.(slice|optimization_barrier|custom_call)", text)
    assert steps == ["slice", "optimization_barrier", "custom_call", "optimization_barrier"]
