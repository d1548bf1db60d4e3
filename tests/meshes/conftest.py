"""These tests need a JAX job of several devices: one for each rank, or several forced on each."""

import jax
import psutil
import pytest

import jaxmpi as jm


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}


_MPI_SOCKETS = listening()
jm.init_distributed()
jax.config.update("jax_enable_x64", True)


@pytest.fixture
def hosts_of_jax():
    """Gives the addresses on which this process has listened since it started JAX."""
    return lambda: {address.ip for address in listening() - _MPI_SOCKETS}
