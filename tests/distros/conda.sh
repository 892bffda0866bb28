#!/bin/sh
# Installs packages from conda-forge in a new DIRECTORY.
set -eu

[ $# -gt 1 ] || { echo "usage: $0 DIRECTORY PACKAGE..." >&2 && exit 2; }
output=$(realpath -m "$1")
shift

if ! command -v micromamba >/dev/null; then
    echo "$0: these tools come from conda-forge, and micromamba, which fetches them, is not" \
        "on the PATH. Debian has no package of it: install it as its own manual says." >&2
    exit 1
fi
# The files name their directory, so it cannot be filled elsewhere and moved.
rm -rf "$output"
echo "fetching $*"
micromamba create --quiet --yes --prefix "$output" --override-channels --channel conda-forge "$@"
# These would add a library path to every program, and glibc refuses a static one that has any.
rm -f "$output"/lib/gcc/*/*/specs
touch "$output/finished"
