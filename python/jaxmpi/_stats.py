"""`jm.stats`: where this rank's time in communication has gone."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from jaxmpi import _core
from jaxmpi._waiting import wait_for_programs


@dataclass(frozen=True)
class Row:
    operation: str  # with its arguments, such as "allreduce sum float32[4]"
    line: str  # such as "train.py:14"
    calls: int
    bytes: int  # of this rank's inputs or, if it has none, its results
    seconds: float
    waiting_seconds: float  # the part in which this rank could only wait for others


class Stats(list[Row]):
    """Rows, the slowest first. It prints as a table."""

    def __str__(self) -> str:
        from rich.console import Console
        from rich.table import Column, Table

        numbers = [
            Column(name, justify="right") for name in ("calls", "bytes", "seconds", "waiting")
        ]
        table = Table("operation", "line", *numbers, box=None)
        for row in self:
            times = f"{row.seconds:.6f}", f"{row.waiting_seconds:.6f}"
            table.add_row(row.operation, row.line, f"{row.calls:,}", f"{row.bytes:,}", *times)
        console = Console(markup=False, emoji=False, color_system=None, width=140)
        with console.capture() as text:
            console.print(table)
        return text.get().rstrip()


_at_last_reset: dict[tuple[str, str], np.ndarray] = {}


def stats(*, reset: bool = False) -> Stats:
    """This rank's calls so far, by operation and line. With `reset`, counting then starts anew."""
    wait_for_programs()
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(4, object))
    for what, where, *counts in _core.totals():
        sums[what, where] += np.array(counts, object)
    tick = _core.seconds_per_tick()
    rows = []
    for site, total in sums.items():
        calls, size, ticks, waiting_ticks = total - _at_last_reset.get(site, 0)
        if calls:
            rows.append(Row(*site, calls, size, ticks * tick, waiting_ticks * tick))
    if reset:
        _at_last_reset.update(sums)
    return Stats(sorted(rows, key=lambda row: -row.seconds))
