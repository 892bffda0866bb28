"""The system calls that Python 3.11 lacks, and a view of this process's descendants."""

import contextlib
import ctypes
import fcntl
import functools
import os
import re
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE, MS_SHARED = 0x1000, 0x4000, 0x40000, 0x100000
PR_SET_CHILD_SUBREAPER = 36
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

libc = ctypes.CDLL(None, use_errno=True)


def call(name, *args):
    if getattr(libc, name)(*args) < 0:
        raise OSError(ctypes.get_errno(), f"{name}{args}: {os.strerror(ctypes.get_errno())}")


@functools.cache
def syscall_numbers():
    """From libseccomp, since the guest has no headers."""
    name_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    name_of.restype = ctypes.c_char_p
    return {name.decode(): number for number in range(1024) if (name := name_of(0, number))}


def mount(source, target, kind="", flags=0, options=""):
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags),
         options.encode())


@contextlib.contextmanager
def private_namespaces():
    """Moves this thread into a new mount namespace and a network that has only loopback."""
    outer = [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in ("net", "mnt")]
    directory = os.getcwd()
    call("unshare", CLONE_NEWNS | CLONE_NEWNET)
    try:
        # Cut off from the outer mounts, then shared as under systemd, so that a mount which
        # escapes from a sandbox shows here.
        mount("", "/", flags=MS_REC | MS_PRIVATE)
        mount("", "/", flags=MS_REC | MS_SHARED)
        with socket.socket() as probe:
            fcntl.ioctl(probe, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        yield
    finally:
        call("unshare", CLONE_FS)  # setns refuses while another thread shares our root
        for descriptor in outer:
            call("setns", descriptor, 0)
            os.close(descriptor)
        os.chdir(directory)


def adopt_orphans():
    """Keeps every process that a test starts among our descendants, however it detaches."""
    call("prctl", PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    comm: str
    alive: bool

    @property
    def argv(self):
        with contextlib.suppress(OSError):
            return os.fsdecode(Path(f"/proc/{self.pid}/cmdline").read_bytes()).split("\0")[:-1]
        return []


def peak_memory(pid):
    """Returns the most bytes that a process has ever held."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def descendants():
    """Returns every process beneath this one, zombies included."""
    children = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        # Tests poll this, so it is spared Python's file objects.
        try:
            stat = os.open(f"/proc/{name}/stat", os.O_RDONLY)
            try:
                head, _, tail = os.read(stat, 256).rpartition(b") ")
            finally:
                os.close(stat)
            state, parent, _ = tail.split(b" ", 2)
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append((int(name), head, state))
    found, parents = [], [os.getpid()]
    for parent in parents:
        for pid, head, state in children.pop(parent, []):
            comm = os.fsdecode(head.split(b"(", 1)[1])
            found.append(Process(pid, parent, comm, state not in b"ZX"))
            parents.append(pid)
    return found
