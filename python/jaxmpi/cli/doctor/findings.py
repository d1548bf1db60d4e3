"""What the doctor finds, as text and as JSON. Ranks that find the same share a line."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

import rich
from rich.table import Column, Table
from rich.text import Text


@dataclass(frozen=True)
class Fact:
    topic: str
    text: str


@dataclass(frozen=True)
class Problem:
    topic: str
    text: str  # what is wrong, and then the fix


Finding: TypeAlias = Fact | Problem
ByRank: TypeAlias = Sequence[Sequence[Finding]]


def _merged(by_rank: ByRank, kind: type) -> dict[str, dict[str, list[int]]]:
    """The ranks, by topic and text."""
    topics: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, findings in enumerate(by_rank):
        for finding in findings:
            if isinstance(finding, kind):
                topics[finding.topic][finding.text].append(rank)
    return topics


def _runs(ranks: list[int]) -> str:
    runs = (list(run) for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs)


def print_json(by_rank: ByRank) -> None:
    report = {
        key: [
            {"topic": topic, "text": text, "ranks": ranks}
            for topic, texts in _merged(by_rank, kind).items()
            for text, ranks in texts.items()
        ]
        for key, kind in (("facts", Fact), ("problems", Problem))
    }
    print(json.dumps({"ok": not report["problems"], **report}, indent=2), flush=True)


def _table(by_rank: ByRank, kind: type) -> Table:
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for topic, texts in _merged(by_rank, kind).items():
        for text, ranks in texts.items():
            some = f" (rank{'s' * (len(ranks) > 1)} {_runs(ranks)})" * (len(ranks) < len(by_rank))
            table.add_row(topic, Text(text + some))
    return table


def print_text(by_rank: ByRank) -> None:
    rich.print(_table(by_rank, Fact))
    problems = _table(by_rank, Problem)
    if problems.rows:
        rich.print("\n[bold red]Problems", problems)
    else:
        rich.print("\n[green]No problems.")
