#!/bin/bash
# Clones the last commit by its URL, installs it under a new home, deletes the clone, and runs the
# main job from that home. So nothing uncommitted, and nothing in a checkout, can be needed.
set -euo pipefail

archive=$(realpath "${1:?usage: $0 BUSYBOX_ARCHIVE}")
checkout=$(realpath "$(dirname "$0")/../..")
home=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$home"' EXIT
offline=(unshare --net)
[ "$(id -u)" = 0 ] ||
    offline=(sudo unshare --net setpriv --reuid="$(id -u)" --regid="$(id -g)" --init-groups)

git clone --quiet "file://$checkout" "$home/cowfold"
# Optimising would take twice as long, and prove no more.
HOME=$home make --silent -C "$home/cowfold" install PREFIX='~/.local' CFLAGS=-Og >/dev/null
mv "$home/cowfold/tests/fresh/main-job.sh" "$home"
rm -rf "$home/cowfold"
# That store is a user's default. Root's would be the machine's own.
"${offline[@]}" env -i --chdir="$home" HOME="$home" PATH="$home/.local/bin:/usr/bin:/bin" \
    COWFOLD_STORE="$home/.local/share/cowfold" ./main-job.sh "$archive"
