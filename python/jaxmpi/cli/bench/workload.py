"""What a module must provide to add operations to `jaxmpi bench`.

Write `workload(name, size, dtype) -> Workload` in a module of this package, and add a row to
`MODULES` in `__init__.py`. The function may be collective, and allocates no large array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    size: int  # the bytes really used, nearest below those asked for; the same on all ranks
    make_input: Callable[[], Any]  # does not communicate
    function: Callable[[Any], Any]  # is timed, under jm.jit
    is_right: Callable[[Any], bool]  # judges this rank's result
    bus_factor: float  # bus bandwidth over throughput
    buffers: float = 3  # a rank's peak memory over `size`, set-up and check included
    in_place: bool = False  # the input is donated, and each result is the next call's input
