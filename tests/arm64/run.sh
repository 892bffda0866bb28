#!/bin/bash
# Boots an emulated arm64 machine on the sysroot, and runs job.sh there on the programs in BUILD.
set -euo pipefail

if [ $# -ne 2 ]; then
    echo "usage: $0 SYSROOT_DIRECTORY BUILD" >&2
    exit 2
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

cp -a "$1/root" "$work/root"
mkdir -p "$work"/root/{cowfold,dev,proc,srv,sys,tmp,var/tmp,root,home/user} "$work/payload"
find "$work/root" -name '*.a' -delete
rm -r "$work/root/usr/include"
install -m 755 "$(dirname "$0")/job.sh" "$work/root/sbin/init"
install -m 755 -t "$work/payload" "$2"/cowfold{,-init,-image,-gateway} "$2"/tests/test_*
mke2fs -q -t ext4 -O ^has_journal -d "$work/root" "$work/root.ext4" 1G >/dev/null
mke2fs -q -t ext4 -O ^has_journal -d "$work/payload" "$work/payload.ext4" 256M >/dev/null

timeout --foreground --kill-after=5 "${GUEST_TIMEOUT:-300}" qemu-system-aarch64 \
    -machine virt -cpu cortex-a57 -accel tcg -m 1G -nic none -nodefaults -display none -no-reboot \
    -kernel "$1/kernel/vmlinuz" -initrd "$1/kernel/initrd" \
    -append 'console=ttyAMA0 panic=-1 quiet mitigations=off cryptomgr.notests' \
    -drive "file=$work/root.ext4,format=raw,if=virtio,cache=unsafe" \
    -drive "file=$work/payload.ext4,format=raw,if=virtio,cache=unsafe" \
    -serial stdio </dev/null | tr -d '\r' | tee "$work/console"
grep -q -x -E 'arm64: [1-9][0-9]* passed, 0 failed' "$work/console"
