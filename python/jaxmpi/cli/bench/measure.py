"""Runs the workloads, on every rank. Each decision is shared, so that no rank is left waiting."""

import argparse
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mpi4py import MPI
from rich.console import Console
from rich.progress import Progress

from jaxmpi import _api as jm
from jaxmpi._launch import library_name
from jaxmpi.cli.bench import MODULES, memory, output
from jaxmpi.cli.bench.timing import median_seconds
from jaxmpi.cli.bench.workload import Workload
from jaxmpi.cli.values import format_size

_SMALLEST_SIZE = 8
_COMM = jm.world.mpi


def _plan(name: str, arguments: argparse.Namespace, free_bytes: int) -> list[Workload]:
    module = import_module(f"{__package__}.{MODULES[name]}")
    dtype = jnp.dtype(arguments.dtype)
    limits = [arguments.size, arguments.maxsize]
    if arguments.mem_factor:
        buffers = module.workload(name, _SMALLEST_SIZE, dtype).buffers
        limits.append(max(int(arguments.mem_factor * free_bytes / buffers), 1))
    largest = min(filter(None, limits))
    powers = [1 << power for power in range(largest.bit_length()) if 1 << power >= _SMALLEST_SIZE]
    sizes = powers if arguments.scan and powers else [largest]
    workloads = (module.workload(name, size, dtype) for size in sizes)
    return list({workload.size: workload for workload in workloads}.values())


def _allocate(workload: Workload, free_bytes: int) -> Any:
    """The input. Tries the peak first: a rank that failed later would leave others waiting."""
    peak = int(workload.buffers * workload.size)
    if peak > free_bytes:  # Linux would grant it, and kill us when we wrote to it
        raise MemoryError
    np.empty(peak, np.uint8)
    try:
        return jax.block_until_ready(workload.make_input())
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError from error
        raise


def _one_call(workload: Workload, x: Any) -> Callable[[], Any]:
    function = jm.jit(workload.function, donate_argnums=0 if workload.in_place else ())

    def run() -> Any:
        nonlocal x
        result = function(x)
        if workload.in_place:
            x = result
        return result

    return run


def _measure(
    name: str, workload: Workload, arguments: argparse.Namespace, free_bytes: int
) -> output.Row | None:
    """None, on all ranks, if one of them lacks the memory."""
    try:
        x, fits = _allocate(workload, free_bytes), True
    except MemoryError:
        x, fits = None, False
    if not _COMM.allreduce(fits, MPI.LAND):
        return None
    run = _one_call(workload, x)
    correct = bool(_COMM.allreduce(workload.is_right(jax.block_until_ready(run())), MPI.LAND))
    seconds = median_seconds({name: run}, arguments.trials, arguments.warmups, _COMM)[name]
    throughput = workload.size / seconds
    bus_bandwidth = throughput * workload.bus_factor
    return output.Row(name, workload.size, seconds, throughput, bus_bandwidth, correct)


def _collect(arguments: argparse.Namespace) -> output.Results:
    results = output.Results(jm.world.size, arguments.dtype, library_name())
    free_bytes = _COMM.allreduce(memory.free_bytes(jm.world.node_size), MPI.MIN)
    plans = {name: _plan(name, arguments, free_bytes) for name in arguments.operations}
    # No refresh thread: it would share a core with the rank that is being timed.
    console = Console(stderr=True, quiet=jm.world.rank > 0)
    with Progress(console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=sum(map(len, plans.values())))
        for name, workloads in plans.items():
            for workload in workloads:
                description = f"{name} {format_size(workload.size)}"
                progress.update(task, description=description, refresh=True)
                row = _measure(name, workload, arguments, free_bytes)
                if not row:
                    results.out_of_memory[name] = workload.size
                    break
                results.rows.append(row)
                progress.advance(task)
    return results


def main(arguments: argparse.Namespace) -> None:
    jax.config.update("jax_enable_x64", True)
    results = _collect(arguments)
    if jm.world.rank == 0:
        if arguments.json:
            output.print_json(results)
        elif results.rows:
            output.print_table(results)
        for name, size in results.out_of_memory.items():
            print(f"jaxmpi: not enough memory for {name} of {format_size(size)}", file=sys.stderr)
        if arguments.plot and results.rows:
            output.save_plot(results, arguments.plot)
    _COMM.Barrier()  # a failing rank ends the job, so let the output out first
    if not (results.rows and all(row.correct for row in results.rows)):
        sys.exit(1)
