"""The FFT examples and `jaxmpi bench fft`."""

import json
import re
from pathlib import Path

import pytest

from launching import jaxmpi, launch

ROOT = Path(__file__).parents[2]


def figure(example, ranks, arguments, picture):
    job = launch(ranks, ROOT / "examples" / f"{example}.py", *arguments, "--output", picture)
    assert job.returncode == 0, job.stderr
    assert picture.read_bytes().startswith(b"\x89PNG")
    return float(re.search(r"(\S+); saved", job.stdout)[1])


@pytest.mark.parametrize(
    ("example", "ranks", "arguments", "least", "most"),
    [
        ("fft_gather", 3, ("--cells", 31), 1, 100),
        ("poisson_inverse", 2, ("--cells", 32), 0, 0.1),
        # The enstrophy starts at 3/8 and has grown by a tenth at time 1.
        ("taylor_green", 2, ("--cells", 16, "--time", 1), 0.39, 0.42),
    ],
)
def test_an_example_gives_the_same_on_several_ranks(
    example, ranks, arguments, least, most, tmp_path
):
    alone = figure(example, 1, arguments, tmp_path / "alone.png")
    assert least < alone < most
    assert figure(example, ranks, arguments, tmp_path / "together.png") == pytest.approx(
        alone, abs=2e-4
    )


def test_bench_checks_every_size():
    job = jaxmpi("bench", "fft", "-n", 2, "--maxsize", 256, "--trials", 1, "--warmups", 0, "--json")
    assert job.returncode == 0, job.stderr
    assert [row["correct"] for row in json.loads(job.stdout)["rows"]] == [True] * 6
