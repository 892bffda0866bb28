#!/bin/bash
# Puts some FILEs (patterns) of Debian 13's PACKAGE in DIRECTORY, for a machine whose own release
# has none that will do. apt keeps its lists aside, so nothing is installed. Needs no root.
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 DIRECTORY PACKAGE FILE...}")
package=$2
shift 2
work=$output.partial
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{state/lists,cache/archives}
cd "$work"
touch state/status
# shellcheck disable=SC2016 # apt expands it
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "${mirror:?apt knows no Debian mirror: run apt-get update, or set MIRROR} trixie main" >sources.list

apt=(-qq -o Acquire::Languages=none -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)"
    -o Debug::NoLocking=true -o Dir::State="$work/state" -o Dir::State::status="$work/state/status"
    -o Dir::Cache="$work/cache" -o Dir::Etc::SourceList="$work/sources.list"
    -o Dir::Etc::SourceParts=-)
apt-get "${apt[@]}" update
apt-get "${apt[@]}" download "$package"
dpkg-deb -x "$package"_*.deb root
mkdir files
for pattern; do
    find root -path "root$pattern" -exec mv -t files {} +
done
mv -T files "$output"
