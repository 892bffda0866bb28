#!/bin/sh
# Builds a Debian image with python3, git, curl and apt as an OCI archive, using mmdebstrap.
# It takes this machine's release from this machine's apt sources (so Ubuntu builds Ubuntu).
# SUITE and MIRROR choose another, as in: SUITE=trixie MIRROR=URL
set -eu

if [ $# -lt 1 ]; then
    echo "usage: $0 OUTPUT [PACKAGE...]" >&2
    exit 2
fi
output=$1
shift

if ! command -v mmdebstrap >/dev/null; then
    echo "$0: mmdebstrap is missing: install the package of that name" >&2
    exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the distribution's own sources. Third-party ones have keys that the image would lack.
machine_sources() {
    for origin in Debian Ubuntu; do
        # shellcheck disable=SC2016 # apt expands these
        apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
            'Identifier: Packages' "Origin: $origin" 'Component: main'
    done | sort -u
}

suite=${SUITE:-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)}
if [ -n "${MIRROR:-}" ]; then
    echo "deb $MIRROR $suite main"
else
    machine_sources
fi >"$work/sources.list"
if ! grep -q -F " $suite " "$work/sources.list"; then
    echo "$0: apt knows no source for '$suite': run apt-get update, or set SUITE and MIRROR" >&2
    exit 1
fi

# The last hook removes what mmdebstrap copies in from this machine.
# shellcheck disable=SC2016 # mmdebstrap gives the hook its $1
mmdebstrap --variant=apt --format=tar --keyring=/usr/share/keyrings \
    --include="python3 git ca-certificates curl passwd $*" \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --customize-hook='rm -f "$1/etc/resolv.conf" "$1/etc/hostname"' \
    "$suite" - - <"$work/sources.list" >"$work/rootfs.tar"
"$(dirname "$0")/pack-image.sh" "$work/rootfs.tar" "$output"
