#!/bin/sh
# In a fresh root, as a user with sudo: the README's two commands, from a clone.
set -eu

apt-get -qq update
apt-get -qq install make passwd sudo >/dev/null
useradd --create-home user
echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
# npm uses the outer machine's registry, and trusts the authorities that it trusts.
install -o user /srv/npmrc /home/user/.npmrc
echo cafile=/srv/ca-certificates.crt >>/home/user/.npmrc
runuser -l user -c 'git -c advice.detachedHead=false clone -q /srv/cowfold.git cowfold && cd cowfold &&
    make setup demo && make setup test'
