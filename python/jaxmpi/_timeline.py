"""Writes all ranks' latest calls as one file in Chrome's trace format, which Perfetto opens."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxmpi import _core
from jaxmpi._communicator import world
from jaxmpi._mpi import MPI
from jaxmpi._options import settings

_ROUND_TRIPS = 8
_MICROSECONDS = 1e6
# Its own, since other ranks may still be in a collective when this one ends.
_comm = world.mpi.Dup()


def _own_calls() -> tuple[float, list[tuple[int, float, float, float]], dict[int, tuple[str, str]]]:
    now, calls = time.monotonic(), _core.timeline()
    return now, calls, {site: _core.site_at(site) for site in {call[0] for call in calls}}


def _clock_offset(comm: MPI.Comm, rank: int) -> float:
    """What to add to that rank's clock, judged by the quickest round trip."""
    trips = []
    for _ in range(_ROUND_TRIPS):
        sent = time.monotonic()
        theirs = comm.sendrecv(None, rank, source=rank)
        back = time.monotonic()
        trips.append((back - sent, (sent + back) / 2 - theirs))
    return min(trips)[1]


def _events(comm: MPI.Comm) -> Iterator[dict[str, Any]]:
    """Rank by rank, so that memory does not grow with the job."""
    for rank in range(comm.size):
        offset = _clock_offset(comm, rank) if rank else 0
        now, calls, sites = comm.recv(source=rank) if rank else _own_calls()
        yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": f"rank {rank}"}}
        for site, age, seconds, waiting in calls:
            what, where = sites[site]
            yield {
                "ph": "X",
                "name": what,
                "pid": rank,
                "tid": rank,
                "ts": round((now + offset - age) * _MICROSECONDS, 3),
                "dur": round(seconds * _MICROSECONDS, 3),
                "args": {"line": where, "waiting_us": round(waiting * _MICROSECONDS, 3)},
            }


def _is_wanted() -> bool:
    """By rank 0, which may end much later, so this waits without taking a core."""
    wanted, start = bytearray([bool(settings["trace"])]), time.monotonic()
    request = _comm.Ibcast(wanted)
    while not request.Test():
        time.sleep(min((time.monotonic() - start) / 8, 0.05))
    return bool(wanted[0])


def write() -> None:
    """Collective, at the end of the job."""
    if not _is_wanted():
        return
    path, comm = Path(settings["trace"]), _comm
    if comm.rank != 0:
        for _ in range(_ROUND_TRIPS):
            comm.recv(source=0)
            comm.send(time.monotonic(), 0)
        comm.send(_own_calls(), 0)
        return
    if settings["coupled"]:  # each rank is a world of its own
        path = path.with_stem(f"{path.stem}-{MPI.COMM_WORLD.rank}")
    with open(path, "w") as file:
        file.write('{"traceEvents": [')
        for index, event in enumerate(_events(comm)):
            file.write(("," if index else "") + "\n" + json.dumps(event))
        file.write("\n]}\n")
