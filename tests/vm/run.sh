#!/bin/bash
# Boots the guest, runs one command in it as root, and exits with that command's status.
# There /cowfold is the working directory, and holds tests/, build/ (on PATH) and fixtures/.
# `runuser -l user -c ...` is a real login. Nothing that the guest writes is kept.
# A command that exits 194 has the power cut, and runs once more on the same disks.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 GUEST_DIRECTORY COMMAND..." >&2
    exit 2
fi
guest=$1
shift
limit=${GUEST_TIMEOUT:-1500}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
payload=$work/payload

mkdir -m 755 "$payload" "$payload/build" "$payload/fixtures"
find "$COWFOLD_BUILD" -maxdepth 1 -type f -name 'cowfold*' -exec cp -t "$payload/build" {} +
[ ! -e "$COWFOLD_BUILD/tests/tracer" ] || install -D -t "$payload/build/tests" "$COWFOLD_BUILD/tests/tracer"
cp "$COWFOLD_FIXTURES"/{busybox,debian}.tar "$payload/fixtures"
tar -C "$(dirname "$0")/../.." --exclude=node_modules -c tests rootfs-tools | tar -C "$payload" -x
printf '%s\0' "$@" >"$payload/command"
chmod -R a+rX "$payload"
mke2fs -q -t ext4 -O ^has_journal -d "$payload" "$work/payload.ext4" 1G >/dev/null
qemu-img create -q -f qcow2 -F raw -b "$(realpath "$guest/root.ext4")" "$work/root.qcow2"

# Emulated, so that it runs on any CI machine, nested or not.
boot() {
    local options='console=ttyS0 panic=-1 quiet mitigations=off cryptomgr.notests'
    timeout --foreground --kill-after=5 "$limit" qemu-system-x86_64 \
        -accel tcg -smp 2 -m 2G -nic none -nodefaults -display none -no-reboot \
        -kernel "$guest/vmlinuz" -initrd "$guest/initrd" \
        -append "$options systemd.unit=job.service" \
        -drive "file=$work/root.qcow2,format=qcow2,if=virtio,cache=unsafe" \
        -drive "file=$work/payload.ext4,format=raw,if=virtio,cache=unsafe" \
        -serial "file:$work/console" -serial stdio -serial "file:$work/status" </dev/null |
        cat || true
    if [ ! -s "$work/status" ]; then
        tail -n 40 "$work/console" >&2
        echo "$0: the guest crashed, or did not finish within $limit seconds" >&2
        exit 1
    fi
    status=$(cat "$work/status")
    rm "$work/status"
}

boot
[ "$status" != 194 ] || boot
exit "$status"
