#!/usr/bin/env bash
# Tests SeededLogitsProcessor in a real vLLM engine, on an x86-64 Linux CPU. Arguments go to pytest.
# Everything goes in .venv-vllm (2.5 GB). pip must be able to find torch's CPU build, as with PIP_EXTRA_INDEX_URL.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv-vllm/bin/pip ] || "${PYTHON:-python3}" -m venv .venv-vllm
export PATH="$PWD/.venv-vllm/bin:$PATH"

# vLLM's wheel is built for CUDA, so it comes without its dependencies, and then gets those that a CPU needs.
pip install --quiet --no-deps vllm==0.28.0 'xgrammar<0.2.4' compressed-tensors==0.17.0
python -c 'from importlib.metadata import requires; print(*requires("vllm"), sep="\n")' |
  grep -Ev 'extra ==|^(torch|PyNv|flashinfer|tilelang|nvidia|nvtx|fastsafe|quack|tokenspeed|humming|xgrammar|compressed)' \
    >.venv-vllm/requirements.txt
pip install --quiet --no-warn-conflicts --requirement .venv-vllm/requirements.txt \
  torch==2.13.0+cpu 'transformers<5.16' loguru hypothesis mpmath pytest --editable .

# With the model on disk, the engine needs nothing beyond loopback.
PYTHONPATH=tests python -c 'import language_models as models; models.load("gpt2"), models.tokenizer_of("gpt2")'
export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
export VLLM_TARGET_DEVICE=cpu VLLM_ENABLE_V1_MULTIPROCESSING=0 VLLM_CPU_OMP_THREADS_BIND=nobind
export TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1
# The file's name keeps it out of an ordinary run of pytest.
pytest tests/vllm/engine.py "$@"
