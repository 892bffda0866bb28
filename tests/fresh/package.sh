#!/bin/bash
# In a fresh root: the package installs with its dependencies, does the main job, and goes cleanly.
set -euo pipefail
trap 'echo "package: failed: $BASH_COMMAND" >&2' ERR

# Only where AppArmor 4 is installed does the package add its profile.
mkdir -p /etc/apparmor.d/abi
touch /etc/apparmor.d/abi/4.0
apt-get -qq update
apt-get -qq install /srv/cowfold_*.deb >/dev/null
grep -q -F '"/usr/bin/cowfold"' /etc/apparmor.d/cowfold

useradd --create-home user
unshare --net cowfold run -m 64m host true
unshare --net bash /srv/main-job.sh /srv/busybox.tar
unshare --net runuser -u user -- env -i --chdir=/home/user HOME=/home/user PATH=/usr/bin \
    bash /srv/main-job.sh /srv/busybox.tar

apt-get -qq purge cowfold >/dev/null
left=$(find /usr /etc -name '*cowfold*')
[ -z "$left" ] || { echo "package: its removal left $left" >&2 && exit 1; }
