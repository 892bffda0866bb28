#!/bin/bash
# Builds the test guest in DIRECTORY: this machine's release, so that its binaries run there,
# with the distribution's kernel, systemd, and a user named "user". Needs root.
set -euo pipefail
umask 022

output=$(realpath "${1:?usage: $0 DIRECTORY}")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# Prints the packages behind the -dev packages of the build.
# shellcheck disable=SC2016 # dpkg-query expands it
runtime_libraries() {
    "$here/../setup/group.sh" build | grep -e '-dev$' |
        xargs dpkg-query -W -f '${Depends},' | tr ',' '\n' |
        awk '$2 == "(=" && $1 ~ /^(lib|zlib)/ && $1 !~ /-dev/ { print $1 }'
}

unpack_system() {
    local packages
    mapfile -t packages < <(grep -v '^#' "$here/packages.txt" && runtime_libraries)
    "$here/../../rootfs-tools/scripts/build-debian.sh" "$work/image.tar" "${packages[@]}"
    skopeo --insecure-policy copy --quiet "oci-archive:$work/image.tar" "oci:$work/image:guest"
    umoci raw unpack --image "$work/image:guest" "$root"
}

configure_system() {
    mkdir "$root/cowfold"
    install -m 755 "$here/guest/job.sh" "$root/usr/local/bin/"
    install -m 644 "$here/guest/job.service" "$root/etc/systemd/system/"
    echo guest >"$root/etc/hostname"
    echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
    touch "$root/etc/resolv.conf" "$root/etc/.updated" "$root/var/.updated"
    tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
    chroot "$root" useradd --create-home --shell /bin/sh user
}

# shellcheck source=tests/vm/kernel.sh
. "$here/kernel.sh"

unpack_system
kernel_unpack amd64 "$work" "$root"
kernel_initramfs "$work" "$root" "$(command -v busybox)"
mv "$work/vmlinuz" "$work/initrd" "$output"
configure_system
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$output/root.partial" 3G
mv "$output/root.partial" "$output/root.ext4"
