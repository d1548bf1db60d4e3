"""What benchmarks share for output: times beside the peers', and ratios against their targets."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from rich import box
from rich.console import Console
from rich.table import Column, Table

console = Console(width=130, highlight=False)


@dataclass(frozen=True)
class Row:
    case: str
    seconds: dict[str, float]  # by contender; the first is ours

    def speedup(self, *peers: str) -> float | None:
        """Over the fastest of `peers`; None if none of them ran."""
        theirs = [self.seconds[peer] for peer in peers if peer in self.seconds]
        return min(theirs) / next(iter(self.seconds.values())) if theirs else None


@dataclass(frozen=True)
class Target:
    claim: str
    measured: float
    bound: float
    at_most: bool = False
    unit: str = "x"

    @property
    def met(self) -> bool:
        return self.measured <= self.bound if self.at_most else self.measured >= self.bound


def make_table(title: str, label: str, *figures: str) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in figures)
    return Table(label, *columns, title=title, box=box.SIMPLE_HEAD, collapse_padding=True)


def times_table(title: str, rows: Sequence[Row]) -> Table:
    ours, *peers = dict.fromkeys(name for row in rows for name in row.seconds)
    headings = (heading for peer in peers for heading in (peer, "ratio"))
    table = make_table(f"{title}, in microseconds", "case", ours, *headings)
    for row in rows:
        cells = [row.case, microseconds(row.seconds[ours])]
        for peer in peers:
            ratio = row.speedup(peer)
            cells += [microseconds(row.seconds[peer]), f"{ratio:.2f}x"] if ratio else ["", ""]
        table.add_row(*cells)
    return table


def targets_table(targets: Iterable[Target]) -> Table:
    table = make_table("Targets", "claim", "measured", "target", "")
    for target in targets:
        table.add_row(
            target.claim,
            f"{target.measured:.2f}{target.unit}",
            f"{'<=' if target.at_most else '>='} {target.bound:g}{target.unit}",
            "[green]pass" if target.met else "[bold red]FAIL",
        )
    return table


def conclude(targets: Sequence[Target], job: str) -> NoReturn:
    """Exits with status 1 if a target is missed."""
    console.print(*[targets_table(targets)] * bool(targets), job)
    sys.exit(not all(target.met for target in targets))


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-4 else 0}f}"
