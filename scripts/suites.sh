# shellcheck shell=bash disable=SC2034,SC2154
# Sourced after environment.sh. The test suites, for the environment of $python.

all_suites=(cpp jobs devices ranks-1 ranks-2 ranks-3 ranks-4 two-nodes six-ranks)
suite_seconds=1200
pytest=(-m pytest --quiet -p no:cacheprovider)
# How JAX treats a call does not depend on the number of ranks. Three tell left from right.
without_tracing=(--ignore=tests/ranks/test_{bad_input,compilation,transformations}.py -m 'not once')
only_transport=("${without_tracing[@]}" --ignore=tests/ranks/test_derivatives.py)
# These compose JAX's transformations. The property tests check each adjoint on every placement.
composed='derivatives_are_those or stencil'

# Most of the time goes into importing JAX, tracing and compiling.
compile_quickly() {
  local flags=--xla_backend_optimization_level=0
  # Other releases may refuse these.
  if "$python" -c 'import jaxlib.version as v, sys; sys.exit(v.__version__[:5] != "0.10.")'; then
    flags+=' --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1'
  fi
  export XLA_FLAGS="$flags ${XLA_FLAGS:-}" JAX_TRACEBACK_IN_LOCATIONS_LIMIT=0
  export PYTHONPATH=$root/tests/startup${PYTHONPATH:+:$PYTHONPATH}
  export GLIBC_TUNABLES=glibc.malloc.tcache_count=4000:glibc.malloc.mxfast=0
  GLIBC_TUNABLES+=:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x8000000
}

# on_ranks N PYTEST-ARGUMENT...
on_ranks() {
  # Captured at the descriptor, the core's last words would end with the job.
  limited "$suite_seconds" "$python" -m jaxmpi run -n "$1" "${pytest[@]}" --capture=sys "${@:2}"
}

run_suite() {
  case $1 in
    cpp) limited "$suite_seconds" "$local_dir/build/jaxmpi_tests" --gtest_brief=1 ;;
    jobs | devices) limited "$suite_seconds" "$python" "${pytest[@]}" "tests/$1" ;;
    ranks-1) on_ranks 1 tests/ranks "${without_tracing[@]}" -k "not ($composed)" ;;
    ranks-2) on_ranks 2 tests/ranks ;;
    ranks-3)
      on_ranks 3 tests/ranks "${without_tracing[@]}" -k 'not (derivatives_are_those and (vmap or jvp))'
      ;;
    ranks-4) # what can depend on a grid of 2 x 2; two-nodes runs the rest, on as many ranks
      on_ranks 4 tests/ranks/test_{collectives,communicators,decomposed,fft}.py -m 'not once' \
        -k "not ($composed)"
      ;;
    two-nodes)
      JAXMPI_RANKS_PER_NODE=2 on_ranks 4 tests/ranks "${only_transport[@]}" \
        -k "(not test_fft.py or random) and not ($composed)"
      ;;
    six-ranks) on_ranks 6 tests/ranks/test_{decomposed,fft}.py -k random ;;
  esac
}

# run_suites SUITE...: runs them all, whatever fails, and ends with a line for each.
run_suites() (
  cd "$root" || exit
  compile_quickly
  results=$(mktemp -d)
  trap 'rm -rf "$results"' EXIT

  record() {
    local start=$SECONDS verdict=passed
    say "$1"
    run_suite "$1" || verdict=FAILED
    printf '%-10s %s in %d s\n' "$1" "$verdict" $((SECONDS - start)) >>"$results/summary"
  }

  # These three often leave a core idle, so they run beside the others.
  local idle='^(cpp|jobs|devices)$'
  for suite; do [[ ! $suite =~ $idle ]] || record "$suite"; done &>"$results/beside" &
  for suite; do [[ $suite =~ $idle ]] || record "$suite"; done
  wait
  cat "$results/beside"

  say Summary
  cat "$results/summary"
  [[ $(grep -c ' passed in ' "$results/summary") == "$#" ]]
)
