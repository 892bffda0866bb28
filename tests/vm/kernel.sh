# shellcheck shell=bash
# The distribution's kernel for a guest, and an initramfs that finds the guest's disks.

# kernel_unpack ARCHITECTURE DIRECTORY ROOT [APT_OPTION...]
# Makes DIRECTORY/vmlinuz, and puts the modules in ROOT. The kernel is unpacked, not installed:
# installing would bring udev and an initramfs that boots slowly.
kernel_unpack() {
    local meta=linux-image-cloud-$1 tree=$2/unpacked
    grep -q -x ID=ubuntu /etc/os-release && meta=linux-image-virtual
    mkdir "$tree"
    apt-cache "${@:4}" depends --recurse --important "$meta" |
        grep -E '^linux-(image|modules)-[0-9]' | grep -v -e -unsigned |
        (cd "$tree" && xargs apt-get -q -o APT::Sandbox::User="$(id -un)" "${@:4}" download)
    for package in "$tree"/*.deb; do
        dpkg-deb -x "$package" "$tree"
    done
    install -m 644 "$tree"/boot/vmlinuz-* "$2/vmlinuz"
    find "$tree" -path '*/lib/modules' -prune -exec cp -a {} "$3/lib/" \;
    depmod --basedir "$3" "$(ls "$3/lib/modules")"
    rm -r "$tree"
}

# kernel_initramfs DIRECTORY ROOT BUSYBOX
# Makes DIRECTORY/initrd, which mounts the first disk as the root and the second on /cowfold.
kernel_initramfs() {
    local tree=$1/initramfs count=10
    mkdir -p "$tree"/{bin,dev,modules,root}
    cp "$3" "$tree/bin/"
    install -m 755 "$(dirname "${BASH_SOURCE[0]}")/guest/initramfs.sh" "$tree/init"
    modprobe --dirname "$2" --set-version "$(ls "$2/lib/modules")" --show-depends \
        --all virtio_pci virtio_blk crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        case $module in
        *.xz) xzcat "$module" ;;
        *) zstdcat -f "$module" ;;
        esac >"$tree/modules/$((count++)).ko"
    done
    (cd "$tree" && find . | cpio --quiet -o -H newc) >"$1/initrd"
    rm -r "$tree"
}
