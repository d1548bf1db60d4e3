"""Values, against NumPy."""

import time
from functools import partial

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
    MOVES,
    N,
    R,
    assert_same,
    expected_of,
    needs_ranks,
    own,
    random_array,
    run_all,
)

NARROW_FLOATS = [
    *("float16", "bfloat16", "float8_e3m4", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e4m3b11fnuz", "float8_e5m2", "float8_e5m2fnuz"),
]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]


def check(cases, inputs, tolerance=0):
    results = jm.jit(lambda x: run_all(cases, x))(own(inputs))
    assert_same(results, expected_of(cases, inputs), tolerance)


@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_every_operation(shape):
    check(CASES, {name: case.inputs(shape) for name, case in CASES.items()}, 1e-6)


def test_eagerly():
    inputs = {name: case.inputs((3,)) for name, case in BASIC.items()}
    assert_same(run_all(BASIC, own(inputs)), expected_of(BASIC, inputs))


def test_messages_of_many_pieces_on_each_path():
    inputs = {name: case.inputs((150_001,), np.int32) for name, case in BASIC.items()}
    expected, program = expected_of(BASIC, inputs), jm.jit(lambda x: run_all(BASIC, x))
    for node_local in (True, False):
        for limit in ("8MiB", "64KiB"):
            with jm.options(node_local=node_local, mpi_message_bytes=limit):
                assert_same(program(own(inputs)), expected)


