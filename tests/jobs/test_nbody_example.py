"""examples/nbody.py."""

import re
from pathlib import Path

import numpy as np
import pytest

from launching import launch

EXAMPLE = Path(__file__).parents[2] / "examples" / "nbody.py"
CELLS = 15  # so that blocks differ in size


def run(ranks, folder, *options):
    saved = folder / f"{ranks}.npz"
    job = launch(ranks, EXAMPLE, "--cells", CELLS, "--steps", 4, "--save", saved, *options)
    assert job.returncode == 0, job.stderr
    by_grad, by_differences = map(float, re.findall(r": (\S+)", job.stdout))
    assert abs(by_grad) > 1e-3
    assert by_grad == pytest.approx(by_differences, rel=1e-5)
    return dict(np.load(saved))


def test_the_gradient_matches_finite_differences_and_is_the_same_on_any_ranks(tmp_path):
    serial = run(1, tmp_path, "--plot", tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
    assert serial["density"].sum() == pytest.approx(CELLS**3)
    for ranks in (2, 4):
        for name, found in run(ranks, tmp_path).items():
            scale = np.abs(serial[name]).max()
            np.testing.assert_allclose(found, serial[name], 0, 1e-10 * scale, err_msg=name)
