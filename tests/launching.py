"""Starts whole jobs from tests."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from hosts import Hosts


def jaxmpi(*arguments, env=None, timeout=60, cwd=None, hosts=None):
    """Runs the command line, with `env` added to ours. A job that hangs fails the test."""
    command = [sys.executable, "-m", "jaxmpi", *map(str, arguments)]
    if hosts:
        command, env = hosts.prefix + command, hosts.env | (env or {})
    with subprocess.Popen(
        command,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as job:
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            stdout, stderr = _stop(job)
            pytest.fail(f"{command} still ran after {timeout} s\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


def launch(n, *program, **options):
    """`jaxmpi run -n n program...`, with the options of `jaxmpi` above."""
    return jaxmpi("run", "-n", n, *program, **options)


def launch_on_hosts(n, *program, hosts, **options):
    """On new `Hosts(**hosts)`. The result also says what went over the wire and what was left."""
    with Hosts(**hosts) as made:
        job = launch(n, *program, hosts=made, **options)
        job.bytes_sent, job.shared_files = made.bytes_sent(0), made.shared_files()
    return job


def _stop(job):
    # Ranks have process groups of their own, so the launcher must get the chance to end them.
    for request in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(job.pid, request)
        with suppress(subprocess.TimeoutExpired):
            return job.communicate(timeout=5)
    return "", ""
