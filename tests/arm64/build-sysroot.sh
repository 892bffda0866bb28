#!/bin/bash
# Unpacks this release's arm64 libraries, busybox and kernel in DIRECTORY/root and DIRECTORY/kernel.
# apt keeps its lists aside, so the machine gains no foreign architecture. Needs no root.
# Ubuntu serves arm64 from other hosts: there, SOURCES names a sources.list that has them.
set -euo pipefail
umask 022

output=$(realpath -m "${1:?usage: $0 DIRECTORY}")
here=$(dirname "$(realpath "$0")")
mkdir -p "$output.partial"
work=$output.partial
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{state/lists,cache/archives,root,kernel}
touch "$work/state/status"

apt=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Acquire::Languages=none
    -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true
    -o Dir::State="$work/state" -o Dir::State::status="$work/state/status"
    -o Dir::Cache="$work/cache")
[ -z "${SOURCES:-}" ] || apt+=(-o Dir::Etc::SourceList="$SOURCES" -o Dir::Etc::SourceParts=-)

unpack_libraries() {
    local packages
    mapfile -t packages < <("$here/../setup/group.sh" build test | grep -e '-dev$' -e ^busybox)
    apt-get "${apt[@]}" install --download-only --no-install-recommends "${packages[@]}" libgcc-s1
    mkdir -p "$work"/root/usr/{bin,lib,sbin}
    ln -s usr/bin usr/lib usr/sbin "$work/root"
    for package in "$work"/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" |
            tar -x -C "$work/root" --keep-directory-symlink --no-same-owner --exclude=./usr/share/{doc,man}
    done
    # The linker would follow an absolute link out of the sysroot.
    find "$work/root" -type l -lname '/*' | while read -r link; do
        ln -s -f -n -r "$work/root$(readlink "$link")" "$link"
    done
}

# shellcheck source=tests/vm/kernel.sh
. "$here/../vm/kernel.sh"

# One source that has no arm64 fails the update, though the distribution's lists arrived.
apt-get "${apt[@]}" update || true
unpack_libraries
kernel_unpack arm64 "$work/kernel" "$work/root" "${apt[@]}"
kernel_initramfs "$work/kernel" "$work/root" "$work/root/bin/busybox"
rm -r "$work/state" "$work/cache"
mv -T "$work" "$output"
