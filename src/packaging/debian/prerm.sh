#!/bin/sh
set -e

if [ "$1" = remove ] && [ -L /etc/apparmor.d/cowfold ]; then
    if aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --remove /etc/apparmor.d/cowfold || true
    fi
    rm /etc/apparmor.d/cowfold
fi
