"""The syscall filter, probed from Python in the host image.

The probes pass harmless arguments, mostly invalid ones, which the kernel itself would answer with
EINVAL, EFAULT, EBADF or success. So ENOSYS or EPERM shows that the filter answered first.
"""

import json
import platform
import signal
import socket
import subprocess
import termios

import pytest

from harness import every_identity
from harness.linux import syscall_numbers
from harness.runtime import GVISOR

pytestmark = pytest.mark.images()

PROBE = """
import ctypes, errno, json, sys
libc = ctypes.CDLL(None, use_errno=True)
def attempt(call):
    failed = libc.syscall(*map(ctypes.c_long, call + [0] * (7 - len(call)))) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
print(json.dumps({label: attempt(call) for label, call in json.loads(sys.argv[1]).items()}))
"""
# These numbers are the same on every architecture, and some are newer than Debian 12's headers.
UNLISTED = {"io_uring_setup": 425, "io_uring_enter": 426, "io_uring_register": 427, "clone3": 435}
RECENT = {"cachestat": 451, "fchmodat2": 452, "futex_wake": 454, "mseal": 462, "getxattrat": 464}
NAMESPACE_FLAGS = {"user": 0x10000000, "mnt": 0x20000, "pid": 0x20000000, "net": 0x40000000,
                   "ipc": 0x8000000, "uts": 0x4000000, "cgroup": 0x2000000}
CLONE_THREAD = 0x10000  # invalid alone, so a clone that passes the filter makes no process
DENIED = {"ENOSYS", "EPERM"}


def encode(calls):
    return json.dumps({label: [(UNLISTED | RECENT).get(name) or syscall_numbers()[name], *args]
                       for label, (name, *args) in calls.items()})


def probe(cowfold, calls, *options):
    """Takes {label: (syscall, argument...)} and returns {label: "ok" or the errno's name}."""
    return cowfold("run", *options, "host", "python3", "-Sc", PROBE, encode(calls)).json()


def each(names, *args):
    return {name: (name, *args) for name in names.split()}


def not_denied(answers):
    return {label: answer for label, answer in answers.items() if answer not in DENIED}


@every_identity
def test_dangerous_calls_are_denied(cowfold):
    calls = each("setns mount umount2 pivot_root open_tree move_mount fsopen fsconfig fsmount "
                 "fspick mount_setattr bpf perf_event_open userfaultfd add_key request_key keyctl "
                 "open_by_handle_at init_module finit_module kexec_load", -1, -1, -1, -1)
    assert not_denied(probe(cowfold, calls)) == {}


def test_a_forbidden_call_is_told_from_a_missing_one(cowfold):
    calls = each("clock_settime settimeofday sethostname setdomainname mount reboot", -1, -1, -1)
    assert probe(cowfold, calls) == dict.fromkeys(calls, "EPERM")


def test_no_new_namespaces(cowfold):
    calls = {}
    for kind, flag in NAMESPACE_FLAGS.items():
        calls[f"clone {kind}"] = ("clone", flag | CLONE_THREAD)
        calls[f"unshare {kind}"] = ("unshare", flag | 1)
    calls["unshare time"] = ("unshare", 0x80 | 1)
    # The filter lets init's children do this one. A workload lacks the capability.
    marker = "uts" if GVISOR else "cgroup"
    calls[f"unshare {marker}"] = ("unshare", NAMESPACE_FLAGS[marker])
    if GVISOR:
        del calls["unshare cgroup"]  # it has none, and ignores the flag
    assert not_denied(probe(cowfold, calls)) == {}


@pytest.mark.guest
def test_unlisted_calls_look_unimplemented(cowfold):
    """With a limit, because on cgroup v2 init itself then needs clone3."""
    answers = probe(cowfold, each(" ".join(UNLISTED), -1), "-m", "256m")
    assert set(answers.values()) == {"ENOSYS"}, answers


def test_terminal_injection_is_denied_whatever_the_high_bits(cowfold):
    calls = {f"{request:#x}": ("ioctl", -1, request)
             for low in [termios.TIOCSTI, termios.TIOCLINUX] for request in [low, low | 1 << 32]}
    answers = probe(cowfold, {**calls, "ordinary": ("ioctl", -1, termios.TIOCGWINSZ)})
    assert not_denied(answers) == {"ordinary": "EBADF"}


