"""Counts and sizes, as users type them and as tables show them."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from fractions import Fraction

_PREFIXES = "KMGT"
_SIZE = re.compile(
    r"(?P<number>(\d+\.?\d*|\.\d+)(e\+?\d\d?)?)\s*((?P<prefix>[kmgt])(?P<binary>i)?)?(?P<unit>b?)",
    re.IGNORECASE,
)


def at_least(minimum: int) -> Callable[[str], int]:
    """An argparse type for a whole number."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return parse


def parse_size(text: str) -> int:
    """Bytes. `K` and `KiB` are 1024, `kB` is 1000, as in coreutils."""
    match = _SIZE.fullmatch(text.strip())
    if match:
        base = 1000 if match["unit"] and not match["binary"] else 1024
        power = _PREFIXES.index(match["prefix"].upper()) + 1 if match["prefix"] else 0
        if size := int(Fraction(match["number"]) * base**power):
            return size
    raise ArgumentTypeError(
        f"expected a size of at least one byte, such as 1024, 1e6, 64K, 16MiB or 1GB, got {text!r}"
    )


def format_size(size: float) -> str:
    for unit in ("B", *(f"{prefix}iB" for prefix in _PREFIXES)):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.4g} {unit}"


def format_seconds(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 9.995e-4 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"
