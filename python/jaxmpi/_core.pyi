from collections.abc import Callable, Sequence
from enum import IntEnum

class Collective(IntEnum):
    allreduce = 0
    reduce = 1
    reduce_scatter = 2
    scan = 3
    exclusive_scan = 4
    barrier = 5
    bcast = 6
    allgather = 7
    gather = 8
    scatter = 9
    alltoall = 10
    shift = 11
    open_shift = 12
    permute = 13

class Layout:
    def __init__(
        self, shape: Sequence[int], grid: Sequence[int], splits: Sequence[Sequence[int] | None]
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def words(self) -> tuple[int, ...]: ...
    def gathered(self, root: int) -> Layout: ...
    def replicated(self) -> Layout: ...
    def block_lengths(self, axis: int) -> tuple[int, ...]: ...
    def coordinates(self, rank: int) -> tuple[int, ...]: ...
    def block_start(self, rank: int) -> tuple[int, ...]: ...
    def block_shape(self, rank: int) -> tuple[int, ...]: ...

def candidate_grids(shape: Sequence[int], ranks: int, wanted: Sequence[int]) -> list[list[int]]: ...

REDUCTIONS: list[str]
DTYPES: list[str]
NOBODY: int
ANY_SOURCE: int
ANY_TAG: int
MOST_NODE_RANKS: int

def handlers() -> dict[str, object]: ...
def bind_mpi(
    module_path: str,
    pointer_handles: bool,
    in_place: int,
    any_source: int,
    sum: int,
    datatypes: Sequence[int],
) -> None: ...
def segment_bytes(node_size: int, chunk_bytes: int) -> int: ...
def open_communicator(
    name: int,
    rank: int,
    node_of: Sequence[int],
    everyone: int,
    leaders: int = 0,
    segments: Sequence[int] = (),
    chunk_bytes: int = 0,
    crowded: bool = False,
    first_tag: int = 0,
) -> None: ...
def open_on_first_use(name: int, open: Callable[[], None]) -> None: ...
def close_communicator(name: int) -> None: ...
def add_user_operator(name: int, address: int) -> None: ...
def take_error() -> str | None: ...
def set_node_local(on: bool) -> None: ...
def set_mpi_message_bytes(size: int) -> None: ...
