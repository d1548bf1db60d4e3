"""`jaxmpi bench`."""

import json
from argparse import ArgumentTypeError

import pytest

from jaxmpi.cli.bench import MODULES
from jaxmpi.cli.values import parse_size
from launching import jaxmpi, launch

QUICK = ("--warmups", 0, "--trials", 1)

# As in nccl-tests, for three ranks. The other operations have 1.
BUS_FACTORS = {"allreduce": 4 / 3, "barrier": 0} | dict.fromkeys(
    ("reduce_scatter", "allgather", "gather", "scatter", "alltoall"), 2 / 3
)


def bench_after(prelude, *arguments):
    """On two ranks, with `prelude` run first."""
    code = f"from jaxmpi import _api as jm, cli\n{prelude}\ncli.main()"
    return launch(2, "python", "-c", code, "bench", *arguments, *QUICK, "--json")


def test_every_collective_is_checked_and_rated():
    names = [name for name, module in MODULES.items() if module == "collectives"]
    job = jaxmpi("bench", *names, "-n", 3, "--size", "60kB", "--dtype", "bf16", "--json", *QUICK)
    assert job.returncode == 0, job.stderr
    results = json.loads(job.stdout)
    assert (results["ranks"], results["dtype"]) == (3, "bfloat16")
    assert [row["operation"] for row in results["rows"]] == names
    for row in results["rows"]:
        assert row["correct"]
        assert row["bytes"] == (0 if row["operation"] == "barrier" else 60_000)
        assert row["throughput"] == pytest.approx(row["bytes"] / row["seconds"])
        factor = BUS_FACTORS.get(row["operation"], 1)
        assert row["bus_bandwidth"] == pytest.approx(factor * row["throughput"])


def test_a_transpose_and_a_halo_are_checked_and_rated():
    job = jaxmpi("bench", "transpose", "halo", "-n", 2, "--size", 4000, "--json", *QUICK)
    assert job.returncode == 0, job.stderr
    transpose, halo = json.loads(job.stdout)["rows"]
    assert transpose["correct"]
    assert halo["correct"]
    assert transpose["bus_bandwidth"] == pytest.approx(transpose["throughput"] / 2)
    # Two faces of 12 x 12 come to a block of 10 x 10 x 10.
    assert halo["bus_bandwidth"] == pytest.approx(halo["throughput"] * 288 / 1000)


def test_a_scan_gives_a_table_and_a_plot(tmp_path):
    plot = tmp_path / "a scan.png"
    job = jaxmpi("bench", "All-Reduce", "--scan", "--maxsize", 100, "--plot", plot, *QUICK)
    assert job.returncode == 0, job.stderr
    rows = [line.split() for line in job.stdout.splitlines() if "allreduce" in line]
    assert [(row[1], row[-1]) for row in rows] == [(f"{8 << i}", "right") for i in range(4)]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_one_wrong_element_on_one_rank_fails_the_job():
    prelude = (
        "right = jm.bcast\n"
        "jm.bcast = lambda x: right(x).at[-1].add(jm.world.rank)\n"
        "from jaxmpi.cli.bench import memory\n"
        "memory.free_bytes = lambda _: 24 << 20"
    )
    job = bench_after(prelude, "bcast", "shift", "--mem-factor", "25%")
    assert job.returncode != 0
    rows = json.loads(job.stdout)["rows"]
    # A quarter of the memory holds three buffers of 2 MiB.
    assert [(row["correct"], row["bytes"]) for row in rows] == [(False, 2 << 20), (True, 2 << 20)]


def test_running_out_of_memory_on_one_rank_ends_the_scan_on_all():
    prelude = (
        "import psutil, resource\n"
        "jm.allreduce(1.0).block_until_ready()\n"
        "limit = psutil.Process().memory_info().data + (300 << 20)\n"
        "if jm.world.rank == 1: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))"
    )
    job = bench_after(prelude, "allreduce", "--scan", "--maxsize", "1G")
    assert job.returncode == 0, job.stderr
    results = json.loads(job.stdout)
    sizes = [row["bytes"] for row in results["rows"]] + [results["out_of_memory"]["allreduce"]]
    assert sizes == [8 << power for power in range(len(sizes))]
    assert 1 << 20 < sizes[-1] <= 128 << 20
    assert "not enough memory for allreduce" in job.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["allreduse"], "invalid choice: 'allreduse'"),
        (["bcast", "--size", "1M", "--scan"], "--size sets one size"),
        (["bcast", "--mem-factor", "30"], "such as 0.3 or 30%, got '30'"),
        (["bcast", "--plot", "missing/plot.png"], "a writable folder"),
    ],
)
def test_mistakes_are_named(arguments, message):
    job = jaxmpi("bench", *arguments)
    assert job.returncode == 2
    assert message in job.stderr


def test_sizes_as_people_type_them():
    texts = ["1024", "1e6", "64k", "1.5 MiB", "2GB", "8B"]
    assert list(map(parse_size, texts)) == [1024, 10**6, 65536, 3 << 19, 2 * 10**9, 8]
    for text in ("0", "-1", "big", "1X", ""):
        with pytest.raises(ArgumentTypeError, match="expected a size"):
            parse_size(text)


def test_the_uneven_exchanges_are_checked_and_rated():
    job = jaxmpi("bench", "alltoallv", "route", "-n", 3, "--size", "60kB", "--json", *QUICK)
    assert job.returncode == 0, job.stderr
    for row, leaving in zip(json.loads(job.stdout)["rows"], (5 / 6, 0.1), strict=True):
        assert (row["correct"], row["bytes"]) == (True, 60_000)
        assert row["bus_bandwidth"] == pytest.approx(leaving * row["throughput"])


def test_every_size_of_fft_is_checked():
    job = jaxmpi("bench", "fft", "-n", 2, "--maxsize", 256, "--json", *QUICK)
    assert job.returncode == 0, job.stderr
    assert [row["correct"] for row in json.loads(job.stdout)["rows"]] == [True] * 6
