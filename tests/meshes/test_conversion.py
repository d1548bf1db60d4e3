"""Blocks and global arrays in one program."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxmpi as jm
from global_arrays import DEVICES, PENCILS, assert_equals, make_mesh, needs_ranks, noise, put

pytestmark = needs_ranks


def test_conversion_makes_no_copy():
    d = jm.Decomposition((4, DEVICES), PENCILS)
    x = noise((3, *d.shape))
    block = jnp.asarray(x[..., *d.slices])
    a = d.to_global({"u": block})["u"]
    assert_equals(a, x)
    assert d.from_global(a).unsafe_buffer_pointer() == block.unsafe_buffer_pointer()
    assert_equals(d.to_global(block, make_mesh(explicit=True)), x)
    with pytest.raises(ValueError, match="needs equal ones"):
        jm.Decomposition((DEVICES + 1,)).to_global(block)
    with pytest.raises(TypeError, match="is being traced"):
        jax.jit(d.to_global)(block)


@pytest.mark.parametrize("spec", [(), (None, "y", "x"), ("x",), (None, None, "y")])
def test_blocks_come_from_any_sharding(spec):
    d = jm.Decomposition((DEVICES, 2 * DEVICES), splits=[None, [1, 2 * DEVICES - 1]])
    x = noise((2, *d.shape))
    block = d.from_global(put(x, make_mesh(shuffled=True), *spec))
    np.testing.assert_array_equal(block, x[..., *d.slices], strict=True)


@pytest.mark.parametrize("jit", [jax.jit, jm.jit])
@pytest.mark.parametrize("explicit", [False, True])
def test_our_collectives_beside_those_of_jax(jit, explicit):
    mesh, x = make_mesh((DEVICES,), explicit), noise((DEVICES, 2 * DEVICES))

    @partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    def mixed(row):
        return jm.shift(row) * jax.lax.psum(row, "x") + jm.allreduce(row**2) * jax.lax.pmean(
            row**3, "x"
        )

    def loss(mixed, fftn, a):
        return jnp.sum(jnp.abs(fftn(mixed(a))) ** 2) * jnp.sum(a)

    def serial(a):
        return jnp.roll(a, 1, 0) * a.sum(0) + (a**2).sum(0) * (a**3).mean(0)

    wanted = jax.jit(jax.grad(partial(loss, serial, jnp.fft.fftn)))(x)
    a = put(x, mesh, "x")
    gradient = jit(jax.grad(partial(loss, mixed, jm.sharded.fftn)))
    for _ in range(10):
        with jax.set_mesh(mesh):
            result = gradient(a)
        assert jm.allreduce(1) == DEVICES
    assert_equals(result, wanted)


def test_jax_listens_on_loopback_alone(hosts_of_jax):
    jnp.sum(put(noise(DEVICES), make_mesh((DEVICES,)), "x")).block_until_ready()
    assert {host.removeprefix("::ffff:") for host in hosts_of_jax()} == {"127.0.0.1"}
