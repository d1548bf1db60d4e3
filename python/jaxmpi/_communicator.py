"""Groups of ranks."""

import operator
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeAlias

from jaxmpi import _core, _watch
from jaxmpi._mpi import MPI, handle_of
from jaxmpi._names import stable_name
from jaxmpi._node import Node, find_node
from jaxmpi._options import settings
from jaxmpi._places import current_line
from jaxmpi._waiting import wait_for_programs

_made_with_members: Counter[int] = Counter()
_open: dict[int, "Communicator"] = {}
_EVERYONE = MPI.COMM_WORLD.group


def _next_name(comm: MPI.Comm, kind: str) -> int:
    """The same in every run of a job, so that compiled programs can be kept."""
    members = stable_name(kind, _watch.ranks_in(_EVERYONE, comm))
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
        self._connect(comm, f"jm.Communicator at {current_line()}")

    def _describe(self, comm: MPI.Intracomm, kind: str) -> None:
        self._enrol(comm.rank, comm.size, _next_name(comm, kind))

    def _enrol(self, rank: int, size: int, name: int) -> None:
        self.rank, self.size = rank, size
        self.name = self.message_name = name  # what compiled programs call it
        self.eager_programs: dict[Any, Callable[..., Any]] = {}
        self._node: Node | None = None
        _open[self.name] = self

    def _connect(self, comm: MPI.Intracomm, what: str) -> None:
        with _watch.gathering(comm, what):
            self.mpi = comm.Dup()
        _watch.start(self.mpi)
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
            id=self.mpi.bcast(self.name),
            members=_watch.members_of(comm),
            can_lend=node.can_lend,
            spools=node.spools,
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

    @property
    def spans_nodes(self) -> bool:
        """As far as is known. MPI cannot swap arrays in place, whereas shared memory can."""
        return self._node is not None and self._node.size < self.size

    def collectively(self, what: str) -> AbstractContextManager[None]:
        """A context for collective mpi4py calls on `self.mpi`, checked as ours are."""
        self.check_open()
        wait_for_programs()
        return _watch.collective(self.name, what)

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """One communicator for each color, ordered by key. A color of None joins none."""
        joins = color is not None and color != MPI.UNDEFINED
        number = operator.index(color) if color is not None and joins else MPI.UNDEFINED
        if joins and not 0 <= number < 2**31:
            raise ValueError(f"color is {color}; it must be None or from 0 to 2**31 - 1")
        key = operator.index(key)
        with self.collectively("split"):
            part = self.mpi.Split(number, key)
        if not part:
            return None
        private = Communicator(MPI.Intracomm(part))
        part.Free()
        return private

    def dup(self) -> "Communicator":
        """The same ranks, with messages and an order of calls of their own."""
        with self.collectively("dup"):
            self.mpi.Barrier()
        return Communicator(self.mpi)

    def free(self) -> None:
        """Releases the communicator, on all its ranks together. Any later use is an error."""
        if self is world and not settings["coupled"]:
            raise ValueError("jm.world cannot be freed")
        self.check_open()
        wait_for_programs()
        self._close("free", at_exit=False)
        if self._node is not None:
            self._node.free()
            self.mpi.Free()

    def _close(self, what: str, at_exit: bool) -> None:
        """Ends the core's use of the MPI objects."""
        with _watch.collective(self.name, what, not at_exit) if self._node else nullcontext():
            for name in {self.name, self.message_name}:
                _core.close_communicator(name, at_exit)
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
        first_use = f"the first collective on the mpi4py communicator of {current_line()}"
        _core.open_on_first_use(self.name, lambda: self._connect(original, first_use))
        _core.open_communicator(
            name=self.message_name,
            rank=self.rank,
            node_of=list(range(self.size)),
            everyone=handle_of(comm),
            crowded=_is_crowded(),
            first_tag=MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) - 32767,  # type: ignore[operator]
            id=stable_name("messages", _watch.members_of(comm)),
            members=_watch.members_of(comm),
            has_collectives=False,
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
        comm._close("exited (its program ended, or called sys.exit)", at_exit=True)


# In a coupled job other ranks may never import jaxmpi, so nothing here may wait for them.
world = Communicator(MPI.COMM_SELF if settings["coupled"] else MPI.COMM_WORLD)
