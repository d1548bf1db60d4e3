"""An operation in two halves, and the request that leads from the first to the second.

The ticket is a float32, so JAX differentiates it: its tangent is the ticket of the tangents'
request. The transpose of a wait is then a start and that of a start is a wait, so the backward pass
overlaps as the forward pass does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._call import Origin
from jaxmpi._eager import dispatch
from jaxmpi._leaves import Leaves, Outline
from jaxmpi._operation import Arrays, Operation, Run, Type, Types
from jaxmpi._primitive import bind

RECEIPT = Type((4,), np.dtype(np.int32))
NO_ADDRESSES = np.array([_core.NOBODY, _core.ANY_TAG] * 2, np.int32)


def inexact(types: Types) -> tuple[Type, ...]:
    return tuple(x for x in types if jnp.issubdtype(x.dtype, jnp.inexact))


@dataclass(frozen=True)
class Halves:
    """What the halves need to know of their blocking twin. The defaults suit a collective that is
    its own adjoint."""

    twin: Any
    sent: tuple[Type, ...]  # the twin's leaves, without the axes of vmap

    def received(self) -> Types:
        return self.twin.results(self.sent)

    def carries_leaves(self) -> bool:
        """Whether the wait needs the leaves again, and can write its results over them."""
        return False

    def for_tangents(self) -> Self:
        return replace(self, sent=inexact(self.sent))

    def for_cotangents(self) -> Self:
        return self.for_tangents()

    def addresses_of_tangents(self, addresses: Any, receipt: Any, *, matched: bool) -> Any:
        return addresses

    def addresses_of_cotangents(self, addresses: Any, *, matched: bool) -> Any:
        return addresses

    def finish(self, origin: Origin, results: Arrays, kept: Arrays, like: Leaves) -> Arrays:
        return results


@dataclass(frozen=True)
class _Half(Operation):
    """Its control holds the addresses, and its last result is a receipt."""

    halves: Halves
    batch: tuple[int, ...] = ()

    def _batched(self, types: Types) -> Types:
        return [Type(self.batch + shape, dtype) for shape, dtype in types]

    def attributes(self, leaves: Types) -> Sequence[int]:
        return self.halves.twin.attributes(self._batched(self.halves.sent))

    def describe(self, leaves: Types) -> str:
        return self.halves.twin.describe(self._batched(self.halves.sent))

    def communicator_name(self) -> int:
        return self.halves.twin.communicator_name()

    def is_same_on_all_ranks(self) -> bool:
        return self.halves.twin.is_same_on_all_ranks()

    def batched(self, size: int) -> Operation:
        return replace(self, batch=(size, *self.batch))

    def unbatched_results(self) -> int:
        return 1

    def tangents(self, run: Run, tangents: Arrays, controls: Arrays, results: Arrays) -> Arrays:
        halves = self.halves
        addresses = halves.addresses_of_tangents(
            controls[0], results[-1], matched=self.ends_request
        )
        return run(replace(self, halves=halves.for_tangents()), tangents, addresses)[:-1]

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        other = (_Wait if self.starts_request else _Start)(
            self.comm, self.halves.for_cotangents(), self.batch
        )
        addresses = self.halves.addresses_of_cotangents(*controls, matched=self.ends_request)
        return run(other, cotangents, addresses)[:-1]


@dataclass(frozen=True)
class _Start(_Half):
    starts_request = True

    @property
    def target(self) -> str:  # type: ignore[override]
        return f"{self.halves.twin.target}_start"

    def results(self, leaves: Types) -> Types:
        carried = leaves if self.halves.carries_leaves() else ()
        return [*carried, Type(self.batch, np.dtype(np.float32)), RECEIPT]


@dataclass(frozen=True)
class _Wait(_Half):
    ends_request = True

    @property
    def target(self) -> str:  # type: ignore[override]
        return f"{self.halves.twin.target}_wait"

    def results(self, leaves: Types) -> Types:
        return [*self._batched(self.halves.received()), RECEIPT]

    def in_place(self, leaves: Types) -> Sequence[bool]:
        return [True] * (len(leaves) - 1) + [False]

    def is_lopsided(self) -> bool:
        return self.halves.twin.is_lopsided()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Request:
    """A non-blocking call that has started. It is a pytree, so a loop can carry it."""

    _leaves: list[Any]  # those that are carried, then the ticket
    _addresses: Any
    _kept: list[Any]  # for `Halves.finish`
    _halves: Halves = field(metadata={"static": True})
    _name: str = field(metadata={"static": True})
    _outline: Outline = field(metadata={"static": True})
    _report: Callable[[Any, Any], None] | None = field(metadata={"static": True}, default=None)

    def wait(self) -> Any:
        """What the blocking call would have returned. Call it exactly once."""
        comm = self._halves.twin.comm.check_open()
        plain = replace(self, _report=None) if self._report else self
        result, receipt = dispatch(comm, _wait, None, plain)
        if self._report:
            self._report(result, receipt)
        return result

    def __repr__(self) -> str:
        return f"Request({self._name})"


def start(
    halves: Halves,
    origin: Origin,
    arrays: Arrays,
    like: Leaves,
    addresses: Any = NO_ADDRESSES,
    anchors: Arrays = (),
    kept: Arrays = (),
) -> Request:
    """`like` is what the result resembles."""
    *leaves, _ = bind(_Start(halves.twin.comm, halves), origin, arrays, [addresses], anchors)
    return Request(leaves, addresses, list(kept), halves, origin.name, like.outline())


def _wait(_: None, request: Request) -> tuple[Any, Any]:
    if np.shape(request._leaves[-1]):
        raise ValueError(
            f"this is a stack of {request._name} requests; wait for each where it was started, "
            "inside the vmap or the loop"
        )
    halves, origin = request._halves, Origin(f"wait for {request._name}")
    operation = _Wait(halves.twin.comm, halves)
    *results, receipt = bind(operation, origin, request._leaves, [request._addresses])
    like = Leaves.from_outline(request._outline)
    return like.rebuild(halves.finish(origin, results, request._kept, like)), receipt
