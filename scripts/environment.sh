# Sourced by the other scripts: installs the package and the extras in $1 into .venv, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
# torch_npu is built for one version of torch, so the tests pin both.
TORCH_VERSION=2.13.0
pip install --quiet "torch==$TORCH_VERSION" numpy --editable ".${1:+[$1]}"