def test_socket_families(cowfold):
    allowed = {"unix": ("socket", socket.AF_UNIX, socket.SOCK_STREAM),
               "inet": ("socket", socket.AF_INET, socket.SOCK_STREAM),
               "inet6": ("socket", socket.AF_INET6, socket.SOCK_DGRAM),
               "route": ("socket", socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)}
    # The type is invalid, so that the kernel would say EINVAL and load no module.
    refused = {f"family {family}": ("socket", family, -1)
               for family in range(3, 46) if family not in (socket.AF_INET6, socket.AF_NETLINK)}
    refused |= {f"netlink {protocol}": ("socket", socket.AF_NETLINK, -1, protocol)
                for protocol in range(1, 22)}
    refused["high bits"] = ("socket", socket.AF_VSOCK | 1 << 32, -1)
    answers = probe(cowfold, allowed | refused)
    assert answers.pop("high bits") in DENIED | {"EAFNOSUPPORT"}
    del refused["high bits"]
    assert answers == dict.fromkeys(allowed, "ok") | dict.fromkeys(refused, "EAFNOSUPPORT")


def test_debuggers_are_allowed(cowfold):
    no_randomize, read_implies_exec, peek = 0x40000, 0x400000, 2
    answers = probe(cowfold, {"ptrace": ("ptrace", peek, 99999),
                              "no ASLR": ("personality", no_randomize),
                              "executable data": ("personality", read_implies_exec)})
    assert not_denied(answers) == {"ptrace": "ESRCH", "no ASLR": "EINVAL" if GVISOR else "ok"}


def test_recent_calls_answer_as_they_do_outside(cowfold):
    calls = each(" ".join(RECENT), -1, -1, -1, -1)
    outside = subprocess.check_output(["/usr/bin/python3", "-Sc", PROBE, encode(calls)])
    assert probe(cowfold, calls) == json.loads(outside)


def test_threads_and_subprocesses_work(cowfold):
    script = """import concurrent.futures, os
with concurrent.futures.ThreadPoolExecutor() as pool:
    pid = pool.submit(os.posix_spawn, "/bin/echo", ["echo", "spawned"], {}).result()
os.waitpid(pid, 0)"""
    assert cowfold("run", "host", "python3", "-c", script).stdout == "spawned\n"


def test_make_gcc_gdb_and_strace_work(cowfold):
    script = """set -e
        echo 'int twice(int n) { return 2 * n; } int main(void) { return twice(0); }' >a.c
        make -s -j2 CFLAGS=-g a
        gdb -nx -batch -ex 'break twice' -ex run -ex 'print n + 42' -ex continue ./a 2>&1
        strace -f -e trace=exit_group sh -c './a; exit 7' 2>&1 || true"""
    output = cowfold.sh(script, image="host")
    assert "$1 = 42" in output and "exited normally" in output
    assert GVISOR or "randomization" not in output
    assert "exit_group(0)" in output and "exit_group(7)" in output


def test_python_multiprocessing_works(cowfold):
    script = """import multiprocessing
for method in multiprocessing.get_all_start_methods():
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool:
        print(sum(pool.map(abs, [-40, -2])) + context.Value("i", 0).value)"""
    assert cowfold("run", "host", "python3", "-c", script).stdout == "42\n" * 3


def test_node_works_with_workers_children_and_files(cowfold):
    script = """const { Worker } = require("worker_threads");
        new Worker("require('fs').writeFileSync('/tmp/f', '42')", { eval: true }).on("exit", () =>
            require("child_process").exec("cat /tmp/f", async (_, text) =>
                console.log(text, await require("fs/promises").readFile("/tmp/f", "utf8"))));"""
    assert cowfold("run", "host", "node", "-e", script).stdout == "42 42\n"


if platform.machine() == "x86_64":
    def test_only_the_native_abi(cowfold):
        source = """int main(void) {
            int result = 20; /* getpid on i386 */
            __asm__ volatile("int $0x80" : "+a"(result));
            return result > 0 ? 0 : 42;
        }"""
        result = cowfold("run", "-i", "host", "sh", "-c", "cc -xc -o /probe - && exec /probe",
                         input=source, expect=None)
        assert result.code in (42, 128 + signal.SIGSYS, 128 + signal.SIGSEGV), result
        if result.code == 128 + signal.SIGSYS:
            assert "32-bit" in result.stderr
            server = cowfold.mcp("--default-image", "host")
            command = f"echo '{source}' | cc -xc -o /probe - && /probe"
            assert "32-bit" in server.call("execute_command", command=command)["stderr"]
