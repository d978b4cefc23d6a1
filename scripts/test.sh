#!/usr/bin/env bash
# Sets everything up in .venv, then checks lint, types and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh" test,lint
if [ "$(uname)" = Linux ] && [ ! -d ".venv/torch_npu_for_tests/torch_npu-$TORCH_VERSION.dist-info" ]; then
  # Not in site-packages, where it would make `import torch` fail without CANN.
  pip install --quiet --no-deps --upgrade --target .venv/torch_npu_for_tests "torch_npu==$TORCH_VERSION"
fi

ruff check .
ruff format --check .
mypy
find csrc tests \( -name '*.cpp' -o -name '*.h' \) -exec clang-format --dry-run --Werror {} +
pytest --numprocesses 2 --dist worksteal "$@"
