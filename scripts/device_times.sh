#!/usr/bin/env bash
# Sets everything up in .venv, then prints the modelled times of the Triton kernels on an Atlas A2. See --help.
set -euo pipefail
source "$(dirname "$0")/environment.sh" examples >&2
source scripts/device_tools.sh
install_time_model >&2
# Only one Python file of it is read, so any Python can take this wheel.
install_apart vllm_ascend_for_tests vllm-ascend==0.35.0rc1 --python-version 3.11 --platform manylinux_2_34_x86_64 >&2
python tests/device_kernels/rungs.py a2 python benchmarks/device_times.py "$@"
