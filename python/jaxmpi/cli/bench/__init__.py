"""`jaxmpi bench`: times operations and checks their results. This file holds only the options."""

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from jaxmpi.cli.run import launch
from jaxmpi.cli.values import at_least, parse_size

# The module of this package that has each operation's workload; see workload.py.
MODULES = {
    "allreduce": "collectives",
    "reduce": "collectives",
    "reduce_scatter": "collectives",
    "scan": "collectives",
    "bcast": "collectives",
    "allgather": "collectives",
    "gather": "collectives",
    "scatter": "collectives",
    "alltoall": "collectives",
    "shift": "collectives",
    "permute": "collectives",
    "sendrecv": "collectives",
    "barrier": "collectives",
    "transpose": "grids",
    "halo": "grids",
    "alltoallv": "uneven",
    "route": "uneven",
    "fft": "fft",
}
_DTYPES = (
    *("bool", "float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"),
    *("complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_PLOT_FORMATS = (".png", ".svg", ".pdf")
_DEFAULT_SIZE, _DEFAULT_MAXSIZE = "1MiB", "64MiB"


def _operation(text: str) -> str:
    """Takes `all_reduce`, `AllReduce` and `reduce-scatter` too."""
    letters = re.sub("[-_]", "", text.lower()).replace("broadcast", "bcast")
    return next((name for name in MODULES if name.replace("_", "") == letters), text)


def _dtype(text: str) -> str:
    """Takes `bf16`, `fp32` and `f64` too."""
    return re.sub(r"^(b?)fp?(?=\d)", r"\1float", text.lower())


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise argparse.ArgumentTypeError(
            f"expected a share above 0 and up to 1, such as 0.3 or 30%, got {text!r}"
        )
    return share


def _plot_file(text: str) -> Path:
    path = Path(text).expanduser()
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(_PLOT_FORMATS)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise argparse.ArgumentTypeError(f"{text!r} must be a file in a writable folder")
    return path


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="time operations and check their results",
        description="Time operations under jm.jit, one call at a time, and check their results. "
        "Sizes are in bytes: 1024, 1e6, 64K, 16MiB, 1GB.",
    )
    add = parser.add_argument
    add(
        "operations",
        nargs="+",
        type=_operation,
        choices=MODULES,
        metavar="OPERATION",
        help=", ".join(MODULES),
    )
    add("-n", "-np", "--ranks", type=at_least(1), metavar="N", help="start N ranks, as `run` does")
    add("--size", type=parse_size, help=f"the one size to time (default: {_DEFAULT_SIZE})")
    add("--scan", action="store_true", help="time every power of two up to --maxsize")
    add("--maxsize", type=parse_size, help=f"where a scan ends (default: {_DEFAULT_MAXSIZE})")
    add(
        "--mem-factor",
        type=_share,
        metavar="SHARE",
        help="time, or scan up to, the largest size that fits this share of free memory",
    )
    add(
        "--dtype",
        type=_dtype,
        choices=_DTYPES,
        default="float32",
        metavar="DTYPE",
        help=f"{', '.join(_DTYPES)} (default: float32)",
    )
    add("--warmups", type=at_least(0), default=5, help="untimed calls per size (default: 5)")
    add("--trials", type=at_least(1), default=20, help="timed calls per size (default: 20)")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--plot", type=_plot_file, metavar="FILE", help="also draw a .png, .svg or .pdf")
    add("--launched", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(command=partial(_bench, parser))


def _bench(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    arguments.scan |= arguments.maxsize is not None
    if arguments.size and (arguments.scan or arguments.mem_factor):
        parser.error("--size sets one size; it does not go with --scan, --maxsize or --mem-factor")
    if not (arguments.size or arguments.maxsize or arguments.mem_factor):
        arguments.maxsize = parse_size(_DEFAULT_MAXSIZE if arguments.scan else _DEFAULT_SIZE)
    if arguments.ranks and not arguments.launched:
        launch(arguments.ranks, ["jaxmpi", "bench", "--launched", *sys.argv[2:]])

    from jaxmpi.cli.bench import measure  # imports JAX and starts MPI

    measure.main(arguments)
