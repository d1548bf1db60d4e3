"""`isend`, `irecv` and `iallreduce`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxmpi import _core
from jaxmpi._anchor import anchors_for
from jaxmpi._call import Origin
from jaxmpi._collective import Collective, Kind
from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._eager import dispatch
from jaxmpi._leaves import Leaves, hide_unread
from jaxmpi._messages import (
    ANY_SOURCE,
    ANY_TAG,
    Message,
    check_status,
    checked_addresses,
    derivative_addresses,
    fill_status,
    reversed_addresses,
)
from jaxmpi._mpi import MPI
from jaxmpi._nonlinear import needs_own_derivative, reduce_nonlinearly
from jaxmpi._operation import Arrays, Type, Types
from jaxmpi._reducers import Reducer, reducer_for
from jaxmpi._reductions import Op, prepare
from jaxmpi._request import Halves, Request, inexact, start


@dataclass(frozen=True)
class _MessageHalves(Halves):
    def received(self) -> Types:
        return self.twin.incoming

    def for_tangents(self) -> Self:
        return replace(self, twin=self.twin.for_tangents(), sent=inexact(self.sent))

    def for_cotangents(self) -> Self:
        twin = self.twin.for_cotangents(self.sent)
        return replace(self, twin=twin, sent=inexact(self.twin.incoming))

    def addresses_of_tangents(self, addresses: Any, receipt: Any, *, matched: bool) -> Any:
        sends, receives = bool(inexact(self.sent)), bool(inexact(self.twin.incoming))
        if receives and not matched:
            return jnp.asarray(addresses).at[3].set(_core.TAG_TO_FOLLOW)
        return derivative_addresses(addresses, receipt, sends=sends, receives=receives)

    def addresses_of_cotangents(self, addresses: Any, *, matched: bool) -> Any:
        return reversed_addresses(addresses) if matched else jnp.roll(addresses, 2)


def _start_message(static: tuple[Communicator, str], x: Any, like: Any, addresses: Any) -> Request:
    comm, name = static
    outgoing, incoming = Leaves(x), Leaves(like, "like", readable=False)
    twin = Message(comm, tuple(map(Type.of, incoming.arrays)))
    halves = _MessageHalves(twin, tuple(map(Type.of, outgoing.arrays)))
    anchors = anchors_for(incoming.arrays)
    return start(halves, Origin(name), outgoing.arrays, incoming, addresses, anchors)


def isend(x: Any, dest: Any, *, tag: Any = 0, comm: Comm = None) -> Request:
    """Starts `send`, and waits for nobody."""
    comm = resolve(comm)
    addresses = checked_addresses(comm, dest=dest, tag=tag)
    return dispatch(comm, _start_message, (comm, "isend"), x, None, addresses)


def irecv(
    like: Any,
    source: Any = ANY_SOURCE,
    *,
    tag: Any = ANY_TAG,
    status: MPI.Status | None = None,
    comm: Comm = None,
) -> Request:
    """Starts `recv`. Receives match messages in the order in which they start."""
    comm = resolve(comm)
    check_status(status)
    addresses = checked_addresses(comm, source=source, recv_tag=tag)
    request = dispatch(comm, _start_message, (comm, "irecv"), None, hide_unread(like), addresses)
    return request if status is None else replace(request, _report=partial(fill_status, status))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _reduced(operation: Collective, origin: Origin, leaves: Arrays, results: Arrays) -> Arrays:
    """`results`, with the derivative that the blocking reduction of `leaves` has."""
    return results


@_reduced.defjvp
def _jvp(operation: Collective, origin: Origin, primals: Arrays, tangents: Arrays) -> Any:
    def blocking(leaves: Arrays) -> Arrays:
        return reduce_nonlinearly(operation, origin, leaves, [])

    return jax.jvp(blocking, primals[:1], tangents[:1])


@dataclass(frozen=True)
class _AllreduceHalves(Halves):
    def finish(self, origin: Origin, results: Arrays, kept: Arrays, like: Leaves) -> Arrays:
        if self.twin.reducer.logical:
            return [y.astype(x.dtype) for x, y in zip(like.arrays, results, strict=True)]
        return _reduced(self.twin, origin, kept, results) if kept else results

    def for_tangents(self) -> Self:
        self.twin.check_linear()
        return super().for_tangents()


def _start_allreduce(static: tuple[Communicator, Reducer], x: Any) -> Request:
    comm, reducer = static
    leaves = Leaves(x)
    arrays = prepare(reducer, leaves)
    halves = _AllreduceHalves(
        Collective(comm, Kind.allreduce, reducer), tuple(map(Type.of, arrays))
    )
    origin = leaves.origin("iallreduce")
    if needs_own_derivative(reducer, arrays):
        return start(halves, origin, jax.lax.stop_gradient(arrays), leaves, kept=arrays)
    return start(halves, origin, arrays, leaves)


def iallreduce(x: Any, op: Op = "sum", *, comm: Comm = None) -> Request:
    """Starts `allreduce`. All ranks must start it, and await it, at the same point."""
    comm = resolve(comm)
    return dispatch(comm, _start_allreduce, (comm, reducer_for(op)), x)
