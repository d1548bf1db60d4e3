"""How much memory a rank may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# By the controllers that /proc/self/cgroup lists; version 2 lists none.
_LIMIT_FILES = {
    "": ("/sys/fs/cgroup", "memory.max"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


def _cgroup_limits() -> Iterator[int]:
    """Containers and batch systems give a job less than the node has."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in _LIMIT_FILES:
                root, name = _LIMIT_FILES[controllers]
                for directory in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):  # not mounted here, or "max"
                        yield int(Path(f"{root}{directory}", name).read_text())


def free_bytes(ranks_on_node: int) -> int:
    """This rank's even share of what is free on its node."""
    held = psutil.Process().memory_info().rss * ranks_on_node
    limits = [psutil.virtual_memory().available, *(limit - held for limit in _cgroup_limits())]
    return max(min(limits), 0) // ranks_on_node
