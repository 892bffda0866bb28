#!/bin/sh
# Builds a busybox image as an OCI archive, offline and without root.
# BUSYBOX names the binary, which must be static (Debian and Ubuntu: busybox-static).
set -eu

if [ $# -ne 1 ]; then
    echo "usage: $0 OUTPUT" >&2
    exit 2
fi

if ! busybox=$(command -v "${BUSYBOX:-busybox}") || ldd "$busybox" >/dev/null 2>&1; then
    echo "$0: found no static busybox: install busybox-static, or set BUSYBOX" >&2
    exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

umask 022
mkdir -p "$root/bin" "$root/etc" "$root/home" "$root/usr/bin" "$root/var"
mkdir -m 700 "$root/root"
mkdir -m 1777 "$root/tmp" "$root/var/tmp"
install -m 755 "$busybox" "$root/bin/busybox"
for applet in $("$busybox" --list); do
    [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
done
ln -s ../../bin/env "$root/usr/bin/env"
printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/false \
    >"$root/etc/passwd"
printf '%s\n' root:x:0: tty:x:5: nogroup:x:65534: >"$root/etc/group"

tar -C "$root" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$work/rootfs.tar" .
"$(dirname "$0")/pack-image.sh" "$work/rootfs.tar" "$1"
