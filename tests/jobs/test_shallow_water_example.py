"""examples/shallow_water.py."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from launching import launch

EXAMPLE = Path(__file__).parents[2] / "examples" / "shallow_water.py"


def simulate(ranks, picture, *options):
    job = launch(ranks, EXAMPLE, "--cells", 33, "--time", 2, "--output", picture, *options)
    assert job.returncode == 0, job.stderr
    return float(re.search(r"vorticity (\S+);", job.stdout)[1]), plt.imread(picture)


@pytest.fixture(scope="module")
def on_one_rank(tmp_path_factory):
    return simulate(1, tmp_path_factory.mktemp("water") / "one.png")


@pytest.mark.parametrize(("ranks", "options"), [(2, []), (3, ["--overlap"])])
def test_several_ranks_give_the_picture_of_one(on_one_rank, tmp_path, ranks, options):
    vorticity, picture = simulate(ranks, tmp_path / "several.png", *options)
    assert 1 < vorticity < 10  # the jet's shear starts near 5
    assert vorticity == pytest.approx(on_one_rank[0], rel=1e-4)
    assert_allclose(picture, on_one_rank[1], atol=0.02)
