#!/usr/bin/env bash
# Sets everything up in .venv, then checks lint, types and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh" test,lint
if [ "$(uname)" = Linux ] && [ ! -d ".venv/torch_npu_for_tests/torch_npu-$TORCH_VERSION.dist-info" ]; then
  echo "== Installing torch_npu, apart from site-packages, where it would make 'import torch' fail without CANN"
  pip install --no-deps --upgrade --target .venv/torch_npu_for_tests "torch_npu==$TORCH_VERSION"
fi
echo "== Downloading the tests' models, about 750 MB the first time"
python tests/models.py || needs "the models in tests/models.py. Let it reach Hugging Face, or set HF_ENDPOINT to a mirror."

echo "== Lint and types"
ruff check .
ruff format --check .
mypy
find csrc tests \( -name '*.cpp' -o -name '*.h' \) -exec clang-format --dry-run --Werror {} +
echo "== Tests"
pytest --numprocesses 2 --dist worksteal "$@"
