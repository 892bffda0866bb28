#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process: finds the root disk and hands over to systemd.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do
    insmod "$module"
done
mount -t ext4 -o noatime,nobarrier /dev/vda /root
mount -t ext4 -o noatime,nobarrier /dev/vdb /root/cowfold
exec switch_root /root /sbin/init
