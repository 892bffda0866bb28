#!/bin/bash
# Unpacks Debian 13's llhttp in DIRECTORY, for a machine whose own release has none. apt keeps its
# lists aside, so nothing is installed. Needs no root.
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 DIRECTORY}")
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
apt-get "${apt[@]}" download libllhttp-dev
dpkg-deb -x libllhttp-dev_*.deb root
mkdir llhttp
mv root/usr/include/llhttp.h root/usr/lib/*/libllhttp.a llhttp
mv -T llhttp "$output"
