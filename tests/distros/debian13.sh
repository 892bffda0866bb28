#!/bin/sh
# In a fresh Debian 13 root: its AppArmor 4 parses our profiles, and the README's commands work.
set -eu

cd "$(mktemp -d)"
apt-get -qq update
# Only unpacked: the package would load its own profiles into the machine's kernel.
apt-get -qq -o APT::Sandbox::User=root download apparmor
dpkg-deb -x apparmor_*.deb .
git -c advice.detachedHead=false -c init.defaultBranch=main clone -q /srv/cowfold.git cowfold
for target in tests /usr/bin/cowfold "/home/zoë/it's #1, @work/cowfold"; do
    cowfold/src/packaging/apparmor.sh --print "$target" >profile
    usr/sbin/apparmor_parser --skip-kernel-load --skip-cache --config-file /dev/null \
        --base etc/apparmor.d --kernel-features etc/apparmor.d/abi/4.0 profile
    echo "AppArmor parses the profile for $target"
done

# Optimising further would take longer, and prove no more.
echo export CFLAGS=-Og >/etc/profile.d/quick.sh
sh /srv/readme.sh
