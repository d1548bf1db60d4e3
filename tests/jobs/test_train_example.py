"""examples/train.py."""

import re
from pathlib import Path

import pytest

from launching import launch

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


def losses(ranks):
    job = launch(ranks, EXAMPLE, "--steps", 200)
    assert job.returncode == 0, job.stderr
    assert "the same parameters" in job.stdout
    return [float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)]


def test_three_ranks_learn_what_one_learns():
    first, last = losses(1)
    assert last < first / 4
    assert losses(3) == pytest.approx([first, last], rel=0.02)
