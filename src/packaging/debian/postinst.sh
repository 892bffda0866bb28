#!/bin/sh
# The profile is not shipped in /etc: AppArmor before version 4 cannot parse it, and needs none.
set -e

if [ "$1" = configure ] && [ -e /etc/apparmor.d/abi/4.0 ]; then
    ln -sf /usr/share/apparmor/extra-profiles/cowfold /etc/apparmor.d/cowfold
    if aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --replace /etc/apparmor.d/cowfold ||
            echo "cowfold: the AppArmor profile did not load: see 'cowfold doctor'" >&2
    fi
fi
