"""Between a rank's block and a global `jax.Array`."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxmpi._box_exchange import block_starts
from jaxmpi._collectives import permute
from jaxmpi._communicator import Communicator
from jaxmpi._decomposition import Decomposition, redistribute
from jaxmpi._jax import core, is_eager
from jaxmpi._leaves import Leaves

Box = tuple[tuple[int, int], ...]  # where it starts and stops along each axis


@cache
def _devices_of(comm: Communicator) -> tuple[Any, ...]:
    """The first of each rank."""
    if comm.size == 1:
        return (jax.local_devices()[0],)
    if jax.process_count() == 1:
        raise RuntimeError("a global array needs jax.distributed: call jm.init_distributed() first")
    with comm.collectively("the first conversion of a global array"):
        processes = comm.mpi.allgather(jax.process_index())
    return tuple(jax.local_devices(process)[0] for process in processes)


def _check_concrete(function: str, tree: Any) -> None:
    if not is_eager() or any(isinstance(x, core.Tracer) for x in jax.tree.leaves(tree)):
        raise TypeError(
            f"{function} is being traced, but a compiled program has either a rank's arrays or "
            "global ones. Convert outside it, or reach the blocks through jax.shard_map"
        )


def to_global(d: Decomposition, x: Any, mesh: Mesh | None) -> Any:
    _check_concrete("to_global", x)
    if any(len(set(lengths)) > 1 for lengths in d.splits):
        raise ValueError(f"the blocks have lengths {d.splits}; a jax.Array needs equal ones")
    leaves = Leaves(x)
    starts = block_starts(leaves, f"rank {d.comm.rank}'s block", d.local_shape)
    devices = np.reshape(_devices_of(d.comm), d.grid)
    if mesh is None:
        mesh = Mesh(devices, [f"axis{i}" for i in range(d.ndim)], (AxisType.Auto,) * d.ndim)
    elif not np.array_equal(
        mesh.devices.reshape(*mesh.devices.shape, *[1] * (d.ndim - mesh.devices.ndim)), devices
    ):
        raise ValueError(
            f"mesh has the devices {mesh.device_ids.tolist()}; it must have those of the ranks in "
            f"order, in the shape of the grid, {d.grid}"
        )
    arrays = [
        jax.make_array_from_single_device_arrays(
            (*block.shape[:start], *d.shape),
            NamedSharding(mesh, PartitionSpec(*[None] * start, *mesh.axis_names)),
            [jax.device_put(block, devices[d.coordinates])],
        )
        for block, start in zip(leaves.originals, starts, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(x), arrays)


def from_global(d: Decomposition, a: Any) -> Any:
    _check_concrete("from_global", a)
    return jax.tree.map(lambda leaf: _block_of(d, leaf), a)


def _box(slices: tuple[slice, ...], shape: tuple[int, ...]) -> Box:
    return tuple(cut.indices(length)[:2] for cut, length in zip(slices, shape, strict=True))


def _part(block: Any, held: Box, wanted: Box) -> Any:
    cuts = [slice(a - start, b - start) for (start, _), (a, b) in zip(held, wanted, strict=True)]
    return block if held == wanted else block[*cuts]


def _block_of(d: Decomposition, a: Any) -> Any:
    if not isinstance(a, jax.Array):
        a = jnp.asarray(a)
    if a.shape[-d.ndim :] != d.shape:
        raise ValueError(f"a has shape {a.shape}; after any batch axes it must have {d.shape}")
    batch = (slice(None),) * (a.ndim - d.ndim)
    if a.is_fully_addressable:
        mine = a if len(a.devices()) == 1 else jax.device_put(a, jax.local_devices()[0])
        return _part(mine, _box((slice(None),) * a.ndim, a.shape), _box(batch + d.slices, a.shape))
    devices, shards = _devices_of(d.comm), a.sharding.devices_indices_map(a.shape)
    if set(devices) != set(shards):
        raise ValueError(
            f"a is on {len(shards)} devices; it must be on one of each of {d.comm.size} ranks"
        )
    held = [_box(shards[device], a.shape) for device in devices]
    wanted = [_box(batch + d.slices_of(rank), a.shape) for rank in range(d.comm.size)]
    starts, stops = np.moveaxis(np.subtract(wanted, held), 2, 0)
    if (starts >= 0).all() and (stops <= 0).all():
        return _part(a.addressable_data(0), held[d.comm.rank], wanted[d.comm.rank])
    return _exchanged(d, a, held)


def _exchanged(d: Decomposition, a: Any, held: list[Box]) -> Any:
    block, rank = a.addressable_data(0), d.comm.rank
    order = sorted(range(d.comm.size), key=held.__getitem__)
    if order != sorted(order):
        block = permute(block, [(old, new) for new, old in enumerate(order)], comm=d.comm)
    # Ranks with copies of one shard now follow each other. All but the first drop theirs.
    copies = held.count(held[0])
    grid = [len({box[axis] for box in held}) for axis in range(a.ndim)]
    splits = [*[None] * a.ndim, [1] + [0] * (copies - 1)]
    source = Decomposition((*a.shape, 1), (*grid, copies), splits=splits, comm=d.comm)
    batch = [[length] for length in a.shape[: -d.ndim]]
    target = Decomposition((*a.shape, 1), splits=[*batch, *d.splits, [1]], comm=d.comm)
    return redistribute(block[..., None][..., : int(rank % copies == 0)], source, target)[..., 0]
