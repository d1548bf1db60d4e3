#!/usr/bin/env python3
"""Measures how much of an exchange a non-blocking call hides behind work that takes as long.

Starts its own two ranks on two hosts made of network namespaces, so it needs root on Linux. The
link between them delays every frame. The exit status is 1 if the target is missed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from jaxmpi.cli.values import at_least
from jobs import run_ranks
from report import Target, conclude, console, make_table

from hosts import Hosts, why_unavailable  # isort: skip


def delay_link(hosts: Hosts, seconds: float) -> None:
    """Each direction's relay runs on the receiver's cores, so both hosts lose as much to it."""
    relay = [sys.executable, Path(__file__).with_name("delay_relay.py"), str(seconds)]
    for host in range(2):
        source, target = f"port{1 - host}", f"port{host}"
        subprocess.run([*hosts.on_switch, "ip", "link", "set", target, "nomaster"], check=True)
        command = [*hosts.on_switch, *hosts.on_cores_of(host), *relay, source, target]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not hosts.enter_context(process).stdout.readline():
            sys.exit("the relay did not start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--delay", type=at_least(1), default=20, help="each way, in ms (default: 20)")
    add("--samples", type=at_least(1), default=5, help="per contender and case (default: 5)")
    options = parser.parse_args()
    if reason := why_unavailable():
        print(f"skipped: {reason}")
        return

    with Hosts(2) as hosts:
        delay_link(hosts, options.delay / 1000)
        cases = run_ranks("overlap_ranks.py", vars(options), prefix=hosts.prefix, env=hosts.env)
    names = ("exchange", "work", "blocking", "overlapped")
    table = make_table(f"With {options.delay} ms each way, in milliseconds", "case", *names)
    targets = []
    for case in cases:
        seconds = case["seconds"]
        table.add_row(case["case"], *(f"{seconds[name] * 1e3:.2f}" for name in names))
        parts = seconds["work"], seconds["exchange"]  # as equal as they could be made
        hidden = (sum(parts) - seconds["overlapped"]) / min(parts)
        targets.append(Target(f"hidden, {case['case']}", 100 * hidden, 70, unit="%"))
    console.print(table)
    conclude(targets, cases[0]["job"])


if __name__ == "__main__":
    main()
