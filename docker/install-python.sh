#!/bin/sh
# Usage: install-python.sh cpu|cuda VENV, from the root of the source.
# TORCH_INDEX, if set, is where torch comes from.
set -eu

venv=$2
case $1 in
    cpu) set -- '.[openmpi]' ;;
    cuda) set -- '.[openmpi,cuda13]' jupyterlab matplotlib ;;
    *) echo "the first argument must be cpu or cuda, not $1" >&2; exit 2 ;;
esac

python3 -m venv "$venv"
if [ -n "${TORCH_INDEX:-}" ]; then
    "$venv/bin/pip" install --no-cache-dir --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch
fi
"$venv/bin/pip" install --no-cache-dir --constraint constraints.txt "$@"
"$venv/bin/gpu-loader" --version
