"""`python -m jaxmpi`."""

from jaxmpi.cli import main

main()
