from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import pytest
from mpi4py import MPI

import jaxmpi as jm
from serial import LAST, N, R, fails_when_run, needs_ranks

PARITY = [rank for rank in range(N) if rank % 2 == R % 2]


def test_world():
    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == (R, N)
    per_node = jm.options().ranks_per_node or N
    assert jm.world.node_rank == R % per_node
    assert jm.world.node_size == min(per_node, N - R // per_node * per_node)


def test_a_communicator_is_a_static_argument():
    add = jax.jit(lambda x, comm: jm.allreduce(x, comm=comm), static_argnums=1)
    half = jm.world.split(R % 2)
    assert [add(R, jm.world), add(R, half)] == [sum(range(N)), sum(PARITY)]
    half.free()


def test_nobody_lends_if_one_rank_may_not_read_the_others(monkeypatch):
    if jm.world.node_rank == 0:
        monkeypatch.setattr(jm._core, "can_borrow", lambda *_: False)
    comm = jm.world.dup()
    assert not comm.node.can_lend
    comm.free()


def test_split_orders_by_key_and_may_leave_ranks_out():
    comm = jm.world.split(None if R == 0 else 0, key=-R)
    if R == 0:
        assert comm is None
    else:
        assert jm.allgather(R, comm=comm).tolist() == list(range(LAST, 0, -1))
        comm.free()


def test_nodes_that_interleave():
    order = sorted(range(N), key=lambda rank: (rank % 2, rank))
    comm = jm.world.split(0, key=order.index(R))
    x = jm.allgather(R, comm=comm)
    assert x.tolist() == order
    assert jm.reduce_scatter(x, comm=comm) == N * R
    assert jm.scan(R, comm=comm) == sum(order[: comm.rank + 1])
    comm.free()


def test_copies_keep_their_messages_apart():
    copy = jm.world.dup()
    jm.send(1, (R + 1) % N)
    jm.send(2, (R + 1) % N, comm=copy)
    assert [jm.recv(0, comm=copy), jm.recv(0)] == [2, 1]
    copy.free()


def test_an_mpi4py_communicator():
    half = MPI.COMM_WORLD.Split(R % 2)
    program = jm.jit(lambda: jm.allgather(R, comm=half))
    assert program().tolist() == PARITY
    private = jm.Communicator(half)
    half.Free()
    assert jm.allreduce(R, comm=private) == sum(PARITY)
    private.free()
    with pytest.raises(ValueError, match="freed"):
        jm.barrier(comm=half)
    with fails_when_run("freed"):
        program()


@needs_ranks(2)
def test_two_ranks_of_an_mpi4py_communicator_need_no_third():
    comm = MPI.COMM_WORLD.Dup()
    if R < 2:
        assert jm.sendrecv(R, 0, dest=1 - R, source=1 - R, comm=comm) == 1 - R
    assert comm.allreduce(1) == N
    comm.Free()


def test_a_program_outlives_its_communicator():
    comm = jm.world.dup()
    program = jm.jit(partial(jm.allreduce, comm=comm))
    assert program(1) == N
    comm.free()
    successor = jm.world.dup()  # to which MPI may give the same handle
    with fails_when_run("freed"):
        program(1)
    with pytest.raises(ValueError, match="freed"):
        jm.allreduce(1, comm=comm)
    successor.free()


def test_from_another_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: int(jm.allreduce(1))).result() == N
