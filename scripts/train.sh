#!/usr/bin/env bash
# Sets up .venv if need be, then runs train.py with these arguments; with none, on the bundled flights.
set -euo pipefail
source "$(dirname "$0")/_setup.sh"
set_up
(($#)) || set -- model=embed_mlp trainer=gpu
exec "$python" "$root/train.py" "$@"
