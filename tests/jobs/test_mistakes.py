"""Every mistake ends the job, with its cause said once.

Each runs in one placement or, with TEST_ALL_PLACEMENTS=1, in all.
"""

import os

import pytest

import mistakes

PLACEMENTS = {
    "one node": {},
    "two nodes": {"env": {"JAXMPI_RANKS_PER_NODE": 1}},
    "two hosts": {"hosts": {"count": 2}},
}


def case(name, placement, ranks=2, **options):
    mark = pytest.mark.job(ranks, mistakes.__file__, name, **options)
    return pytest.param(name, id=f"{name} on {placement}", marks=mark)


def cases():
    for index, name in enumerate(mistakes.PATTERNS):
        for number, (placement, options) in enumerate(PLACEMENTS.items()):
            if os.environ.get("TEST_ALL_PLACEMENTS") or number == index % 2:
                yield case(name, placement, **options)
    yield case("every_rank_sends", "4 ranks", 4, env={"JAXMPI_RANKS_PER_NODE": 2})


@pytest.mark.parametrize("name", list(cases()))
def test_mistake(name, job):
    assert mistakes.ended_well(name, job), job.stdout + job.stderr
