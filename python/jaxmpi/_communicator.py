"""Groups of ranks."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, Self, TypeAlias

from jaxmpi import _core
from jaxmpi._mpi import MPI, handle_of
from jaxmpi._names import stable_name
from jaxmpi._node import Node, find_node
from jaxmpi._options import settings
from jaxmpi._waiting import wait_for_programs

_made_with_members: Counter[int] = Counter()
_open: dict[int, "Communicator"] = {}


def _next_name(comm: MPI.Comm, kind: str) -> int:
    """The same in every run of a job, so that compiled programs can be kept."""
    group, everyone = comm.group, MPI.COMM_WORLD.group
    members = stable_name(kind, group.Translate_ranks(None, everyone))
    group.Free()
    everyone.Free()
    _made_with_members[members] += 1
    return stable_name(members, _made_with_members[members])


def _check_intracommunicator(comm: object, expected: str) -> None:
    if not isinstance(comm, MPI.Comm) or (comm and comm.Is_inter()):
        raise TypeError(f"comm is {comm!r}; it must be {expected}")
    if not comm:
        raise ValueError("comm is MPI.COMM_NULL: it has been freed, or this rank is not a member")


class Communicator:
    """A private copy of an mpi4py intracommunicator. All its ranks must make it together.

    It belongs to one thread at a time.
    """

    rank: int
    size: int
    mpi: MPI.Intracomm

    def __init__(self, comm: MPI.Intracomm) -> None:
        _check_intracommunicator(comm, "an mpi4py intracommunicator")
        wait_for_programs()
        self._describe(comm, "private")
        self._connect(comm)

    def _describe(self, comm: MPI.Intracomm, kind: str) -> None:
        self.rank, self.size = comm.rank, comm.size
        self.name = self.message_name = _next_name(comm, kind)  # what compiled programs call it
        self.eager_programs: dict[Any, Callable[..., Any]] = {}
        self._node: Node | None = None
        _open[self.name] = self

    def _connect(self, comm: MPI.Intracomm) -> None:
        self.mpi = comm.Dup()
        self.mpi.Set_errhandler(MPI.ERRORS_RETURN)
        node = self._node = find_node(self.mpi, _is_crowded())
        _core.open_communicator(
            name=self.name,
            rank=self.rank,
            node_of=node.node_of,
            everyone=handle_of(self.mpi),
            leaders=handle_of(node.leaders),
            segments=node.segments(),
            chunk_bytes=node.chunk_bytes,
            crowded=node.crowded,
        )

    @property
    def node(self) -> Node:
        if self._node is None:
            raise ValueError("wrap the mpi4py communicator in jm.Communicator to ask about nodes")
        return self._node

    @property
    def node_rank(self) -> int:
        """This rank's place among those of the communicator that share its node."""
        return self.node.rank

    @property
    def node_size(self) -> int:
        return self.node.size

    def _derive(self, make: Callable[[MPI.Intracomm], MPI.Comm]) -> "Communicator | None":
        self.check_open()
        wait_for_programs()
        comm = make(self.mpi)
        if not comm:
            return None
        derived = Communicator(MPI.Intracomm(comm))
        comm.Free()
        return derived

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """One communicator for each color, ordered by key. A color of None joins none."""
        joins = color is not None and color != MPI.UNDEFINED
        number = operator.index(color) if color is not None and joins else MPI.UNDEFINED
        if joins and not 0 <= number < 2**31:
            raise ValueError(f"color is {color}; it must be None or from 0 to 2**31 - 1")
        return self._derive(lambda comm: comm.Split(number, operator.index(key)))

    def dup(self) -> "Communicator":
        """The same ranks, with messages and an order of calls of their own."""
        self.check_open()
        return Communicator(self.mpi)

    def free(self) -> None:
        """Releases the communicator, on all its ranks together. Any later use is an error."""
        if self is world and not settings["coupled"]:
            raise ValueError("jm.world cannot be freed")
        self.check_open()
        wait_for_programs()
        self.close()
        if self._node is not None:
            self._node.free()
            self.mpi.Free()

    def close(self) -> None:
        """Ends the core's use of the MPI objects."""
        for name in {self.name, self.message_name}:
            _core.close_communicator(name)
        self.eager_programs.clear()
        del _open[self.name]

    def check_open(self) -> Self:
        if self.name not in _open:
            raise ValueError("the communicator has been freed")
        return self

    def __repr__(self) -> str:
        return f"Communicator(rank={self.rank}, size={self.size})"

    def __deepcopy__(self, _: object) -> Self:
        return self


class _Adopted(Communicator):
    """An mpi4py communicator that was passed as `comm=`.

    Not all its ranks need be here, so it gets its private copy only when its first collective runs,
    and point-to-point messages go on the original, under the highest tags.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._describe(comm, "adopted")
        self.message_name = stable_name(self.name)
        self.mpi = original = MPI.Intracomm(comm)  # stays valid while Free() nulls the user's
        _core.open_on_first_use(self.name, lambda: self._connect(original))
        _core.open_communicator(
            name=self.message_name,
            rank=self.rank,
            node_of=list(range(self.size)),
            everyone=handle_of(comm),
            crowded=_is_crowded(),
            first_tag=MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) - 32767,  # type: ignore[operator]
        )


def _is_crowded() -> bool:
    return any(comm._node and comm._node.crowded for comm in _open.values())


def _release_adopted(_comm: MPI.Comm, _key: int, adopted: Communicator) -> None:
    if adopted.name in _open:
        adopted.free()


_ADOPTED = MPI.Comm.Create_keyval(delete_fn=_release_adopted)

Comm: TypeAlias = Communicator | MPI.Comm | None


def resolve(comm: Comm) -> Communicator:
    """The communicator that a `comm=` argument stands for."""
    if comm is None:
        return world
    if isinstance(comm, Communicator):
        return comm.check_open()
    if comm == MPI.COMM_WORLD and not settings["coupled"]:
        return world
    _check_intracommunicator(comm, "a jm.Communicator or an mpi4py intracommunicator")
    adopted = comm.Get_attr(_ADOPTED)
    if not isinstance(adopted, Communicator):
        adopted = _Adopted(MPI.Intracomm(comm))
        comm.Set_attr(_ADOPTED, adopted)
    return adopted


def close_all() -> None:
    for comm in list(_open.values()):
        comm.close()


# In a coupled job other ranks may never import jaxmpi, so nothing here may wait for them.
world = Communicator(MPI.COMM_SELF if settings["coupled"] else MPI.COMM_WORLD)
