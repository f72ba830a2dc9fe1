# Sourced by the other scripts. `set_up [EXTRAS]` makes .venv from the pinned versions, unless it is up to date.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python="$root/.venv/bin/python"

suitable_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "error: Ogive needs Python 3.11, 3.12 or 3.13. Install one, or name it with PYTHON=/path/to/python." >&2
    return 2
}

set_up() {
    local extras=${1:-} wanted stamp base
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    for stamp in "$root/.venv/installed-dev" "$root/.venv/installed-$extras"; do
        [[ -x $python && -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    done
    echo "Setting up $root/.venv; this happens once." >&2
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        base=$(suitable_python)
        "$base" -m venv "$root/.venv"
    fi
    (cd "$root" && "$python" -m pip install --quiet --no-compile --constraint constraints.txt --editable ".${extras:+[$extras]}") >&2
    "$python" -m compileall -qq -j 0 "$root/.venv/lib" 2>/dev/null || true # pip uses one core; some files are only templates
    echo "$wanted" >"$stamp"
}
