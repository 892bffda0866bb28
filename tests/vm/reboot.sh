#!/bin/bash
# Runs inside the guest, before and after a power cut: named sandboxes keep their files and limits.
set -euo pipefail

before() {
    cowfold image import /cowfold/fixtures/busybox.tar busybox >/dev/null
    mkdir project
    echo host >project/note
    cowfold create --name kept --memory 64m --project project --network none busybox >/dev/null
    cowfold exec kept sh -c 'echo ours >>note; echo root >/etc/note; rm /bin/yes; sync
        sleep 600 >/dev/null 2>&1 &'
    cowfold run --name passing busybox sh -c 'sync; echo running; sleep 600' >started 2>&1 &
    until grep -q running started; do sleep 0.1; done
}

expect() {
    [ "$1" = "$2" ] || { echo "after the reboot, $USER has '$1', not '$2'" && exit 1; }
}

after() {
    expect "$(cowfold ls | awk 'NR > 1 { print $2, $4 }')" "kept stopped"
    expect "$(cowfold exec kept cat note /etc/note | xargs)" "host ours root"
    cowfold exec kept sh -c 'test ! -L /bin/yes'
    expect "$(cowfold diff kept)" "M note"
    cowfold exec kept dd if=/dev/zero of=/dev/null bs=128M count=1 2>/dev/null || status=$?
    expect "${status:-0}" 137
    cowfold rm kept
    echo "guest: the named sandbox of $USER survived a reboot"
}

if [ $# -gt 0 ]; then
    PATH=/cowfold/build:$PATH
    cd
    "$1"
    exit
fi

stage=before
[ ! -e /root/project ] || stage=after
loginctl enable-linger user
HOME=/root USER=root timeout 200 /cowfold/tests/vm/reboot.sh "$stage"
timeout 200 runuser -l user -c "/cowfold/tests/vm/reboot.sh $stage"
[ "$stage" = after ] || exit 194
