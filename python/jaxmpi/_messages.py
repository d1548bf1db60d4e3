"""Point-to-point messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._anchor import anchors_for
from jaxmpi._call import Origin
from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._core import Channel
from jaxmpi._eager import dispatch, kept_on_device
from jaxmpi._integers import LARGEST, control, known_integer, known_rank
from jaxmpi._jax import core, is_eager
from jaxmpi._leaves import Leaves, hide_unread
from jaxmpi._mpi import MPI
from jaxmpi._operation import Arrays, Operation, Run, Type, Types
from jaxmpi._primitive import bind
from jaxmpi._request import RECEIPT, inexact

ANY_SOURCE: int = _core.ANY_SOURCE
ANY_TAG: int = _core.ANY_TAG
_TRANSPOSES = {Channel.user: Channel.transposed_user, Channel.tangent: Channel.cotangent}
_TRANSPOSES |= {transposed: channel for channel, transposed in _TRANSPOSES.items()}


@dataclass(frozen=True)
class Message(Operation):
    """Sends its leaves while it receives others.

    Its control is {dest, tag, source, tag}. Its last result is a receipt: the source and tag
    that it matched, then the tags for the derivatives of what it received and of what it sent.
    """

    incoming: tuple[Type, ...]
    channel: Channel = Channel.user

    target = "jaxmpi_message"

    def results(self, leaves: Types) -> Types:
        return [*self.incoming, RECEIPT]

    def attributes(self, leaves: Types) -> Sequence[int]:
        return (self.channel.value,)

    def describe(self, leaves: Types) -> str:
        return super().describe(leaves or self.incoming)

    def communicator_name(self) -> int:
        return self.comm.message_name

    def in_place(self, leaves: Types) -> Sequence[bool]:
        return [tuple(leaves) == self.incoming and not self.comm.spans_nodes] * len(leaves)

    def is_lopsided(self) -> bool:
        return True

    def tangents(self, run: Run, tangents: Arrays, controls: Arrays, results: Arrays) -> Arrays:
        addresses = derivative_addresses(
            controls[0], results[-1], sends=bool(tangents), receives=bool(inexact(self.incoming))
        )
        return run(self.for_tangents(), tangents, addresses)[:-1]

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        return run(self.for_cotangents(leaves), cotangents, reversed_addresses(*controls))[:-1]

    def for_tangents(self) -> "Message":
        return Message(self.comm, inexact(self.incoming), Channel.tangent)

    def for_cotangents(self, sent: Types) -> "Message":
        return Message(self.comm, inexact(sent), _TRANSPOSES[self.channel])

    def batched(self, size: int) -> Operation:
        incoming = tuple(Type((size, *shape), dtype) for shape, dtype in self.incoming)
        return replace(self, incoming=incoming)

    def unbatched_results(self) -> int:
        return 1


def derivative_addresses(addresses: Any, receipt: Any, *, sends: bool, receives: bool) -> Any:
    """A side that holds only integers has no derivative, and its peer expects none."""
    to = (addresses[0], receipt[3]) if sends else (_core.NOBODY, ANY_TAG)
    source = (receipt[0], receipt[2]) if receives else (_core.NOBODY, ANY_TAG)
    return jnp.array([*to, *source], np.int32)


def reversed_addresses(addresses: Any) -> Any:
    if not isinstance(addresses, core.Tracer) and np.asarray(addresses)[2] == ANY_SOURCE:
        raise ValueError("linear_transpose of a receive needs its source, not ANY_SOURCE")
    return jnp.roll(addresses, 2)


def _checked_peer(argument: str, peer: Any, comm: Communicator) -> Any:
    if peer is None:
        return _core.NOBODY
    if argument == "source" and type(peer) is int and peer == ANY_SOURCE:
        return peer
    hint = ", jm.ANY_SOURCE, or None" if argument == "source" else ", or None"
    known = known_rank(argument, peer, comm, f"{hint} for nobody")
    return peer if known is None else known


def _checked_tag(tag: Any, may_be_any: bool = False) -> Any:
    known = known_integer("tag", tag)
    if known is not None and not (0 <= known <= LARGEST or (may_be_any and known == ANY_TAG)):
        raise ValueError(
            f"tag is {tag}; it must be from 0 to {LARGEST}{', or jm.ANY_TAG' * may_be_any}"
        )
    return tag if known is None else known


def checked_addresses(
    comm: Communicator,
    *,
    dest: Any = None,
    tag: Any = 0,
    source: Any = None,
    recv_tag: Any = ANY_TAG,
) -> Any:
    """The control of a `Message`."""
    addresses = (
        _checked_peer("dest", dest, comm),
        _checked_tag(tag),
        _checked_peer("source", source, comm),
        _checked_tag(recv_tag, may_be_any=True),
    )
    return kept_on_device(addresses) if is_eager() else control(*addresses)


def _exchange(static: tuple[Communicator, str], x: Any, like: Any, addresses: Any) -> Any:
    comm, name = static
    outgoing, incoming = Leaves(x), Leaves(like, "like", readable=False)
    operation = Message(comm, tuple(map(Type.of, incoming.arrays)))
    anchors = anchors_for(incoming.arrays)
    *results, receipt = bind(operation, Origin(name), outgoing.arrays, [addresses], anchors)
    return incoming.rebuild(results), receipt


def check_status(status: Any) -> None:
    if not (status is None or isinstance(status, MPI.Status)):
        raise TypeError(f"status is {status!r}; it must be an MPI.Status or None")


def fill_status(status: MPI.Status, like: Any, receipt: Any) -> None:
    size = sum(array.size * array.dtype.itemsize for array in Leaves(like).arrays)

    def fill(found: Any) -> None:
        source, tag = np.asarray(found)[:2].tolist()
        arrived = source != _core.NOBODY
        status.source = source if arrived else MPI.PROC_NULL
        status.tag = tag if arrived else MPI.ANY_TAG
        status.Set_elements(MPI.BYTE, size * arrived)

    if isinstance(receipt, core.Tracer):
        jax.debug.callback(fill, receipt)
    else:
        fill(receipt)


def _message(comm: Comm, name: str, x: Any, like: Any, status: Any, **addresses: Any) -> Any:
    comm = resolve(comm)
    check_status(status)
    checked = checked_addresses(comm, **addresses)
    y, receipt = dispatch(comm, _exchange, (comm, name), x, hide_unread(like), checked)
    if status is not None:
        fill_status(status, y, receipt)
    return y


def send(x: Any, dest: Any, *, tag: Any = 0, comm: Comm = None) -> None:
    """Sends `x` to rank `dest`, or to nobody if that is None. It may wait for the receive."""
    _message(comm, "send", x, None, None, dest=dest, tag=tag)


def recv(
    like: Any,
    source: Any = ANY_SOURCE,
    *,
    tag: Any = ANY_TAG,
    status: MPI.Status | None = None,
    comm: Comm = None,
) -> Any:
    """The next matching message, which must have the sizes and dtypes of `like`.

    It is differentiated when `like` depends on what is being differentiated.
    """
    return _message(comm, "recv", None, like, status, source=source, recv_tag=tag)


def sendrecv(
    x: Any,
    like: Any,
    *,
    dest: Any,
    source: Any,
    tag: Any = 0,
    recv_tag: Any = ANY_TAG,
    status: MPI.Status | None = None,
    comm: Comm = None,
) -> Any:
    """Sends `x` under `tag` while it receives under `recv_tag`, so a ring cannot hang."""
    return _message(
        comm, "sendrecv", x, like, status, dest=dest, tag=tag, source=source, recv_tag=recv_tag
    )
