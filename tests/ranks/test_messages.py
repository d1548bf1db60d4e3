"""Point-to-point matching."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

import jaxmpi as jm
from serial import LAST, LEFT, RIGHT, N, R, assert_same, fails_when_run, needs_ranks


def test_tags_pick_messages_out_of_order(path):
    for tag in (1, 2, 2, 3):
        jm.send(10 * tag + R, RIGHT, tag=tag)
    found = [jm.recv(0, LEFT, tag=tag) for tag in (3, 2, jm.ANY_TAG, jm.ANY_TAG)]
    assert found == [30 + LEFT, 20 + LEFT, 10 + LEFT, 20 + LEFT]


def test_many_unreceived_messages_keep_their_order(path):
    @jm.jit
    def program():
        jax.lax.fori_loop(0, 300, lambda i, _: jm.send(i, RIGHT), None)
        return jax.lax.map(lambda i: jm.recv(i, LEFT), jnp.arange(300))

    assert program().tolist() == list(range(300))


@pytest.mark.parametrize("compile_", [lambda f: f, jm.jit], ids=["eager", "compiled"])
def test_any_source_fills_in_the_status(compile_, path):
    status, seen = MPI.Status(), []
    receive = compile_(lambda: jm.recv(jnp.zeros(3, jnp.int32), status=status))
    jm.send(jnp.full(3, R), LAST, tag=100 + R)
    for _ in range(N if R == LAST else 0):
        first = int(receive()[0])
        jm.flush()
        seen.append((first, status.source, status.tag, status.Get_count(MPI.INT32_T)))
    assert sorted(seen) == [(rank, rank, 100 + rank, 3) for rank in range(N if R == LAST else 0)]
    jm.barrier()


def test_nobody():
    status = MPI.Status()
    jm.send(1.0, None)
    assert jm.recv(jnp.ones(2), None, status=status).tolist() == [0, 0]
    assert (status.source, status.count) == (MPI.PROC_NULL, 0)


def test_what_is_sent_and_received_may_differ(path):
    x, like = np.full(50_000 * R + 1, R, np.int8), np.zeros(50_000 * LEFT + 1, np.int8)
    assert_same(jm.sendrecv(x, like, dest=RIGHT, source=LEFT), like + LEFT)


def test_ranks_may_cut_their_messages_differently(path):
    x, partner = np.arange(400_001, dtype=np.int32), LAST - R
    with jm.options(mpi_message_bytes=50_000 * (R + 1)):
        swapped = np.asarray(jm.sendrecv(x + R, x, dest=partner, source=partner))
        arriving, leaving = jm.irecv(x, partner), jm.isend(x - R, partner)
        leaving.wait()
        assert_same([swapped, arriving.wait()], [x + partner, x - partner])


@pytest.mark.parametrize("count", [1001, 5000, 15_360, 15_361])
def test_messages_that_may_travel_in_their_letter(count):
    """Between nodes, so many that both ways get their trial."""

    def message(rank, step):
        return jnp.arange(count) + 100 * step + rank

    def swap(step):
        like = message(R, step)
        leaving = [jm.isend(like * tag, RIGHT, tag=tag) for tag in (2, 3)]
        found = [jm.recv(like, LEFT, tag=tag) for tag in (3, 2)]
        for request in leaving:
            request.wait()
        return [*found, jm.sendrecv(like, like, dest=RIGHT, source=LEFT)]

    steps = np.arange(40)
    expected = message(LEFT, steps[:, None])
    assert_same(jm.jit(lambda: jax.lax.map(swap, steps))(), [3 * expected, 2 * expected, expected])


def test_traced_peers_and_tags():
    @jm.jit
    def rotate(k):
        return jm.sendrecv(R, 0, dest=(R + k) % N, source=(R - k) % N, tag=k)

    assert [rotate(k) for k in range(N)] == [(R - k) % N for k in range(N)]


def test_a_function_that_only_sends():
    for compile_ in (jax.jit, jm.jit):
        compile_(lambda x: jm.send(x, RIGHT))(R)
        assert jm.recv(0, LEFT) == LEFT


@needs_ranks(2)
@pytest.mark.parametrize("like", [np.zeros(2, "f4"), np.zeros(90_000, "f4"), np.zeros(3, "i4")])
def test_a_message_that_does_not_fit_is_an_error(like, path):
    with fails_when_run("3 elements of float32"):
        jm.sendrecv(np.ones(3, "f4"), like, dest=RIGHT, source=LEFT)
    assert jm.sendrecv(R, 0, dest=RIGHT, source=LEFT) == LEFT


def test_mpi4py_messages_are_kept_apart():
    request = MPI.COMM_WORLD.isend("theirs", RIGHT)
    assert jm.sendrecv(R, 0, dest=RIGHT, source=LEFT, comm=MPI.COMM_WORLD) == LEFT
    assert MPI.COMM_WORLD.recv(source=LEFT) == "theirs"
    request.wait()


@needs_ranks(2)
def test_a_swap_in_place_with_a_rank_that_sends_and_then_receives():
    x, partner = np.arange(2_000_001, dtype=np.int32), LAST - R
    swap = jm.jit(lambda x: jm.sendrecv(x, x, dest=partner, source=partner), donate_argnums=0)
    if partner >= R:
        assert_same(swap(jnp.asarray(x + R)), x + partner)
    else:
        jm.send(x + R, partner)
        assert_same(jm.recv(x, partner), x + partner)


def test_swaps_in_place_of_many_chunks():
    def of_rank(rank):
        return np.arange((2 << 20) + 77, dtype=np.int32) + rank

    def twice(x):
        x = jm.shift(x + 1)
        return jm.sendrecv(x, x, dest=RIGHT, source=LEFT)

    np.testing.assert_array_equal(jm.jit(twice)(of_rank(R)), of_rank((R - 2) % N) + 1)
