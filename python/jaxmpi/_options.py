"""Settings: `jm.options(...)` and the `JAXMPI_*` variables."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax

from jaxmpi import _core
from jaxmpi._waiting import wait_for_programs
from jaxmpi.cli.values import parse_size

FFT_ENGINES = ("auto", "builtin", "mkl", "fftw", "xla")
_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


@dataclass(frozen=True)
class _Option:
    default: Any
    expected: str  # completes "it must be ..."
    parse: Callable[[str], Any]  # raises, or gives None, for a bad value
    apply: Callable[[Any], None] = lambda _: None


def _switch(default: bool, apply: Callable[[Any], None] = lambda _: None) -> _Option:
    return _Option(default, "true or false", lambda text: _SWITCH_WORDS.get(text.lower()), apply)


def _between(parse: Callable[[str], Any], least: float, most: float) -> Callable[[str], Any]:
    return lambda text: value if least <= (value := parse(text)) <= most else None


def _seconds(text: str) -> float | None:
    seconds = math.inf if text.lower() == "none" else float(text.removesuffix("s"))
    return (seconds or math.inf) if seconds >= 0 else None


def _writable_file(text: str) -> str | None:
    if text in ("", "None"):
        return ""
    path = Path(text).expanduser().absolute()
    usable = path.parent.is_dir() and os.access(path.parent, os.W_OK) and not path.is_dir()
    return str(path) if usable else None


_DURATION = "a number of seconds, or 0 or None for never"
_TRACED_CALLS = 100_000


def _retrace(name: str) -> Callable[[Any], None]:
    """For a setting that is read while tracing, which compiled functions would never see."""
    return lambda value: jax.clear_caches() if settings.get(name, value) != value else None


_OPTIONS = {
    "node_local": _switch(True, _core.set_node_local),
    "mpi_message_bytes": _Option(
        8 << 20,
        "a size from 4 KiB to 1 GiB",
        _between(parse_size, 4 << 10, 1 << 30),
        _core.set_mpi_message_bytes,
    ),
    "ranks_per_node": _Option(0, "a whole number, or 0 for no limit", _between(int, 0, 2**31)),
    "device_path": _Option(
        "auto",
        f"one of {', '.join(_core.DEVICE_PATHS)}",
        lambda text: text if text in _core.DEVICE_PATHS else None,
        lambda name: _core.set_device_path(_core.DEVICE_PATHS.index(name)),
    ),
    "device_buffer_bytes": _Option(
        32 << 20,
        "a size from 4 KiB to 1 GiB",
        _between(parse_size, 4 << 10, 1 << 30),
        _core.set_device_buffer_bytes,
    ),
    "choose_gpu": _switch(True),
    "host_callbacks": _switch(False),
    "coupled": _switch(False),
    "stall_seconds": _Option(60.0, _DURATION, _seconds, _core.set_stall_seconds),
    "timeout_seconds": _Option(math.inf, _DURATION, _seconds, _core.set_timeout_seconds),
    "trace": _Option(
        "",
        "a file in a folder that can be written",
        _writable_file,
        lambda path: _core.start_timeline(_TRACED_CALLS if path else 0),
    ),
    "fft_engine": _Option(
        "auto",
        f"one of {', '.join(FFT_ENGINES)}",
        lambda text: text.lower() if text.lower() in FFT_ENGINES else None,
        _retrace("fft_engine"),
    ),
    "fft_threads": _Option(
        0,
        "from 1 to 1024, or 0 for a rank's cores",
        _between(int, 0, 1024),
        _retrace("fft_threads"),
    ),
}

settings: dict[str, Any] = {}


def _parse(name: str, value: Any, spelled: str) -> Any:
    option = _OPTIONS[name]
    try:
        parsed = option.parse(str(value).strip())
    except Exception:
        parsed = None
    if parsed is None:
        raise ValueError(f"{spelled} is {value!r}; it must be {option.expected}")
    return parsed


def _apply(values: dict[str, Any]) -> None:
    for name, value in values.items():
        _OPTIONS[name].apply(value)
        settings[name] = value


class options:
    """Changes settings from now on or, in a `with` statement, until its end.

    All ranks must make the same change at the same point. The attributes are the current values.
    """

    def __init__(self, **changes: Any) -> None:
        if unknown := changes.keys() - _OPTIONS.keys():
            raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(_OPTIONS)}")
        self._before = {name: settings[name] for name in changes}
        self._change({name: _parse(name, value, name) for name, value in changes.items()})

    @staticmethod
    def _change(values: dict[str, Any]) -> None:
        if values:
            wait_for_programs()  # they belong to the settings under which they were called
            _apply(values)

    def __getattr__(self, name: str) -> Any:
        if name not in settings:
            raise AttributeError(name)
        return settings[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._change(self._before)

    def __repr__(self) -> str:
        return f"options({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


def _variable(name: str) -> str:
    return f"JAXMPI_{name.upper()}"


from_environment = {
    name: _parse(name, text, _variable(name))
    for name in _OPTIONS
    if (text := os.environ.get(_variable(name), "")).strip()
}


def inherit(values: dict[str, Any]) -> None:
    """Takes another rank's variables for those that this rank lacks."""
    _apply({name: value for name, value in values.items() if name not in from_environment})


_apply({name: from_environment.get(name, option.default) for name, option in _OPTIONS.items()})
