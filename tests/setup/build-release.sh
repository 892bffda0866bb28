#!/bin/bash
# Builds the programs of an earlier commit into a new directory, for the upgrade tests.
set -euo pipefail

commit=${1:?usage: $0 COMMIT DIRECTORY}
target=${2:?usage: $0 COMMIT DIRECTORY}
git=(git -c safe.directory='*' -C "$(dirname "$0")/../..")

# The other tests can run without it. The upgrade tests then skip, which fails in CI.
if ! "${git[@]}" cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The upgrade tests cannot run: this checkout's history lacks the release, $commit." >&2
    echo "Run 'git fetch --unshallow' in a shallow clone, or use a clone instead of an export." >&2
    exit 0
fi

work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
"${git[@]}" archive "$commit" | tar -x -C "$work"
echo "building the release, $commit"
# The caller's BUILD, SANITIZE and WERROR are meant for today's source.
env -i PATH="$PATH" make --silent -C "$work" -j"$(nproc)" programs CFLAGS=-Og >/dev/null
install -D -t "$work/programs" "$work"/build/cowfold{,-init,-image,-gateway}
mv -T "$work/programs" "$target"
