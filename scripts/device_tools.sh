# Sourced, in the repository's root, by the scripts that compile Triton kernels with no device.
[ "$(uname -sm)" = "Linux x86_64" ] || {
  echo "This needs x86-64 Linux." >&2
  exit 1
}

# Installs into a folder of its own in .venv. Every Triton owns the name `triton`.
install_apart() {
  local folder=.venv/$1
  shift
  [ "$(cat "$folder/installed" 2>/dev/null)" = "$*" ] && return
  rm -rf "$folder"
  .venv/bin/python -m pip install --quiet --no-deps --no-compile --target "$folder" "$@"
  # triton-ascend prefers the compiler in its wheel to the one on PATH, where ours has to wrap it.
  [ ! -d "$folder/triton/backends/ascend/bishengir" ] || mv "$folder/triton/backends/ascend/bishengir" "$folder"
  echo "$*" >"$folder/installed"
}

# triton-ascend, and the LLVM that builds its output for the time model.
install_time_model() {
  if ! command -v llvm-link-19 >/dev/null; then
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
      echo "This needs LLVM 19, as llvm-link-19, opt-19 and llc-19. On Debian and Ubuntu: apt install llvm-19" >&2
      exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends llvm-19
  fi
  install_apart triton_for_tests/ascend triton-ascend==3.6.0.post4 pybind11==3.1.0
}
