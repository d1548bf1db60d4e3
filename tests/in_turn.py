"""Runs programs one after another in one job, as most of a short job goes into importing JAX."""

import io
import json
import runpy
import sys
from contextlib import redirect_stdout

from launching import launch


def outputs_of(ranks, programs, **options):
    """What rank 0 printed in each of `programs`, which maps names to a file and its arguments."""
    job = launch(ranks, __file__, json.dumps(programs, default=str), timeout=150, **options)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout.splitlines()[-1])


if __name__ == "__main__":
    import jax

    import jaxmpi as jm

    outputs = {}
    for name, program in json.loads(sys.argv[1]).items():
        sys.argv = list(map(str, program))
        with redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(sys.argv[0], run_name="__main__")
            jm.flush()
        outputs[name] = printed.getvalue()
        jax.config.update("jax_enable_x64", False)
    if jm.world.rank == 0:
        print(json.dumps(outputs))
