"""The public names. Importing this module starts MPI."""

from jaxmpi import _ending, compat, sharded
from jaxmpi._autotune import autotune
from jaxmpi._collectives import (
    allgather,
    alltoall,
    barrier,
    bcast,
    gather,
    permute,
    scatter,
    shift,
)
from jaxmpi._communicator import Communicator, world
from jaxmpi._decomposition import Decomposition, redistribute
from jaxmpi._distributed import init_distributed
from jaxmpi._fft import FFT
from jaxmpi._messages import ANY_SOURCE, ANY_TAG, recv, send, sendrecv
from jaxmpi._nonblocking import iallreduce, irecv, isend
from jaxmpi._options import options
from jaxmpi._reductions import allreduce, reduce, reduce_scatter, scan, shared, total
from jaxmpi._request import Request
from jaxmpi._sealing import jit
from jaxmpi._stats import stats
from jaxmpi._uneven import allgatherv, alltoallv, gatherv, route, scatterv
from jaxmpi._waiting import flush

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "FFT",
    "Communicator",
    "Decomposition",
    "Request",
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "autotune",
    "barrier",
    "bcast",
    "compat",
    "flush",
    "gather",
    "gatherv",
    "iallreduce",
    "init_distributed",
    "irecv",
    "isend",
    "jit",
    "options",
    "permute",
    "recv",
    "redistribute",
    "reduce",
    "reduce_scatter",
    "route",
    "scan",
    "scatter",
    "scatterv",
    "send",
    "sendrecv",
    "sharded",
    "shared",
    "shift",
    "stats",
    "total",
    "world",
]

_ending.install()
