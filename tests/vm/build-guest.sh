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
    sed -n '/^\[build\]/,/^\[test\]/ { /-dev$/p }' "$here/../setup/packages.txt" |
        xargs dpkg-query -W -f '${Depends},' | tr ',' '\n' |
        awk '$2 == "(=" && $1 ~ /^(lib|zlib)/ && $1 !~ /-dev/ { print $1 }'
}

unpack_system() {
    local packages
    mapfile -t packages < <(grep -v '^#' "$here/packages.txt" && runtime_libraries)
    "$here/../../rootfs-tools/build-debian.sh" "$work/image.tar" "${packages[@]}"
    skopeo --insecure-policy copy --quiet "oci-archive:$work/image.tar" "oci:$work/image:guest"
    umoci raw unpack --image "$work/image:guest" "$root"
}

# Unpacked, not installed: installing would bring udev and an initramfs that boots slowly.
unpack_kernel() {
    local meta=linux-image-cloud-amd64
    grep -q -x ID=ubuntu /etc/os-release && meta=linux-image-virtual
    mkdir "$work/kernel"
    apt-cache depends --recurse --important "$meta" | grep -E '^linux-(image|modules)-[0-9]' |
        grep -v -e -unsigned | (cd "$work" && xargs apt-get -q -o APT::Sandbox::User=root download)
    for package in "$work"/*.deb; do
        dpkg-deb -x "$package" "$work/kernel"
    done
    install -m 644 "$work"/kernel/boot/vmlinuz-* "$output/vmlinuz"
    find "$work/kernel" -path '*/lib/modules' -prune -exec cp -a {} "$root/lib/" \;
    release=$(ls "$root/lib/modules")
    depmod --basedir "$root" "$release"
}

build_initramfs() {
    local tree=$work/initramfs count=10
    mkdir -p "$tree"/{bin,dev,modules,root}
    cp "$(command -v busybox)" "$tree/bin/"
    install -m 755 "$here/guest/initramfs.sh" "$tree/init"
    modprobe --dirname "$root" --set-version "$release" --show-depends \
        --all virtio_pci virtio_blk crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        case $module in
        *.xz) xzcat "$module" ;;
        *) zstdcat -f "$module" ;;
        esac >"$tree/modules/$((count++)).ko"
    done
    (cd "$tree" && find . | cpio --quiet -o -H newc) >"$output/initrd"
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

unpack_system
unpack_kernel
build_initramfs
configure_system
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$output/root.partial" 3G
mv "$output/root.partial" "$output/root.ext4"
