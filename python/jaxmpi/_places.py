"""The user's line of source, which messages and statistics name."""

import contextlib
import functools
import os
import sys
from collections import defaultdict
from types import CodeType, FrameType
from typing import NamedTuple

import jax

from jaxmpi import _core
from jaxmpi._names import stable_name

_LIBRARIES = (
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(jax.__file__) + os.sep,
    contextlib.__file__,
    "<frozen ",
)


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


# Below one of these, the program that is being traced serves many lines.
boundaries: set[CodeType] = set()


@functools.cache
def _is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def user_frame(depth: int = 1) -> FrameType:
    frame = sys._getframe(depth)
    while _is_library(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    return frame


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def current_line() -> Line | None:
    frame = sys._getframe(2)  # past a dataclass's __init__, which has no file
    while _is_library(frame.f_code.co_filename) and frame.f_back:
        if frame.f_code in boundaries:
            return None
        frame = frame.f_back
    return line_of(frame)


_lines_like: defaultdict[tuple[str, int], dict[Line, int]] = defaultdict(dict)


def place_of(line: Line | None, signature: int) -> int:
    """A number for a call's line that stays the same when lines move, as the cache needs.

    It is 0 in an eager program.
    """
    if line is None:
        return 0
    places = _lines_like[line.function, signature]
    if line not in places:
        places[line] = stable_name(line.function, signature, len(places))
        _core.name_place(places[line], str(line))
    return places[line]
