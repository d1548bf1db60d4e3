# shellcheck shell=bash
# Sourced by the other scripts. Builds jaxmpi and installs it, with an MPI if needed, in ./.local.

set -euo pipefail
root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
local_dir=$root/.local
builder=$local_dir/builder
python=$local_dir/venv/bin/python
unset PYTHONPATH # it could hide the installed package
unset PYTHONDONTWRITEBYTECODE # every rank of every job would compile JAX anew

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# limited SECONDS COMMAND...
limited() { timeout --foreground --verbose --kill-after 10 "$@" </dev/null; }

# pip_in PYTHON ARGUMENT...
pip_in() { "$1" -m pip --quiet --disable-pip-version-check "${@:2}"; }

suitable_python() {
  local candidate candidates=(python3 python3.{15..11} python)
  [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
  for candidate in "${candidates[@]}"; do
    if "$candidate" -c 'import ensurepip, tomllib' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  die "none of '${candidates[*]}' is Python 3.11 or newer with its venv module" \
    "(Debian: python3-venv). Install one, or name one in PYTHON."
}

make_venv() {
  local base
  "$1/bin/python" -c 'import pip' 2>/dev/null && return
  base=$(suitable_python)
  "$base" -m venv --clear "$1"
}

# conda_create PREFIX PACKAGE...
conda_create() {
  "$(type -P micromamba || type -P conda)" create --yes --quiet --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}" </dev/null
}

# The build has an environment of its own, as it needs the oldest jaxlib. pip's would be new each
# time, and so would every object file.
make_builder() {
  local lines requirements
  make_venv "$builder"
  lines=$("$builder/bin/python" -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], "cmake>=4.4", "ninja", sep="\n")
' <"$root/pyproject.toml")
  readarray -t requirements <<<"$lines"
  pip_in "$builder/bin/python" install --no-compile "${requirements[@]}"
}

# build_wheel [OPTION OF pip wheel...]
build_wheel() {
  make_builder
  rm -rf "$local_dir/wheel"
  pip_in "$builder/bin/python" wheel --no-deps --no-build-isolation "$root" \
    --wheel-dir "$local_dir/wheel" --config-settings "build-dir=${build_dir:-.local/build}" "$@"
}

ensure_mpi() {
  local probe=(limited 120 "$python" -m jaxmpi run -n 1 true)
  "${probe[@]}" &>/dev/null && return
  if type -P micromamba >/dev/null || type -P conda >/dev/null; then
    say "This machine has no MPI with a launcher: installing MPICH from conda-forge"
    rm -rf "$local_dir/mpi"
    conda_create "$local_dir/mpi" mpich
    # Whoever uses this Python gets this MPI, in these scripts or not.
    echo 'import os, sys; os.environ.setdefault("MPI4PY_LIBMPI", sys.prefix + "/../mpi/lib")' \
      >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/local-mpi.pth"
  else
    say "This machine has no MPI with a launcher: installing MPICH from PyPI"
    pip_in "$python" install mpich
  fi
  "${probe[@]}"
}

# set_up EXTRAS [OPTION OF pip wheel...]
set_up() {
  local wheels
  say "Setting up $local_dir (the first time takes a few minutes)"
  build_wheel "${@:2}"
  wheels=("$local_dir"/wheel/*.whl)
  make_venv "$local_dir/venv"
  pip_in "$python" install --no-deps --force-reinstall "${wheels[0]}"
  pip_in "$python" install --no-compile "${wheels[0]}[$1]"
  ensure_mpi
}
