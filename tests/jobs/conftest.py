"""`@pytest.mark.job(ranks, *program, ...)` and the fixture `job`, which is that launch, finished.

Such jobs mostly wait, so several of a module's run at once. Tests may share one mark, and so a job.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hosts import why_unavailable
from launching import launch, launch_on_hosts


def pytest_configure(config):
    config.addinivalue_line("markers", "job: the arguments of launch(), or of launch_on_hosts()")


def _run(mark):
    if "hosts" not in mark.kwargs:
        return launch(*mark.args, **mark.kwargs)
    if reason := why_unavailable():
        pytest.skip(reason)
    return launch_on_hosts(*mark.args, **mark.kwargs)


@pytest.fixture(scope="module")
def _running(request):
    items = (item for item in request.session.items if item.module is request.module)
    marks = {repr(mark): mark for item in items for mark in item.iter_markers("job")}
    pool = ThreadPoolExecutor(3)
    yield {key: pool.submit(_run, mark) for key, mark in marks.items()}
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def job(request, _running):
    return _running[repr(request.node.get_closest_marker("job"))].result()
