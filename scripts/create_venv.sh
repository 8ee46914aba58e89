#!/bin/sh
# Creates the virtual environment $1 with a pip that knows dependency groups. PYTHON picks the interpreter.
set -eu
venv=$1

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
        [ -z "${PYTHON:-}" ] || break
    done
    echo "Antiecho needs Python 3.11 or newer. Install one, or name it: make run PYTHON=/path/to/python3" >&2
    return 1
}

if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    if "$python" -c 'import ensurepip' 2>/dev/null; then
        "$python" -m venv "$venv"
    elif "$python" -m pip --version >/dev/null 2>&1; then
        # Debian and Ubuntu keep ensurepip in a package of its own.
        "$python" -m venv --without-pip "$venv"
        "$python" -m pip --python "$venv/bin/python" install --quiet pip
    else
        echo "This Python has neither ensurepip nor pip. On Debian or Ubuntu: apt install python3-venv" >&2
        exit 1
    fi
fi
"$venv/bin/python" -m pip install -qq --disable-pip-version-check 'pip>=25.1'
