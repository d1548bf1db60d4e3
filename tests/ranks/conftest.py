"""Every rank runs these tests together. Rank 0 reports, and any rank's failure fails the run."""

import os
import sys
import time

import jax
import pytest
from mpi4py import MPI

import jaxmpi as jm

_PATIENCE_AFTER_FAILURE = 10
_referee = MPI.COMM_WORLD.Dup()


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if _referee.rank != 0:
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        reporter._tw._file = open(os.devnull, "w")  # noqa: SIM115


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or report.failed:
        _meet(item, report)
    return report


def _meet(item, report):
    """A rank that has failed may have left the others waiting for it."""
    everyone_is_here = _referee.Ibarrier()
    deadline = time.monotonic() + _PATIENCE_AFTER_FAILURE
    while not everyone_is_here.Test() and (not report.failed or time.monotonic() < deadline):
        time.sleep(0.0005)
    stranded = not everyone_is_here.Test()
    if report.failed and (stranded or _referee.rank != 0):
        print(f"\nrank {_referee.rank} failed {item.nodeid}\n{report.longrepr}", file=sys.stderr)
    if stranded:
        sys.stderr.flush()
        _referee.Abort(1)


@pytest.fixture(autouse=True)
def _no_error_goes_unread():
    yield
    jm.flush()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=[True, False], ids=["node-local", "mpi"])
def path(request):
    with jm.options(node_local=request.param):
        yield
