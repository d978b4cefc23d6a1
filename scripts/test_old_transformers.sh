#!/usr/bin/env bash
# Tests generate and SeededSampler on the oldest transformers that we support, and on the one that stable vllm-ascend
# pins. Run scripts/test.sh first. Each version takes 250 MB in .venv. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

for version in 4.57.6 5.5.4; do
  folder="$PWD/.venv/transformers-$version"
  if [ ! -d "$folder/transformers-$version.dist-info" ]; then
    # With a `kernels` of its own time, since 5.5 cannot import beside the newer one in .venv.
    .venv/bin/python -m pip install --quiet --no-warn-conflicts --upgrade --target "$folder" \
      "transformers==$version" "kernels<0.13"
  fi
  echo "== transformers $version"
  PYTHONPATH="$folder" .venv/bin/python -c "import transformers; assert transformers.__version__ == '$version'"
  # The newer huggingface_hub in .venv names a plugin for pytest that the one in this folder lacks.
  PYTHONPATH="$folder" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest tests/test_generate_versions.py "$@"
done
