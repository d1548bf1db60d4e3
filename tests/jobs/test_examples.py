"""Each example gives the same on several ranks as on one."""

import re
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from in_turn import outputs_of

EXAMPLES = Path(__file__).parents[2] / "examples"
NBODY_CELLS = 15  # so that blocks differ in size
OPTIONS = {
    "fft_gather": "--cells 31 --output fft_gather.png",
    "nbody": f"--cells {NBODY_CELLS} --steps 4 --save nbody.npz",
    "poisson_inverse": "--cells 32 --output poisson_inverse.png",
    "shallow_water": "--cells 33 --time 2 --output shallow_water.png",
    "taylor_green": "--cells 16 --time 1 --output taylor_green.png",
    "train": "--steps 200",
}
# For each number of ranks, the examples and their further options.
JOBS = {
    1: dict.fromkeys(OPTIONS, "") | {"nbody": "--plot nbody.png"},
    2: dict.fromkeys(("nbody", "poisson_inverse", "shallow_water", "taylor_green"), ""),
    3: {"fft_gather": "", "shallow_water": "--overlap", "train": ""},
    4: {"nbody": ""},
}
pytestmark = pytest.mark.timeout(310)


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    """`on(ranks)` gives what each example printed, and the folder with its files."""

    @cache
    def run(ranks):
        folder = tmp_path_factory.mktemp("examples")
        programs = {
            name: [EXAMPLES / f"{name}.py", *OPTIONS[name].split(), *further.split()]
            for name, further in JOBS[ranks].items()
        }
        return outputs_of(ranks, programs, cwd=folder), folder

    return run


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


@pytest.mark.parametrize(
    ("example", "ranks", "least", "most"),
    [
        ("fft_gather", 3, 1, 100),
        ("poisson_inverse", 2, 0, 0.1),
        # The enstrophy starts at 3/8 and has grown by a tenth at time 1.
        ("taylor_green", 2, 0.39, 0.42),
    ],
)
def test_spectral_figures(on, example, ranks, least, most):
    def figure(printed, folder):
        assert (folder / f"{example}.png").read_bytes().startswith(b"\x89PNG")
        return numbers(r"(\S+); saved", printed[example])[0]

    assert least < figure(*on(1)) < most
    assert figure(*on(ranks)) == pytest.approx(figure(*on(1)), abs=2e-4)


@pytest.mark.parametrize("ranks", [2, 4])
def test_the_nbody_gradient_matches_finite_differences(on, ranks):
    def results(printed, folder):
        by_grad, by_differences = numbers(r": (\S+)", printed["nbody"])
        assert abs(by_grad) > 1e-3
        assert by_grad == pytest.approx(by_differences, rel=1e-5)
        return dict(np.load(folder / "nbody.npz"))

    serial = results(*on(1))
    assert (on(1)[1] / "nbody.png").read_bytes().startswith(b"\x89PNG")
    assert serial["density"].sum() == pytest.approx(NBODY_CELLS**3)
    for name, found in results(*on(ranks)).items():
        assert_allclose(found, serial[name], 0, 1e-10 * np.abs(serial[name]).max(), err_msg=name)


@pytest.mark.parametrize("ranks", [2, 3])
def test_shallow_water_pictures(on, ranks):
    def results(printed, folder):
        [vorticity] = numbers(r"vorticity (\S+);", printed["shallow_water"])
        return vorticity, plt.imread(folder / "shallow_water.png")

    (vorticity, picture), serial = results(*on(ranks)), results(*on(1))
    assert 1 < vorticity < 10  # the jet's shear starts near 5
    assert vorticity == pytest.approx(serial[0], rel=1e-4)
    assert_allclose(picture, serial[1], atol=0.02)


def test_three_ranks_learn_what_one_learns(on):
    def losses(printed, _):
        assert "the same parameters" in printed["train"]
        return numbers(r"loss (\S+)", printed["train"])

    first, last = losses(*on(1))
    assert last < first / 4
    assert losses(*on(3)) == pytest.approx([first, last], rel=0.02)
