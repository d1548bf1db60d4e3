"""The uneven exchanges as operations. Rows lie along axis 0, and ranks differ in how many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import jax
import numpy as np

from jaxmpi._collective import Collective, Kind
from jaxmpi._operation import Arrays, Operation, Run, Type, Types

_INT32 = np.dtype(np.int32)


@dataclass(frozen=True)
class _RowExchange(Operation):
    rows_in: int
    rows_out: int

    def results(self, leaves: Types) -> Types:
        return [Type((self.rows_out, *shape[1:]), dtype) for shape, dtype in leaves]

    def attributes(self, leaves: Types) -> Sequence[int]:
        return [prod(shape[1:]) * dtype.itemsize for shape, dtype in leaves]

    def describe(self, leaves: Types) -> str:
        return ", ".join(
            f"{dtype}[{','.join(['rows', *map(str, shape[1:])])}]" for shape, dtype in leaves
        )

    def batch_axes(self) -> tuple[int, int]:
        return 1, 1


@dataclass(frozen=True)
class _KnownCounts(_RowExchange):
    counts: tuple[int, ...]

    def attributes(self, leaves: Types) -> Sequence[int]:
        return [*super().attributes(leaves), *self.counts]

    def describe(self, leaves: Types) -> str:
        return f"{super().describe(leaves)} counts={list(self.counts)}"


class Allgatherv(_KnownCounts):
    target = "jaxmpi_allgatherv"

    def is_same_on_all_ranks(self) -> bool:
        return True

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        start = sum(self.counts[: self.comm.rank])
        sums = run(Collective(self.comm, Kind.allreduce), cotangents)
        return [jax.lax.slice_in_dim(whole, start, start + self.rows_in) for whole in sums]


class Gatherv(_KnownCounts):
    """Its control holds the root."""

    target = "jaxmpi_gatherv"

    def is_lopsided(self) -> bool:
        return True

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        adjoint = Scatterv(self.comm, self.rows_out, self.rows_in, self.counts)
        return run(adjoint, cotangents, *controls)


class Scatterv(_KnownCounts):
    """Its control holds the root."""

    target = "jaxmpi_scatterv"

    def is_lopsided(self) -> bool:
        return 0 in self.counts

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        adjoint = Gatherv(self.comm, self.rows_out, self.rows_in, self.counts)
        return run(adjoint, cotangents, *controls)


@dataclass(frozen=True)
class Routing(_RowExchange):
    """Its control says where rows go, and its last result how many have come.

    The adjoint works the paths out again from the control, so it needs nothing else to be saved.
    """

    backward: bool = False

    can_overflow = True

    def attributes(self, leaves: Types) -> Sequence[int]:
        sides = (self.rows_out, self.rows_in) if self.backward else (self.rows_in, self.rows_out)
        return [*super().attributes(leaves), *sides, self.backward]

    def unbatched_results(self) -> int:
        return 1

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        adjoint = replace(
            self, rows_in=self.rows_out, rows_out=self.rows_in, backward=not self.backward
        )
        return run(adjoint, cotangents, *controls)[:-1]


class Alltoallv(Routing):
    target = "jaxmpi_alltoallv"

    def results(self, leaves: Types) -> Types:
        return [*super().results(leaves), Type((self.comm.size,), _INT32)]


class Route(Routing):
    target = "jaxmpi_route"

    def results(self, leaves: Types) -> Types:
        return [*super().results(leaves), Type((), _INT32)]
