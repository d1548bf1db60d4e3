"""Programs that import mpi4jax or jaxdecomp by those names."""

from launching import launch

PROGRAM = """
{first}
import mpi4jax
from mpi4py import MPI

print(f"{{mpi4jax.__name__}} {{mpi4jax.allreduce(MPI.COMM_WORLD.rank + 1, MPI.SUM)}}")
"""


def test_the_launcher_redirects_imports(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM.format(first=""))
    job = launch(2, "--compat", tmp_path / "program.py")
    assert job.stdout.count("jaxmpi.compat.mpi4jax 3") == 2, job.stderr


def test_install_redirects_imports_unless_it_is_too_late(tmp_path):
    (tmp_path / "mpi4jax.py").write_text("")
    program = PROGRAM.format(first="import jaxmpi; jaxmpi.compat.install()")
    too_late = "import sys; del sys.modules['mpi4jax']; import mpi4jax; jaxmpi.compat.install()"
    (tmp_path / "program.py").write_text(program + too_late)
    job = launch(1, tmp_path / "program.py")
    assert "jaxmpi.compat.mpi4jax 1" in job.stdout
    assert f"mpi4jax has already been imported from {tmp_path}" in job.stderr


OWN_START = """
import socket

import jax
import jaxdecomp
import numpy as np
from mpi4py import MPI

import jaxmpi

comm = MPI.COMM_WORLD
with socket.create_server(("127.0.0.1", 0)) as probe:
    address = comm.bcast(f"127.0.0.1:{probe.getsockname()[1]}")
jax.distributed.initialize(address, 2, 1 - comm.rank, coordinator_bind_address=address)
jaxmpi._jax.bind_gloo("127.0.0.1")

x = np.random.default_rng(0).random((4, 6, 8), np.float32)
sharding = jax.NamedSharding(jax.make_mesh((2, 1), ("z", "y")), jax.P("z", "y"))
k = jaxdecomp.pfft3d(jax.make_array_from_callback(x.shape, sharding, x.__getitem__))
(shard,) = k.addressable_shards
np.testing.assert_allclose(shard.data, np.fft.fftn(x).transpose(1, 2, 0)[shard.index], atol=1e-4)
print(f"{jaxdecomp.__name__} is right")
"""


def test_a_program_may_start_jax_itself_and_number_processes_otherwise(tmp_path):
    (tmp_path / "program.py").write_text(OWN_START)
    job = launch(2, "--compat", tmp_path / "program.py")
    assert job.stdout.count("jaxmpi.compat.jaxdecomp is right") == 2, job.stderr
