#!/bin/sh
# Usage: own-cgroup.sh UID COMMAND...    Gives this process's v2 cgroup to UID, then runs COMMAND.
set -eu

cgroup=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
chown "$1:$1" "$cgroup" "$cgroup/cgroup.procs" "$cgroup/cgroup.subtree_control"
shift
exec "$@"
