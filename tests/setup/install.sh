#!/bin/sh
# Installs what is missing from the named groups of packages.txt, as root or through sudo.
# It removes nothing, and starts, restarts and enables no service.
set -eu

here=$(dirname "$0")
policy=/usr/sbin/policy-rc.d
servers='containerd docker-registry docker.io munge openssh-server slurmctld slurmd'
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

fail() {
    echo "make setup: $1" >&2
    exit 1
}

# Prints the name of every installed package, and the names that it provides.
installed() {
    dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
        sed -n 's/ ([^)]*)//g; s/^installed //p' | tr -s ', ' '\n'
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        sudo "$@"
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -q -y -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 "$@" </dev/null
}

in_this_release() {
    for package; do
        case $package in
        *\?) apt-cache show "${package%?}" 2>/dev/null | sed -n '1s/^Package: //p' ;;
        *) echo "$package" ;;
        esac
    done
}

# Packages ask this file before they start a service. An administrator's own policy stands.
forbid_service_starts() {
    [ ! -e "$policy" ] || return 0
    own_policy=$policy
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod 755 "$policy"
}

# The tests run private copies of these servers, so the ones just installed stay off at boot too.
disable_new_services() {
    command -v systemctl >/dev/null || return 0
    for package in $servers; do
        if ! echo "$before" | grep -q -x -F "$package"; then
            dpkg-query -L "$package" 2>/dev/null |
                sed -n -E 's,.*/systemd/system/([^/@]*\.(service|socket))$,\1,p' |
                while read -r unit; do as_root systemctl --quiet disable "$unit"; done
        fi
    done
}

# Also after a failure, which may come when a server is already installed.
finish() {
    [ -z "${own_policy:-}" ] || as_root rm -f "$own_policy"
    disable_new_services
}

[ $# -gt 0 ] || fail "usage: $0 GROUP..."
if ! command -v apt-get >/dev/null; then
    for manager in dnf pacman apk; do
        ! command -v $manager >/dev/null ||
            fail "with $manager, install these and run make: $("$here/group.sh" $manager | xargs)"
    done
    fail "install the equivalents of the packages in $here/packages.txt, and run make"
fi

before=$(installed)
wanted=$("$here/group.sh" "$@")
missing=$(echo "$wanted" | sort -u | while read -r package _ stand_in; do
    echo "$before" | grep -q -x -F "${package%\?}" && continue
    [ -n "$stand_in" ] && command -v "$stand_in" >/dev/null && continue
    printf ' %s' "$package"
done)
[ -n "$missing" ] || exit 0

[ "$(id -u)" = 0 ] || command -v sudo >/dev/null ||
    fail "installing needs root or sudo. As root, run: apt-get install$(echo "$missing" | sed 's/ [^ ]*?//g')"
echo "make setup: installing$missing"
# One broken third-party source fails the update, though the distribution's lists arrived.
apt_get update || echo "make setup: going on with the package lists that there are" >&2
trap finish EXIT
trap 'exit 1' HUP INT TERM
forbid_service_starts
# Java's package fails without this directory, which slim images lack.
[ -d /usr/share/man/man1 ] || as_root mkdir -p /usr/share/man/man1
# shellcheck disable=SC2046,SC2086 # lists of package names
apt_get install --no-install-recommends --no-remove $(set -f && in_this_release $missing)
