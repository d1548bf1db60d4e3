"""The drop-in module, where it differs from the calls behind it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_array_equal

from jaxmpi.compat import mpi4jax

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
last, left, right = size - 1, (rank - 1) % size, (rank + 1) % size
ROWS = np.arange(1, 2 * size + 1, dtype=np.float32).reshape(size, 2)


def test_results_on_and_off_the_root():
    @jax.jit
    def everything(x):
        mpi4jax.barrier()
        return {
            "allgather": mpi4jax.allgather(x, comm=comm),
            "allreduce": mpi4jax.allreduce(x, MPI.MAX),
            "booleans": mpi4jax.allreduce(x > 2 * size - 1, MPI.SUM),
            "alltoall": mpi4jax.alltoall(ROWS * (rank + 1)),
            "bcast": mpi4jax.bcast(x, last),
            "gather": mpi4jax.gather(x, last),
            "reduce": mpi4jax.reduce(x, MPI.PROD, last),
            "scan": mpi4jax.scan(x, MPI.SUM),
            "scatter": mpi4jax.scatter(-ROWS if rank == last else x, np.int64(last)),
        }

    x = ROWS[rank]
    expected = {
        "allgather": ROWS,
        "allreduce": ROWS[-1],
        "booleans": np.array([False, True]),
        "alltoall": np.arange(1, size + 1, dtype=np.float32)[:, None] * x,
        "bcast": ROWS[-1],
        "gather": ROWS if rank == last else x,
        "reduce": ROWS.prod(0) if rank == last else x,
        "scan": ROWS[: rank + 1].sum(0),
        "scatter": -x,
    }
    for name, result in everything(x).items():
        assert_array_equal(np.asarray(result), expected[name], name, strict=True)


def test_the_gradient_of_a_sum_counts_it_once():
    gradient = jax.jit(jax.grad(lambda x: mpi4jax.allreduce(x**2, MPI.SUM).sum()))(ROWS[rank])
    assert_array_equal(gradient, 2 * ROWS[rank])


def test_messages_take_mpis_constants_and_match_tags():
    x, status = jnp.asarray(ROWS[rank]), MPI.Status()
    mpi4jax.send(-x, right, tag=5)
    second = mpi4jax.sendrecv(x, x, left, right, sendtag=6, recvtag=6)
    first = mpi4jax.recv(x, MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)
    assert_array_equal([first, second], [-ROWS[left], ROWS[left]])
    assert (status.source, status.tag, status.Get_count(MPI.FLOAT)) == (left, 5, 2)
    assert_array_equal(mpi4jax.sendrecv(x, x, MPI.PROC_NULL, MPI.PROC_NULL), [0, 0])


def test_tokens_are_refused():
    with pytest.raises(RuntimeError, match="without tokens"):
        mpi4jax.allreduce(1.0, MPI.SUM, token=None)
