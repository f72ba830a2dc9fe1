#!/usr/bin/env bash
# Sets up .venv if need be, then runs the tests. Arguments go to pytest; --slow adds the slow tests.
set -euo pipefail
source "$(dirname "$0")/_setup.sh"
set_up dev
cd "$root"
exec "$python" -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist loadfile "$@"
