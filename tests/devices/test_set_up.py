"""Import orders, plugins that refuse, the choice of a GPU, and what MPI can take."""

import itertools
import json
import os
import subprocess
import sys

import pytest

from devices.machines import code_on, output_of

DOUBLES = os.environ["DOUBLES"]
_IMPORTS = {
    "pretend": "import pretend",
    "mpi4py": "from mpi4py import MPI",
    "jaxmpi": "import jaxmpi",
}


def _order(names):
    """`pretend` imports JAX. It must come before jaxmpi to keep the CPU's handlers out."""
    lines = [_IMPORTS[name] for name in names]
    code = "; ".join([*lines, "print(jaxmpi.bcast(7 + jaxmpi.world.rank))"])
    return pytest.param(marks=code_on(2, code), id=" ".join(names))


_ORDERS = [x for x in itertools.permutations(_IMPORTS) if x.index("pretend") < x.index("jaxmpi")]


@pytest.mark.parametrize((), list(map(_order, _ORDERS)))
def test_import_order(job):
    assert output_of(job).count("7") == 2


# A plugin that is found as the real ones are, and does at its start what they do.
_PLUGINS = """
import jax, jaxmpi as jm
from jax._src import xla_bridge
from jaxlib import xla_client

taken = []

def refuse(*_):
    raise RuntimeError("API version 0.3 is too new")

def discover():
    del xla_bridge._plugin_callbacks[:-1]  # JAX's own would want a real C API
    for name, handler in (("cuda", refuse), ("oneapi", lambda name, *_: taken.append(name))):
        xla_bridge.register_backend_factory(name, refuse, fail_quietly=True, c_api=object())
        xla_client._custom_callback[name.upper()] = [
            x for x in xla_client._custom_callback.get(name.upper(), []) if "jaxmpi" in x[0]
        ]
        xla_client.register_custom_call_handler(name.upper(), handler)

xla_bridge.discover_pjrt_plugins = discover
jm._platforms.SYCL_MODULE = "/nowhere"
print("on the CPU:", jm.allreduce(3))
try:
    jax.jit(jm.allreduce).trace(1.0).lower(lowering_platforms=("cuda",))
except RuntimeError as error:
    print(error)
print(jm._platforms.why_callbacks("oneapi"), taken)
print(jm._platforms.why_callbacks("rocm"))
"""
_with_plugins = code_on(1, _PLUGINS)


@_with_plugins
def test_a_refusal_shows_only_on_its_own_platform(job):
    assert "on the CPU: 3" in output_of(job)
    assert "cuda plugin has refused jaxmpi's handlers: API version 0.3 is too new" in job.stdout


@_with_plugins
def test_platforms_without_handlers_get_callbacks(job):
    assert "jaxmpi was built without its SYCL module []" in output_of(job)
    assert "jaxmpi has no handlers for rocm" in job.stdout


def _choice(ranks, before="", **machine):
    code = f"""
import json, os, pretend, jax
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
{before}
import jaxmpi
jax.devices()
options = pretend.client_options
chosen = MPI.COMM_WORLD.gather([options.get("visible_devices"), options.get("preallocate")])
if chosen:
    print(json.dumps(chosen))
"""
    return code_on(ranks, code, **machine)


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param(
            [[[0], False], [[1], None], [[0], False]], marks=_choice(3, gpus=2), id="share"
        ),
        pytest.param(
            [[[0], None], [[0], None]],
            marks=_choice(2, XLA_CLIENT_MEM_FRACTION=0.4, JAXMPI_COUPLED=1),
            id="the user's memory setting, in a coupled job",
        ),
        pytest.param(
            [[None, None], [None, None]],
            marks=_choice(2, "os.environ['CUDA_VISIBLE_DEVICES'] = str(rank)"),
            id="the launcher's choice",
        ),
        pytest.param(
            [[[1], None], [[0], None]],
            marks=_choice(
                2, "jax.config.update('jax_cuda_visible_devices', str(1 - rank))", gpus=2
            ),
            id="the user's choice",
        ),
    ],
)
def test_gpu_choice(expected, job):
    assert json.loads(output_of(job)) == expected


def _python(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=100,
    )


def test_intel_gpus_are_counted():
    code = "from jaxmpi import _gpu_choice; print(_gpu_choice._device_count('oneapi'))"
    assert output_of(_python(code, LD_LIBRARY_PATH=DOUBLES, DOUBLES_GPUS="12")) == "12\n"


_CRAY = {
    "LD_PRELOAD": f"{DOUBLES}/cray_mpi.so",
    "CRAY_MPICH_ROOTDIR": DOUBLES,
    "MPICH_GPU_SUPPORT_ENABLED": "1",
}
_OBJECTION = "from jaxmpi import _gpu_aware; print(repr(_gpu_aware.objection('cuda')))"


def test_cray_gets_its_transport_library_first():
    assert _python("from mpi4py import MPI", **_CRAY).returncode == 70
    assert output_of(_python(_OBJECTION, **_CRAY)) == "''\n"


def test_cray_without_gpu_support():
    job = _python(_OBJECTION, **_CRAY | {"MPICH_GPU_SUPPORT_ENABLED": "0"})
    assert "MPICH_GPU_SUPPORT_ENABLED is not 1" in output_of(job)


def test_cray_when_it_is_too_late():
    job = _python("from mpi4py import MPI; import jaxmpi", MPI4PY_RC_INITIALIZE="0", **_CRAY)
    assert "Import jaxmpi before mpi4py.MPI, or set LD_PRELOAD=" in job.stderr


def test_cray_when_the_library_is_missing():
    job = _python("import jaxmpi", **_CRAY | {"CRAY_MPICH_ROOTDIR": "/nowhere"})
    assert "Cray's GTL library does not load (/nowhere/gtl/lib/libmpi_gtl_cuda.so" in job.stderr


def test_crays_variable_does_no_harm_under_another_mpi():
    job = _python(f"from mpi4py import MPI; {_OBJECTION}", MPICH_GPU_SUPPORT_ENABLED="1")
    assert "GPU-aware" in output_of(job)
