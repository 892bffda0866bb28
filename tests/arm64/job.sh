#!/bin/busybox sh
# shellcheck shell=dash
# The arm64 guest's first process: the unit tests, and then real sandboxes on the arm64 filters.
/bin/busybox --install -s /bin
export PATH=/cowfold:/bin:/sbin HOME=/root
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
# Nothing loads on demand here, so the kernel is at first one without TPROXY.
modprobe -a overlay nf_tables nft_chain_nat nft_nat
ip link set lo up
chmod 1777 /tmp
chown 1000:1000 /home/user
printf '%s\n' root:x:0:0::/root:/bin/sh user:x:1000:1000::/home/user:/bin/sh >/etc/passwd
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
passed=0 failed=0

# check WHAT EXPECTED COMMAND...
check() {
    local what=$1 expected=$2 output
    shift 2
    output=$("$@" 2>&1; echo "status $?")
    case $output in
    *"$expected"*) passed=$((passed + 1)) ;;
    *) failed=$((failed + 1)) && printf '%s\n' "$what: expected '$expected' in:" "$output" ;;
    esac
}

request() {
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' "$@"
}

# Keeps the server's input open until the call is answered.
call_tool() {
    : >/tmp/replies
    # shellcheck disable=SC2094 # it watches the file grow
    {
        request 1 initialize '{"protocolVersion":"2025-11-25","capabilities":{}}'
        request 2 tools/call "$1"
        timeout 60 sh -c 'until grep -q \"id\":2 /tmp/replies; do sleep 0.2; done'
    } | cowfold mcp --default-image host >/tmp/replies
    cat /tmp/replies
}

uname -s -r -m
for program in /cowfold/test_*; do
    check "$program" 'status 0' "$program"
done
check machine aarch64 cowfold run host uname -m
check user 42 su user -c '/cowfold/cowfold run host expr 6 \* 7'
check filter "$(printf 'Seccomp:\t2')" cowfold run host cat /proc/self/status
check namespaces 'not permitted' cowfold run host unshare -U true
check mounts 'permission denied' cowfold run host mount -t tmpfs none /mnt
check setuid 'not permitted' cowfold run -v /srv:/data host sh -c 'touch /data/a; chmod u+s /data/a'
check memory 'status 137' cowfold run -m 32m host dd if=/dev/zero of=/dev/null bs=64M count=1
check nat '--allow 203.0.113.9:80' cowfold run --allow example.test host wget http://203.0.113.9
check 'no tproxy' 'status 1' test -e /sys/module/nft_tproxy
modprobe nft_tproxy
check tproxy '--allow 203.0.113.9:80' cowfold run --allow example.test host wget http://203.0.113.9
check lookup '--allow denied.test' cowfold run --allow example.test host wget http://denied.test
check mcp '"stdout":"42\n"' call_tool '{"name":"execute_command","arguments":{"command":"expr 40 + 2"}}'
cowfold create --name kept host >/dev/null
cowfold exec kept sh -c 'echo saved >note'
cowfold snapshot create kept first >/dev/null
check snapshot saved cowfold run snapshot:first cat /workspace/note
check image cowfold-snapshot:first \
    sh -c 'cowfold image export snapshot:first - | cowfold image import -'
echo "arm64: $passed passed, $failed failed"
poweroff -f -n
