"""The clock of `jaxmpi bench` and of the benchmarks."""

import time
from collections.abc import Callable, Mapping

import jax
import numpy as np
from mpi4py import MPI


def median_seconds(
    contenders: Mapping[str, Callable[[], object]],
    samples: int,
    warmups: int = 1,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> dict[str, float]:
    """For each contender, the median over samples of the slowest rank's time. Collective.

    Contenders take turns, so that a change in the machine's speed hits all alike. The clock stops
    when the arrays that a contender returns are ready.
    """
    seconds = np.empty((warmups + samples, len(contenders)))
    for sample in seconds:
        for index, run in enumerate(contenders.values()):
            comm.Barrier()
            start = time.perf_counter()
            result = jax.block_until_ready(run())
            sample[index] = time.perf_counter() - start
            del result
    comm.Allreduce(MPI.IN_PLACE, seconds, MPI.MAX)
    return dict(zip(contenders, np.median(seconds[warmups:], axis=0).tolist(), strict=True))
