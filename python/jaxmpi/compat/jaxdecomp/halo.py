"""jaxDecomp's halo exchange."""

from typing import Any

import jax

from jaxmpi.compat.jaxdecomp._constants import check_backend
from jaxmpi.compat.jaxdecomp._pencils import settled
from jaxmpi.compat.jaxdecomp.typing import HaloExtentType, Periodicity
from jaxmpi.sharded._dispatch import dispatch
from jaxmpi.sharded._halo import exchange
from jaxmpi.sharded._specs import Placement, grid_of


def _exchange(x: Any, placement: Placement, extents: HaloExtentType, periods: Periodicity) -> Any:
    if x.ndim > 3:  # so that nothing is assumed about how the batch is split
        member = placement._replace(spec=placement.spec[1:])
        return jax.vmap(lambda field: _exchange(field, member, extents, periods))(x)
    placement = settled(x, placement)
    grid = grid_of(placement.mesh, placement.spec)
    widths = tuple(w * (parts > 1) for w, parts in zip((*extents, 0), grid, strict=True))
    return exchange(x, placement, "update_halo", widths, (*periods, True), None, clears_walls=True)


def halo_exchange(
    x: Any, halo_extents: HaloExtentType, halo_periods: Periodicity, backend: str = "jax"
) -> Any:
    """Refreshes each shard's ghosts along the first two axes, where these are split. Ghosts past
    a wall become zeros."""
    check_backend(backend)
    if len(halo_extents) != 2 or len(halo_periods) != 2:
        raise ValueError(
            f"halo_extents is {halo_extents} and halo_periods is {halo_periods}; each must have "
            "2 entries"
        )
    return dispatch(_exchange, x, tuple(halo_extents), tuple(halo_periods))
