import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

import jaxmpi as jm
from serial import N, fails_when_run

X = np.ones(N + 1, np.float32)
REFUSALS = [
    (lambda: jm.bcast(X, N), ValueError, f"root is {N}; it must be a rank from 0 to {N - 1}"),
    (lambda: jm.reduce(X, root=-1), ValueError, "root is -1"),
    (lambda: jm.gather(X, 0.0), TypeError, "root is 0.0; it must be an integer"),
    (lambda: jm.alltoall({"a": X}), ValueError, rf"x\['a'\] has shape \({N + 1},\).* of {N}"),
    (lambda: jm.scatter(X), ValueError, f"leading axis of {N}"),
    (lambda: jm.reduce_scatter(1.0), ValueError, r"shape \(\)"),
    (lambda: jm.allreduce(1j, "max"), TypeError, "complex64.*'max'.*no order"),
    (lambda: jm.allreduce(X, "xor"), TypeError, "integers or booleans"),
    (lambda: jm.allreduce(jax.random.key(0)), TypeError, "only numbers"),
    (lambda: jm.allreduce(X, "average"), ValueError, "'average'.*'mean'"),
    (lambda: jm.allreduce(X, MPI.MAXLOC), ValueError, "op is"),
    (lambda: jm.allreduce(X, jnp.add), TypeError, "op is"),
    (lambda: jm.allreduce("text"), TypeError, "text|str"),
    (lambda: jm.allreduce(X, comm=0), TypeError, "comm is 0"),
    (lambda: jm.allreduce(X, comm=MPI.COMM_NULL), ValueError, "COMM_NULL"),
    (lambda: jm.bcast(jax.ShapeDtypeStruct((), "f4"), jm.world.rank), TypeError, "ShapeDtype"),
    (lambda: jm.permute(X, [(0, 0), (0, 0)]), ValueError, "rank 0 is the source of two"),
    (lambda: jm.permute(X, [0, 0]), ValueError, r"\(source, destination\)"),
    (lambda: jm.send(X, -1), ValueError, "dest is -1.*None"),
    (lambda: jm.send(X, 0, tag=-3), ValueError, "tag is -3"),
    (lambda: jm.recv(X, N), ValueError, f"source is {N}.*ANY_SOURCE"),
    (lambda: jm.recv(X, status=[]), TypeError, "MPI.Status"),
    (lambda: jm.world.split(-2), ValueError, "color is -2"),
    (lambda: jm.world.free(), ValueError, "cannot be freed"),
    (lambda: jm.options(nodelocal=False), TypeError, "'nodelocal'.*node_local"),
    (lambda: jm.options(node_local="maybe"), ValueError, "'maybe'.*true or false"),
    (lambda: jm.options(mpi_message_bytes=3), ValueError, "4 KiB"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_refused_at_once(call, error, message):
    for attempt in (call, jax.jit(call)):
        with pytest.raises(error, match=message):
            attempt()


@pytest.mark.parametrize("compile_", [jax.jit, jm.jit], ids=["jax", "jm"])
def test_a_traced_rank_out_of_range(compile_, x64):
    for rank in (N, -1, 2**32):
        with fails_when_run(r"bcast.*root is .* from 0 to"):
            compile_(lambda root: jm.bcast(X, root))(rank)
    with fails_when_run(f"dest is {N}"):
        compile_(lambda dest: jm.send(X, dest))(N)
    assert compile_(jm.allreduce)(1) == N


def test_options_are_restored():
    before = jm.options().mpi_message_bytes
    with jm.options(mpi_message_bytes="1 MiB"):
        assert jm.options().mpi_message_bytes == 2**20
    assert jm.options().mpi_message_bytes == before
