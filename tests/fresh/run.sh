#!/bin/bash
# Runs a job as root on a throwaway copy of a Debian image, which reaches this machine's package
# sources. The job sees the checkout's HEAD as the git repository /srv/cowfold.git, and the FILEs
# in /srv.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 OCI_ARCHIVE JOB [FILE...]" >&2
    exit 2
fi
checkout=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

skopeo --insecure-policy copy --quiet "oci-archive:$1" "oci:$work/image:fresh"
umoci --log=error raw unpack --image "$work/image:fresh" "$root"
cp /etc/hosts /etc/resolv.conf "$root/etc/"
apt-config dump Acquire >"$root/etc/apt/apt.conf.d/50machine"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/throwaway"
git -c safe.directory='*' -C "$checkout" bundle create --quiet "$root/srv/cowfold.git" HEAD
install -m 755 "$2" "$root/srv/job"
[ $# -eq 2 ] || install -m 644 "${@:3}" "$root/srv/"

# pivot_root, because the kernel gives no user namespace to a process in a chroot.
# shellcheck disable=SC2016 # for the inner shell
unshare --mount sh -e -c '
    mount --bind "$0" "$0"
    cd "$0"
    for directory in dev proc sys; do
        mount --rbind "/$directory" "$directory"
    done
    pivot_root . mnt
    /mnt/bin/umount --lazy /mnt # the image has none
    cd /
    exec env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive /srv/job
' "$root" </dev/null
