"""What everyday programs expect of their input, their root and their limits."""

import contextlib
import os
import re
import stat
import subprocess

import pytest

from harness import as_identity, every_identity, linux
from harness.cgroups import UNIFIED
from harness.projects import Project
from harness.runtime import GVISOR
from harness.waiting import wait_until

both_kinds = as_identity("root", "user")


@both_kinds
def test_no_input_is_dev_null(cowfold, server):
    is_null = "-c /dev/stdin" if GVISOR else "/dev/stdin -ef /dev/null"
    probe = f"test {is_null} && cat && echo null"
    assert cowfold.sh(probe, "-u", "1000") == "null\n"
    assert server.sh(probe) == "null\n"
    server.call("start_process", name="probe", command=f"{probe} >/tmp/new; mv /tmp/new /tmp/seen")
    wait_until(lambda: server.sh("ls /tmp") == "seen\n", "the process has ended")
    assert server.sh("cat /tmp/seen") == "null\n"


@every_identity
def test_the_hosts_dev_null_cannot_be_changed_through_the_input(cowfold, tmp_path):
    linux.mount("tmpfs", tmp_path, "tmpfs")
    null = tmp_path / "null"
    os.mknod(null, stat.S_IFCHR, os.makedev(1, 3))
    null.chmod(0o666)
    linux.mount(null, "/dev/null", flags=linux.MS_BIND)
    before = null.stat()
    device = cowfold.sh("chmod 600 /dev/stdin; chown 1:1 /dev/stdin; stat -Lc %d /dev/stdin")
    assert GVISOR or device == f"{before.st_dev}\n"
    assert null.stat() == before


@both_kinds
@pytest.mark.parametrize("command, typed, shown", [
    (["cat"], "word", "wordword"),
    (["sh", "-c", "cat; cat; echo $((6*7))"], "word\n", "42"),
    (["bash"], "echo $((6*7))\n", "42"),
    (["bash"], "echo $((6*7))", "42"),
    (["python3"], "print(6*7)\n", "42"),
])
@pytest.mark.images()
def test_piped_input_to_a_terminal_ends(cowfold, command, typed, shown):
    assert shown in cowfold("run", "-it", "host", *command, input=typed).stdout


def reclaim_memory(machine):
    """Presses on the memory of this test's sandboxes alone, so that their names are forgotten."""
    (control,) = [path for cgroup in machine.sandbox_cgroups()
                  for path in cgroup.glob("memory.reclaim" if UNIFIED else "memory.force_empty")]
    with contextlib.suppress(BlockingIOError):  # there was less than that
        control.write_text("1G")


FORGETFUL = """
import os, subprocess, sys
top = sys.argv[1]
os.makedirs(f"{top}/made/here")
with open(f"{top}/made/here/data", "wb") as file:
    file.write(bytes(1 << 20))
def numbers():
    paths = [top, *(f"{parent}/{name}" for parent, dirs, files in os.walk(top)
                    for name in dirs + files)]
    return {path: os.lstat(path)[1:3] for path in paths}
before = numbers()
print(flush=True)
input()
assert numbers() == before, "inode numbers changed"
assert {device for _, device in before.values()} == {os.stat(top).st_dev}, "several devices"
assert len(set(before.values())) == len(before), "files share a number"
sizes = [subprocess.check_output(["du", flags, top]) for flags in ("-s", "-sx")]
assert sizes[0] == sizes[1], sizes
subprocess.run(["tar", "--one-file-system", "-cf", "/tmp/t.tar", "-C", top, "."], check=True)
os.mkdir("/tmp/out")
subprocess.run(["tar", "-xf", "/tmp/t.tar", "-C", "/tmp/out"], check=True)
assert os.path.getsize("/tmp/out/made/here/data") == 1 << 20
"""


@both_kinds
@pytest.mark.images("debian")
@pytest.mark.parametrize("kind", ["image", "host", "fork", "project"])
def test_device_and_inode_numbers_outlast_memory_pressure(cowfold, machine, kind):
    cowfold.delegate_cgroups()
    where, top = ["host" if kind == "host" else "debian"], "/etc"
    if kind == "fork":
        sandbox = cowfold.create(image="debian")
        cowfold.exec(sandbox, "mkdir /etc/sealed; echo x >/etc/sealed/file")
        cowfold("snapshot", "create", sandbox, "base")
        cowfold("rm", sandbox)
        where = ["snapshot:base"]
    if kind == "project":
        # On another filesystem than the store.
        linux.mount("tmpfs", Project(cowfold).path, "tmpfs",
                    options="uid={0},gid={0}".format(cowfold.identity.uid))
        where = ["--project", Project(cowfold, {"src/a": "a", ".env": "hidden"}), *where]
        top = "/workspace"
    process = cowfold.spawn("run", "-i", "-m", "128m", *where, "python3", "-c", FORGETFUL, top)
    assert process.stdout.readline() == b"\n", process.stderr.read()
    cowfold.sandbox_dirs()
    reclaim_memory(machine)
    _, errors = process.communicate(b"\n")
    assert process.returncode == 0, errors


@both_kinds
@pytest.mark.images()
@pytest.mark.parametrize("limit", [["-m", "256m"], ["--cpus", "1"]], ids=["memory", "cpus"])
def test_the_jvm_sees_each_limit(cowfold, limit):
    cowfold.delegate_cgroups()
    shown = cowfold.sh("java -XshowSettings:system -XX:+PrintFlagsFinal -version 2>&1", *limit,
                       image="host")
    if "-m" in limit:
        assert int(re.search(r" MaxHeapSize += (\d+)", shown)[1]) <= 256 << 20
    else:
        assert "Effective CPU Count: 1\n" in shown


def test_no_cgroup_is_shown_but_the_sandboxs_own(cowfold):
    cowfold.delegate_cgroups()
    members = "cgroup.procs" if UNIFIED else "tasks"
    found = cowfold.sh(f"find /sys/fs/cgroup -name {members}", "-m", "64m").split()
    assert found and {path.split("/")[4] for path in found} <= {members, "memory", "pids"}


@both_kinds
@pytest.mark.parametrize("flags", ["noatime", "strictatime", "relatime,nodiratime"])
def test_any_access_time_flags_on_proc_and_sys(cowfold, flags):
    for path in ("/proc", "/sys"):
        subprocess.run(["mount", "--options-mode=ignore", "-o", f"remount,bind,{flags}", path],
                       check=True)
    assert cowfold.sh("echo started") == "started\n"


@both_kinds
def test_mtab_lists_the_mounts(cowfold):
    assert cowfold.sh("grep -c ' /dev/shm ' /etc/mtab") == "1\n"
