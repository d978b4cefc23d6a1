#!/usr/bin/env bash
# Builds one wheel, and runs the tests on it under each supported torch. Needs Linux and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

create() { micromamba create --quiet --yes --prefix "$work/$1" --channel conda-forge python=3.11 pip "${@:2}"; }

# check TORCH [TORCH_NPU]
check() {
  local prefix="$work/$1" selected="not neon and not npu"
  "$prefix/bin/pip" install --quiet "torch==$1" "$(echo "$work"/dist/*.whl)[test]"
  if [ $# = 2 ]; then
    "$prefix/bin/pip" install --quiet --no-deps --target "$prefix/torch_npu_for_tests" "torch_npu==$2"
    selected="not neon"
  fi
  echo "== torch $1, torch_npu ${2:-not tested}"
  CI=true "$prefix/bin/pytest" --quiet --numprocesses 2 --dist worksteal -m "$selected"
  rm -rf "$prefix"
}

create 2.13.0
"$work/2.13.0/bin/pip" install --quiet build
"$work/2.13.0/bin/python" -m build --outdir "$work/dist" . >"$work/build.log"
check 2.13.0 2.13.0
create 2.10.0 'pytorch=2.10.0=cpu*'
check 2.10.0 2.10.0
create 2.14.1
check 2.14.1