def test_large_leaves_that_start_anywhere():
    kinds = [((3,), "int8"), ((200_003,), "int16"), ((70_001,), "complex64"), ((99_999,), "int32")]
    check(
        BASIC,
        {
            name: [case.inputs(shape, jnp.dtype(dtype)) for shape, dtype in kinds]
            for name, case in BASIC.items()
        },
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_pytrees(seed, x64):
    rng = np.random.default_rng(seed)
    dtypes = ["int8", "uint16", "bfloat16", "float32", "int64", "complex128"]
    types = [((int(2 ** rng.uniform(0, 16)) - 1,), jnp.dtype(rng.choice(dtypes))) for _ in range(5)]
    inputs = {
        name: [case.inputs(*type_, seed=index) for index, type_ in enumerate(types)]
        for name, case in BASIC.items()
    }
    expected, program = expected_of(BASIC, inputs), jm.jit(lambda x: run_all(BASIC, x))
    assert_same(program(own(inputs)), expected)
    with jm.options(node_local=False, mpi_message_bytes=20_000):
        assert_same(program(own(inputs)), expected)


def test_results_written_over_their_inputs():
    inputs = {name: case.inputs((70_001,)) for name, case in BASIC.items()}
    program = jm.jit(lambda x: run_all(BASIC, jax.tree.map(lambda a: a - 1, x)))
    for node_local in (True, False):
        with jm.options(node_local=node_local):
            results = program(jax.tree.map(lambda a: a[R] + 1, inputs))
            assert_same(results, expected_of(BASIC, inputs))


def test_sums_of_more_pieces_than_are_in_flight():
    """Between two nodes, and so often that both lengths of piece get their trial."""
    x, program = np.arange(530_001, dtype=np.int32), jm.jit(jm.allreduce)
    with jm.options(node_local=N > 2):
        for step in range(16):
            assert np.array_equal(program(x * (R + 1) + step), x * (N * (N + 1) // 2) + N * step)


@needs_ranks(2)
def test_an_alltoall_of_two_nodes_in_place_on_one_or_both():
    comm = jm.world.split(R % 2 if N == 4 else R // 2)
    x = random_array((comm.size, comm.size, 600_001), np.int32)
    program = jm.jit(partial(jm.alltoall, comm=comm), donate_argnums=0)
    with jm.options(node_local=False):
        for step in range(16):  # the last ones try short pieces
            call = program if comm.rank or step % 2 else partial(jm.alltoall, comm=comm)
            assert np.array_equal(call(jnp.asarray(x[comm.rank] + step)), x[:, comm.rank] + step)
    comm.free()


@pytest.mark.parametrize("node_local", [True, False])
def test_large_moves_while_ranks_try_lending_and_short_pieces(node_local):
    program = jm.jit(lambda x: run_all(MOVES, x))
    first = {name: case.inputs((70_001,), np.int32) for name, case in MOVES.items()}
    with jm.options(node_local=node_local):
        for call in range(17):
            inputs = jax.tree.map(partial(np.add, call), first)
            assert_same(program(own(inputs)), expected_of(MOVES, inputs))


@needs_ranks(3)
def test_large_arrays_on_nodes_of_unequal_size():
    comm, inputs = jm.world.split(R == 0), random_array((N, 400_001), np.int32)
    ours, x = inputs[1:] if R else inputs[:1], inputs[R]
    for _ in range(12):  # the last ones try short pieces
        results = [jm.allreduce(x, comm=comm), jm.allgather(x, comm=comm)]
        results += [jm.bcast(x, root, comm=comm) for root in (0, comm.size - 1)]
        assert_same(results, [ours.sum(0, np.int32), ours, ours[0], ours[-1]])
    comm.free()


@pytest.mark.once
def test_transposed_operands():
    inputs = {name: case.inputs((3, 4)) for name, case in BASIC.items()}
    program = jax.jit(lambda x: run_all(BASIC, jax.tree.map(jnp.transpose, x)))
    results = program(jax.tree.map(lambda a: a[R].T.copy(), inputs))
    assert_same(results, expected_of(BASIC, inputs))


def test_every_dtype_moves_bit_for_bit(x64):
    rng = np.random.default_rng(0)
    everyone = {
        name: rng.integers(0, 256, (N, 32), np.uint8).view(jnp.dtype(name))
        for name in (*NARROW_FLOATS, *INTEGERS, *FLOATS, *COMPLEX)
    }
    for name in ("bool", "int4", "uint4", "int2", "float4_e2m1fn"):
        everyone[name] = rng.integers(0, 2, (N, 9)).astype(jnp.dtype(name))
    everyone["float8_e8m0fnu"] = (2.0 ** rng.integers(-9, 9, (N, 9))).astype(jnp.float8_e8m0fnu)
    gathered = jm.allgather(own(everyone))
    for name, expected in everyone.items():
        assert gathered[name].dtype == expected.dtype
        assert np.asarray(gathered[name]).tobytes() == expected.tobytes(), name


@pytest.mark.parametrize("node_local", [True, False])
def test_every_dtype_reduces(node_local, x64):
    def values(names, low=-3):
        rng = np.random.default_rng(1)
        return {name: rng.integers(low, 4, (N, 77)).astype(jnp.dtype(name)) for name in names}

    def in_float32(fold):
        return lambda a: fold(a.astype(np.float32) if a.dtype.name in NARROW_FLOATS else a)

    real = values([*NARROW_FLOATS, *INTEGERS, *FLOATS])
    numbers = real | {name: random_array((N, 77), name) for name in COMPLEX}
    bits = values([*INTEGERS, "bool"])
    plan = {
        "sum": (numbers, np.add),
        "prod": (numbers | values(NARROW_FLOATS, low=1) | values(["float8_e3m4"], 3), np.multiply),
        "max": (real | bits, np.maximum),
        "min": (real | bits, np.minimum),
        "and": (bits, np.bitwise_and),
        "or": (bits, np.bitwise_or),
        "xor": (bits, np.bitwise_xor),
    }
    with jm.options(node_local=node_local):
        results = {op: jm.allreduce(own(inputs), op) for op, (inputs, _) in plan.items()}
    expected = {
        op: {name: in_float32(ufunc.reduce)(a).astype(a.dtype) for name, a in inputs.items()}
        for op, (inputs, ufunc) in plan.items()
    }
    assert_same(results, expected)


@needs_ranks(3)
@pytest.mark.parametrize("count", [1, 5000])
def test_narrow_floats_round_once(count):
    x = jnp.full(count, 256 if R == 0 else 0.75, jnp.bfloat16)  # 256 + 0.75 rounds back to 256
    assert_same(jm.allreduce(x), np.full(count, 256 + 0.75 * LAST).astype(jnp.bfloat16))


def test_sums_have_the_same_bits_everywhere_and_every_time():
    x = np.random.default_rng(R).normal(size=100_003).astype(np.float32)
    found = {np.asarray(jm.allreduce(x)).tobytes() for _ in range(3)}
    assert len(set().union(*MPI.COMM_WORLD.allgather(found))) == 1


@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.once
def test_nan_is_passed_on(op):
    x = np.where(np.arange(N + 1) == R, np.nan, 1).astype(np.float32)
    for node_local in (True, False):
        with jm.options(node_local=node_local):
            results = jm.allreduce([x, x.astype(jnp.bfloat16)], op)
        assert [np.isnan(y).tolist() for y in results] == [[True] * N + [False]] * 2


@pytest.mark.once
def test_promotion():
    assert_same(jm.allreduce(True), np.int32(N))
    assert_same(jm.allreduce(R, "mean"), np.float32(LAST / 2))
    assert_same(jm.allreduce(np.float32(R), MPI.LAND), np.float32(0))
    assert_same(jm.allreduce(2 * R + 2, MPI.LXOR), np.int32(N % 2))
    assert_same(jm.allreduce(R, MPI.MAX), np.int32(LAST))


def test_exclusive_scans_start_from_the_identity():
    x = {"f": jnp.float32(2), "i": jnp.int16(2), "i4": jnp.int4(2)}
    found = jm.jit(lambda: {op: jm.scan(x, op, exclusive=True) for op in ("max", "min")})()
    as_lists = {op: [float(y) for y in ys.values()] for op, ys in found.items()}
    first = {"max": [-np.inf, -32768, -8], "min": [np.inf, 32767, 7]}
    assert as_lists == (first if R == 0 else {"max": [2] * 3, "min": [2] * 3})
    assert jm.scan(2.0, "prod", exclusive=True) == 2**R


def test_a_user_defined_op_that_does_not_commute():
    def append_digit(earlier, later, _datatype):
        later = np.frombuffer(later, np.int32)
        later += np.frombuffer(earlier, np.int32) * 10 ** np.int32(np.log10(later) + 1)

    op = MPI.Op.Create(append_digit, commute=False)
    assert jm.allreduce(R + 1, op) == int("1234"[:N])
    assert jm.scan(R + 1, op) == int("1234"[: R + 1])


@pytest.mark.once
def test_a_mixed_dict_with_a_key():
    def made_by(rank):
        half = jnp.full(3, rank + 0.5, jnp.bfloat16)
        return {"f": jnp.float32(rank), "h": half, "b": jnp.arange(4) > rank}, jax.random.key(rank)

    values, key = jm.bcast(made_by(R), LAST)
    assert_same(values, made_by(LAST)[0])
    assert key == jax.random.key(LAST)
    assert jm.allgather(jax.random.key(R))[LAST] == key


@pytest.mark.once
def test_scatter_and_double():
    x = jnp.arange(1, 2 * N + 1).reshape(N, 2)
    for elsewhere in (0 * x, x[:0]):
        doubled = jax.jit(lambda x: 2 * jm.scatter(x))(x if R == 0 else elsewhere)
        assert doubled.tolist() == [4 * R + 2, 4 * R + 4]


@pytest.mark.once
def test_unread_arguments_may_be_structs():
    x = np.arange(2 * N, dtype=np.int32).reshape(N, 2)
    given = x if R == 0 else jax.ShapeDtypeStruct(x.shape, x.dtype)
    assert_same([jm.bcast(given), jm.scatter(given)], [x, x[R]])
    assert_same(jm.jit(lambda: jm.bcast(given))(), x)


def test_traced_roots_and_offsets():
    @jm.jit
    def program(x, k):
        rooted = [jm.bcast(x, k), jm.reduce(x, root=k), jm.gather(x, k), jm.scatter(x, k)]
        return [*rooted, jm.shift(x, k), jm.shift(x, -k, periodic=False), jm.permute(x, [(0, k)])]

    a = random_array((N, N))
    for k in range(N):
        above = a[R + k] if R + k < N else 0 * a[0]
        here = k == R
        expected = [a[k], a.sum(0) * here, a * here, a[k, R], a[R - k], above, a[0] * here]
        assert_same(program(a[R], k), expected)


@pytest.mark.once
def test_empty_pytrees():
    assert [case.call({}) for case in MOVES.values()] == [{}] * len(MOVES)
    assert jm.allreduce(None) is None


@needs_ranks(2)
def test_a_barrier_holds_ranks_back():
    jm.barrier()
    if R == LAST:
        time.sleep(0.05)
    arrived = time.time()
    jm.barrier()
    left = time.time()
    assert left >= MPI.COMM_WORLD.allreduce(arrived, MPI.MAX)
