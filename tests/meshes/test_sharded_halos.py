"""jm.sharded's ghost cells, against indexing the whole array."""

import os
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi as jm
from global_arrays import (
    DEVICES,
    PENCILS,
    assert_equals,
    grid_of,
    make_mesh,
    needs_ranks,
    noise,
    padded_shards,
    put,
)

TRIALS = int(os.environ.get("SHARDED_TRIALS", 4))
SPECS = [("y", "x"), (None, ("y", "x")), ("x", "y"), (None, None, "y"), (("x", "y"),)]


@pytest.mark.parametrize("trial", range(TRIALS))
def test_random_widths_walls_and_shardings(trial):
    rng = np.random.default_rng([DEVICES, trial])
    x = noise((2 * DEVICES, DEVICES, DEVICES))
    a = put(x, make_mesh(PENCILS, rng.random() < 0.4, rng.random() < 0.5), *SPECS[trial % 5])
    widths, periodic = rng.integers(0, 4, 3).tolist(), (rng.random(3) < 0.5).tolist()
    pad = partial(padded_shards, grid=grid_of(a), widths=widths, periodic=periodic)

    def everything(a):
        call = {"width": widths, "periodic": periodic}
        padded, pull = jax.vjp(partial(jm.sharded.pad, **call), a)
        updated = jm.sharded.update_halo(padded + 1, **call)
        folded = jm.sharded.fold_halo(padded, **call)
        return (
            padded,
            updated,
            folded,
            pull(jnp.ones_like(padded))[0],
            jm.sharded.unpad(padded, **call),
        )

    copies = np.bincount(pad(np.arange(1, x.size + 1).reshape(x.shape)).ravel())[1:].reshape(
        x.shape
    )
    wanted = pad(x), pad(x) + 1, copies * x, copies * 1.0, x
    wrap = (jm.jit, jax.jit, lambda function: function)[trial % 3]
    for index, (result, whole) in enumerate(zip(wrap(everything)(a), wanted, strict=True)):
        assert_equals(result, whole, f"{index} {widths} {periodic} {a.sharding}")


@needs_ranks
@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("donated", [(), (0,)])
def test_update_halo_makes_xla_copy_no_block(explicit, donated):
    x = noise((6 * DEVICES, 5))
    a = put(x, make_mesh(PENCILS, explicit), ("x", "y"))
    update = jm.jit(lambda a: jm.sharded.update_halo(a, (1, 0)), donate_argnums=donated)
    compiled = update.lower(a).compile()
    assert not re.search(r"\[6,5\]\S* copy\(", compiled.as_text())
    inner = x.reshape(DEVICES, 6, 5)[:, 1:-1].reshape(-1, 5)
    assert_equals(compiled(a), padded_shards(inner, (DEVICES, 1), (1, 0), (True, True)))


def test_update_halo_replaces_ghosts_but_not_those_past_a_wall():
    x = np.arange(4 * DEVICES**2, dtype=np.int32).reshape(2, 2 * DEVICES, DEVICES)
    pad = partial(padded_shards, grid=(1, *PENCILS), widths=(0, 1, 1), periodic=(True, False, True))
    is_cell = padded_shards(np.ones_like(x), (1, *PENCILS), (0, 1, 1), (True, False, True)) > 0
    mesh = make_mesh()
    stale = jm.sharded.pad(put(x, mesh, None, "x", "y"), (1, 1), (False, False)) - 7
    updated = jm.sharded.update_halo(stale, (1, 1), (False, True))
    assert_equals(updated, np.where(is_cell, pad(x) - 7, -7))


def test_a_sharding_that_tracing_cannot_see_must_be_given():
    mesh, x = make_mesh(), noise((DEVICES, DEVICES))

    def pad_columns(a, **options):
        columns = jax.lax.with_sharding_constraint(a, NamedSharding(mesh, P(None, ("x", "y"))))
        return jm.sharded.pad(columns, 1, **options)

    a = put(x, mesh, "x", "y")
    with pytest.raises(Exception, match="give it as spec="):
        jax.jit(pad_columns)(a)
    padded = jax.jit(partial(pad_columns, spec=P(None, ("x", "y"))))(a)
    assert_equals(padded, padded_shards(x, (1, DEVICES), (1, 1), (True, True)))
    with pytest.raises(ValueError, match=r"each with ghosts of width \(9, 9\)"):
        jm.sharded.unpad(a, 9)
