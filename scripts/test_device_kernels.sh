#!/usr/bin/env bash
# Tests the Triton kernels with no device, after scripts/test.sh has made .venv. Arguments name the rungs to run.
# tests/device_kernels/rungs.py lists them.
set -euo pipefail
cd "$(dirname "$0")/.."

source scripts/device_tools.sh
install_time_model
install_apart triton_for_tests/upstream triton==3.9.0
install_apart triton_for_tests/ascend_old triton-ascend==3.2.0 ascendnpu-ir==1.2.0 pybind11==3.1.0

run_rung() {
  local log=build/device-kernels-$1.log
  local tests=(.venv/bin/python -m pytest -q -rfE -p no:cacheprovider tests/device_kernels)
  if .venv/bin/python tests/device_kernels/rungs.py "$1" "${tests[@]}" >"$log" 2>&1; then
    echo "$1: $(grep ' passed' "$log")"
  else
    cat "$log"
    echo "$1: FAILED"
    return 1
  fi
}
export -f run_rung
mkdir -p build
[ $# -gt 0 ] || set -- launcher a2_old a2 interpreter 950 cuda a3 # the slowest first
printf '%s\n' "$@" | xargs -P 2 -I {} bash -c 'run_rung {}'
