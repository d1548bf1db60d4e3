"""These need the test doubles, which `.ci/run cuda` and `.ci/run sycl` build and name in DOUBLES."""

from jobs.conftest import _running, job, pytest_configure

__all__ = ["_running", "job", "pytest_configure"]
