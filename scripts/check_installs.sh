#!/usr/bin/env bash
# Installs the last commit from a wheel, an sdist and a git URL, each in a fresh environment outside the checkout,
# and runs the first example and doctor there. The wheel is built from the sdist.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$repository" source
"${PYTHON:-python3}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist source >build.log || { cat build.log; exit 1; }

for origin in dist/*.whl dist/*.tar.gz "git+file://$work/source"; do
  echo "== $origin"
  "${PYTHON:-python3}" -m venv --clear user
  user/bin/pip install --quiet --no-compile --no-cache-dir torch==2.13.0 "$origin"
  user/bin/python source/examples/quickstart.py
  user/bin/python -m torch_ascend_ops doctor | tail -n 1
  test -f user/lib/python*/site-packages/torch_ascend_ops/py.typed
done
