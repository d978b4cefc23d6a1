#!/usr/bin/env bash
# Sets everything up in .venv, and runs the first example.
set -euo pipefail
source "$(dirname "$0")/environment.sh" ""
python examples/quickstart.py
