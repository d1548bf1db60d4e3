"""What `import jaxdecomp` finds under `jaxmpi run --compat`. It replaces itself."""

from jaxmpi.compat import install

install()
