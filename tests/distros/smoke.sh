#!/bin/sh
# Does the main job with the four programs in BUILD, offline and on a new store. Run it as root.
set -eu

[ $# -eq 2 ] || { echo "usage: $0 BUILD BUSYBOX_ARCHIVE" >&2 && exit 2; }
home=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$home"' EXIT
unshare --net env -i HOME="$home" COWFOLD_STORE="$home/store" PATH="$(realpath "$1"):/usr/bin:/bin" \
    "$(dirname "$0")/../fresh/main-job.sh" "$2"
