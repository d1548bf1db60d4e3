"""MPI for JAX."""
