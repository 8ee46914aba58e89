#!/bin/sh
# Rewrites constraints.txt: one version of each package, for every platform and Python from 3.11 on.
# Pins that still fit stay as they are, unless `--upgrade` or `--upgrade-package NAME` is passed.
set -eu
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# PyTorch is left out: which build is right depends on the machine.
echo torch >"$scratch/unpinned.txt"
cp constraints.txt "$scratch/pins.txt"
"${UV:-uv}" pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
    --all-extras --group dev --group bench --group clients --excludes "$scratch/unpinned.txt" \
    --no-emit-package antiecho --no-emit-package antiecho-client \
    --output-file "$scratch/pins.txt" "$@" pyproject.toml client/pyproject.toml
{
    echo '# The versions that Antiecho is tested with. Written by `make pins`.'
    grep -v '^#' "$scratch/pins.txt"
} >constraints.txt
