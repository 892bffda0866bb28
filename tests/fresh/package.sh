#!/bin/bash
# In a fresh root: the package installs with its dependencies, does the main job, and goes cleanly.
set -euo pipefail

check() {
    [[ $2 == *"$3"* ]] || {
        printf 'package: %s: expected %q in: %s\n' "$1" "$3" "$2" >&2
        exit 1
    }
    passed=$((${passed:-0} + 1))
}

as_user() {
    unshare --net runuser -u user -- env -i --chdir=/home/user HOME=/home/user PATH=/usr/bin "$@"
}

request() {
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' "$@"
}

# Only where AppArmor 4 is installed does the package add its profile.
mkdir -p /etc/apparmor.d/abi
touch /etc/apparmor.d/abi/4.0
apt-get -qq update
apt-get -qq install /srv/cowfold_*.deb >/dev/null
useradd --create-home user

check profile "$(cat /etc/apparmor.d/cowfold)" '"/usr/bin/cowfold"'
check root "$(unshare --net cowfold run -m 64m host -- python3 -c 'print(6 * 7)')" 42
check user "$(as_user cowfold run host -- python3 -c 'print(6 * 7)')" 42
as_user cowfold image import /srv/busybox.tar busybox
check gateway "$(as_user cowfold run --allow example.test busybox wget http://denied.test 2>&1)" \
    '--allow denied.test'

coproc server { as_user cowfold mcp --default-image busybox; }
request 1 initialize '{"protocolVersion":"2025-11-25","capabilities":{}}' >&"${server[1]}"
read -r -t 30 reply <&"${server[0]}"
request 2 tools/call '{"name":"execute_command","arguments":{"command":"expr 6 \\* 7"}}' \
    >&"${server[1]}"
read -r -t 30 reply <&"${server[0]}"
check mcp "$reply" '"stdout":"42\n"'
input=${server[1]}
exec {input}>&-
wait

apt-get -qq purge cowfold >/dev/null
check removal "left: $(find /usr /etc -name '*cowfold*')." 'left: .'
echo "package: $passed passed, 0 failed"
