#!/usr/bin/env bash
# Builds the manual as a site in build/site, and fails on a broken link. `scripts/docs.sh serve` shows it as you edit.
# The output and pictures in its pages are made by scripts/manual.py.
set -euo pipefail
source "$(dirname "$0")/_setup.sh"
set_up dev
cd "$root"
exec "$root/.venv/bin/zensical" ${@:-build --strict}
