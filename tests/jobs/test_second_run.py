"""What one job compiles, the next job can use."""

from launching import launch

PROGRAM = """
import pickle, sys
from pathlib import Path

import jax, numpy as np
from jax.experimental import serialize_executable
import jaxmpi as jm

rank = jm.world.rank
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))

if rank < 2:  # the job's first call, and one rank has no part in it
    assert jm.sendrecv(rank, 0, dest=1 - rank, source=1 - rank) == 1 - rank
parity = jm.world.split(rank % 2)
{moved_lines}
def step(x):
    return jm.allreduce(x), jm.allreduce(x, comm=parity)

x, expected = np.float32(rank + 1), (6, [4, 2, 4][rank])
stored = Path(f"executable-{{rank}}")
if stored.exists():
    loaded = serialize_executable.deserialize_and_load(*pickle.loads(stored.read_bytes()))
    assert loaded(x) == expected
for compile_ in (jm.jit, jax.jit):
    assert compile_(step)(x) == expected
if not stored.exists():
    compiled = jm.jit(step).lower(x).compile()
    stored.write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
Path(f"events-{{rank}}").write_text(" ".join(events))

if rank == 0:
    sys.exit(int(jm.recv(np.zeros(1 << 20, np.int32), 1).sum() != 1 << 20))
if rank == 1:
    jm.send(np.ones(1 << 20, np.int32), 0)
"""


def test_the_cache_hits_and_an_executable_loads_although_lines_have_moved(tmp_path):
    for moved_lines in ("", "\n\n"):
        (tmp_path / "program.py").write_text(PROGRAM.format(moved_lines=moved_lines))
        job = launch(3, "program.py", cwd=tmp_path)
        assert job.returncode == 0, job.stderr
    for rank in range(3):
        events = (tmp_path / f"events-{rank}").read_text().split()
        assert events.count("cache_hits") == events.count("compile_requests_use_cache") >= 2
