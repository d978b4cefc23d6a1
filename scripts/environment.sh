# Sourced by the other scripts: installs the package and the extras in $1 into .venv, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# torch_npu is built for one version of torch, so the tests pin both.
TORCH_VERSION=2.13.0

needs() {
  echo "This needs $1" >&2
  exit 1
}

check_the_machine() {
  local python="${PYTHON:-python3}"
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    needs "Python 3.10 or later, as python3 or named in \$PYTHON."
  "$python" -c 'import ensurepip, venv' 2>/dev/null ||
    needs "Python's venv module. On Debian and Ubuntu: apt install python3-venv"
  "$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
    needs "Python's headers. On Debian and Ubuntu: apt install python3-dev"
  command -v "${CXX:-c++}" >/dev/null ||
    needs "a C++17 compiler, as c++ or named in \$CXX. On Debian and Ubuntu: apt install g++"
}

# On Linux the default build of torch brings gigabytes of CUDA, and torch_npu refuses to load beside it.
install_torch() {
  [ "$(uname)" = Linux ] || return 0
  pip install "torch==$TORCH_VERSION+cpu" 2> >(grep -v '^ERROR: \(Could not find\|No matching\|Ignored\)' >&2) && return
  echo "== Your index has no CPU build of torch. Trying PyTorch's own, through uv"
  pip install uv && uv pip install --python .venv --torch-backend cpu "torch==$TORCH_VERSION+cpu" && return
  echo "== No CPU build of torch can be reached. The default one takes several gigabytes, and the NPU tests skip on it"
}

check_the_machine
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
echo "== Installing torch $TORCH_VERSION into .venv"
install_torch
echo "== Building the package, and installing what it needs"
pip install "torch==$TORCH_VERSION" numpy --editable ".${1:+[$1]}"
