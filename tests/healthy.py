"""Correct programs, most of which look like trouble: `python healthy.py NAME [ARGUMENT...]`."""

import atexit
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

R, N = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def late_rank(seconds="3", stall_seconds="1"):
    """Rank 1 waits for rank 0 and the others for both. The last prints its statistics."""

    @jm.jit
    def relay(x):
        if R == 0:
            jm.send(x + 1, 1)
        return jm.allreduce(jm.recv(x, 0) if R == 1 else x)  # relay

    relay(np.zeros(2, np.float32))
    jm.barrier()
    jm.stats(reset=True)
    with jm.options(stall_seconds=stall_seconds):
        time.sleep(float(seconds) if R == 0 else 0)
        for _ in range(3):
            assert relay(np.ones(2, np.float32)).tolist() == [N + 1] * 2
    if R == N - 1:
        print(json.dumps([vars(row) for row in jm.stats()]), jm.stats(), sep="\n")


def rank_0_is_frozen():
    jm.barrier()
    pid = MPI.COMM_WORLD.bcast(os.getpid())
    with jm.options(stall_seconds=0.5):
        if R == 0:
            os.kill(pid, signal.SIGSTOP)
        else:
            threading.Timer(11, os.kill, (pid, signal.SIGCONT)).start()
        jm.barrier()  # frozen


def thread_comes_late():
    """Each main thread waits for the other rank, and only a sleeping thread breaks that cycle."""
    other = jm.world.dup()

    def unblock():
        time.sleep(5)
        jm.send(1, 1, comm=other)

    if R == 0:
        threading.Thread(target=unblock).start()
        assert jm.recv(0, 1) == 2
    else:
        jm.send(jm.recv(0, 0, comm=other) + 1, 0)


def odd_endings():
    """A forked child exits, one rank alone asks for a timeline, and MPI is finalized by hand."""
    if R == 0 and (child := os.fork()) == 0:
        atexit._run_exitfuncs()
        os._exit(0)
    assert R != 0 or os.waitpid(child, 0)[1] == 0
    with tempfile.TemporaryDirectory() as folder:
        assert jm.allreduce(1) == N
        if R == 0:
            jm.options(trace=Path(folder, "trace.json"))
        jm.allreduce(2)
        MPI.Finalize()
        assert os.listdir(folder) == ["trace.json"] * (R == 0)


def coupled():
    """Rank 3 never imports jaxmpi, and rank 2 joins after the others have begun."""
    pair = MPI.COMM_WORLD.Split(R // 2)
    trio = MPI.COMM_WORLD.Split(R // 3)
    if R < 3:
        import jaxmpi as jm

        assert jm.world.size == 1
        if R < 2:
            assert jm.allreduce(R + 1, comm=pair) == 3
        assert jm.allreduce(R + 1, comm=jm.Communicator(trio)) == 6
    assert MPI.COMM_WORLD.allreduce(1) == 4
    MPI.Finalize()


def shared_memory_fills_up():
    comms = [jm.world]
    while comms[-1].node.window is not None:
        comms.append(jm.world.dup())
    assert len(comms) > 2
    for comm in (comms[0], *comms[-2:]):
        assert (np.asarray(jm.allreduce(np.full(1 << 20, R + 1), comm=comm)) == 3).all()


def on_two_hosts():
    assert socket.gethostname() == f"node{R // 2}"
    assert (jm.world.node_rank, jm.world.node_size) == (R % 2, 2)
    d = jm.Decomposition((12, 10, 9), grid=(2, 2, 1), periodic=True)
    fft = jm.FFT(d, real=True)
    random = np.random.default_rng(0)
    whole = random.normal(size=d.shape).astype(np.float32)
    everyone = random.integers(1000, size=(N, N, 100_000), dtype=np.int32)

    @jm.jit
    def program(x, block):
        k = fft.forward(block)
        moves = jm.bcast(x, 3), jm.allgather(x[0]), jm.alltoall(x), jm.shift(x)
        sums = jm.allreduce(x), jm.reduce_scatter(x), jm.scan(x)
        return *moves, *sums, d.pad(block, 1), k, fft.inverse(k)

    expected = (
        *(everyone[3], everyone[:, 0], everyone[:, R], everyone[R - 1]),
        *(everyone.sum(0), everyone.sum(0)[R], everyone[: R + 1].sum(0)),
        np.pad(whole, 1, "wrap")[tuple(slice(s.start, s.stop + 2) for s in d.slices)],
        *(np.fft.rfftn(whole)[fft.spectral.slices], whole[d.slices]),
    )
    for result, right in zip(program(everyone[R], whole[d.slices]), expected, strict=True):
        np.testing.assert_allclose(result, right, atol=1e-3)


if __name__ == "__main__":
    if sys.argv[1] != "coupled":
        import jaxmpi as jm
    globals()[sys.argv[1]](*sys.argv[2:])
