#!/bin/sh
# Prints the lines of the named groups of packages.txt.
set -eu

list=$(dirname "$0")/packages.txt
for name; do
    grep -q -x -F "[$name]" "$list" || { echo "$list has no group '$name'" >&2 && exit 1; }
    awk -v header="[$name]" '/^\[/ { inside = $1 == header; next } inside && /^[a-z0-9]/' "$list"
done
