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
