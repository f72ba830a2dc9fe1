#!/usr/bin/env bash
# On a machine with a CUDA device: the GPU tests, then the speed tables.
# With PYTHON_IS_READY=1 it uses the `python` on the path as it is, with its own torch, in place of .venv.
set -euo pipefail
source "$(dirname "$0")/_setup.sh"
if [[ ${PYTHON_IS_READY:-} ]]; then
    python=python
    export PYTHONPATH="$root/src${PYTHONPATH:+:$PYTHONPATH}"
else
    set_up dev
fi
cd "$root"
if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    echo "error: torch finds no CUDA device here. Check the driver, and that torch is a CUDA build." >&2
    exit 2
fi

status=0
"$python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
"$python" -m pytest --quiet -m gpu || status=1
"$python" scripts/bench_speed.py --device cuda --only presets trainer || status=1
for model in bernstein dense; do # the batch size at which the GPU overtakes the CPU
    "$python" -m ogive speed "model=$model" "batch_sizes=[32,128,512,2048]" || status=1
done
exit $status
