"""Every Python of the suites runs this first. Collecting garbage is a third of JAX's import."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
