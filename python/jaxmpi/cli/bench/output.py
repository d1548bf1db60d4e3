"""Results as a table, as JSON and as a plot."""

import json
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

import rich
from rich import box
from rich.table import Column, Table

from jaxmpi.cli.values import format_seconds, format_size


@dataclass(frozen=True)
class Row:
    operation: str
    bytes: int
    seconds: float
    throughput: float  # bytes per second
    bus_bandwidth: float  # bytes per second
    correct: bool


@dataclass
class Results:
    ranks: int
    dtype: str
    mpi: str
    rows: list[Row] = field(default_factory=list)
    out_of_memory: dict[str, int] = field(default_factory=dict)  # the size that ended an operation

    @property
    def title(self) -> str:
        return f"{self.dtype} on {self.ranks} rank{'s' * (self.ranks > 1)}, {self.mpi}"


def print_json(results: Results) -> None:
    print(json.dumps(asdict(results), indent=2), flush=True)


def print_table(results: Results) -> None:
    figures = ("size", "time", "throughput\nGB/s", "bus bandwidth\nGB/s")
    columns = (Column(name, justify="right") for name in figures)
    table = Table("operation", *columns, "values", title=results.title, box=box.SIMPLE_HEAD)
    for row in results.rows:
        table.add_row(
            row.operation,
            format_size(row.bytes),
            format_seconds(row.seconds),
            f"{row.throughput / 1e9:.3f}",
            f"{row.bus_bandwidth / 1e9:.3f}",
            "right" if row.correct else "[bold red]WRONG",
        )
    rich.print(table)


def save_plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and only one rank needs it

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(results.title)
    times, bandwidths = figure.subplots(1, 2, sharex=True)
    for operation, group in groupby(results.rows, lambda row: row.operation):
        rows = list(group)
        sizes = [max(row.bytes, 1) for row in rows]  # a barrier has none, and the axis no zero
        times.plot(sizes, [row.seconds * 1e6 for row in rows], "o-", label=operation)
        bandwidths.plot(sizes, [row.bus_bandwidth / 1e9 for row in rows], "o-")
    times.set_xscale("log", base=2)
    times.xaxis.set_major_formatter(lambda size, _: format_size(size))
    times.set(xlabel="size", ylabel="time (µs)", yscale="log")
    bandwidths.set(xlabel="size", ylabel="bus bandwidth (GB/s)", ylim=0)
    times.legend()
    for axes in (times, bandwidths):
        axes.tick_params("x", labelrotation=30)
    figure.savefig(path)
