"""Workloads that misbehave. Each is bounded, and starts once its limits have been seen to bite.

Meanwhile a neighbour keeps answering. Afterwards every tool answers, and destroy finishes.
"""

import shlex
import time

import pytest

from harness import SLOWDOWN, as_identity, wait_until
from harness.linux import peak_memory
from harness.projects import Project
from harness.workloads import allocate, fork, forks_made

pytestmark = pytest.mark.images()
QUICK_USER = pytest.param("user", marks=pytest.mark.quick)
as_root_and_user = as_identity("root", QUICK_USER)
PATIENCE = 600  # seconds, for work that grows with the number of files
PIDS, MEMORY = 64, 128


class Yard:
    """A server on a project, with one sandbox for the workload and one beside it."""

    def __init__(self, cowfold):
        cowfold.delegate_cgroups()
        self.cowfold = cowfold
        self.project = Project(cowfold, {"kept": "whole"})
        self.server = cowfold.mcp("--default-image", "host", "--project", self.project)
        self.neighbour = self.server.create()
        self.server.sh("sleep 3600 &", sandboxId=self.neighbour)
        self.id = self.server.create(pidsLimit=PIDS, memoryLimitMb=MEMORY, cpuLimit=1)
        assert self.run(allocate(MEMORY + 32))["oomKilled"]
        assert forks_made(self.run(fork(PIDS + 10))["stdout"]) < PIDS
        self.run("kill -9 -1")
        wait_until(lambda: not cowfold.machine.running("sleep", "600"), "the sleepers have gone")

    def ask(self, tool, **arguments):
        """Returns the result or the error, having asked the neighbour all the while."""
        call = self.server.begin(tool, sandboxId=self.id, **arguments)
        deadline = time.monotonic() + PATIENCE * SLOWDOWN
        while not any(message.get("id") == call for message in self.server.inbox):
            assert time.monotonic() < deadline, f"{tool} did not finish"
            assert self.server.sh("pgrep -c sleep", sandboxId=self.neighbour) == "1\n"
            time.sleep(0.02)
        return self.server.result(call)

    def run(self, script, seconds=PATIENCE):
        return self.ask("execute_command", command=script, timeoutMs=int(seconds * 1000))

    def python(self, code):
        result = self.run(f"exec python3 -Sc {shlex.quote(code)}")
        assert result["exitCode"] == 0, result
        return result["stdout"]

    def peak_memory(self):
        """The most, in MiB, that the server or a keeper has ever held."""
        pids = [self.server.process.pid, *(
            keeper.pid for keeper in self.cowfold.machine.processes("cowfold-keeper")
            if keeper.parent == self.server.process.pid)]
        return max(map(peak_memory, pids)) >> 20

    def use_every_tool(self, check):
        """`check` is a script that prints what a snapshot must keep."""
        expected = self.run(check)["stdout"]
        assert expected and "entries" in self.ask("list_files", depth=3)
        changes = self.ask("list_changes")
        assert "changes" in changes or "limit" in changes["message"], changes
        assert self.run("sleep 3600 &")["exitCode"] == 0
        assert self.ask("snapshot_sandbox", name="copied").get("snapshot")
        assert self.ask("restore_sandbox", snapshot="copied").get("success")
        assert self.run(check)["stdout"] == expected

    def end(self, memory=32):
        assert self.ask("read_file", path="kept")["content"] == "whole"
        assert self.peak_memory() < memory
        assert self.ask("destroy_sandbox")["success"]
        for snapshot in self.cowfold("snapshot", "ls", "--json").json():
            self.cowfold("snapshot", "rm", snapshot["name"], timeout=PATIENCE)
        wait_until(lambda: len(self.cowfold.sandbox_dirs()) == 1, "its files have gone", PATIENCE)
        assert not any(self.cowfold.store.glob("sealed/*"))
        assert self.project.tree().keys() == {"kept"}


@pytest.fixture
def yard(cowfold, count):
    count("unruly workloads")
    return Yard(cowfold)


# Each process forks until it is refused and tries again, for 20 seconds at the most.
FORK_LOOP = """import os, time
end = time.time() + 20
while time.time() < end:
    try:
        os.fork() or os.setsid()
    except OSError:
        time.sleep(0.001)"""
SIGNAL_LOOP = """import contextlib, os, signal, time
for _ in range(20000):
    time.sleep(0.001)
    with contextlib.suppress(OSError):
        os.kill(-1, signal.%s)"""


@as_root_and_user
def test_a_fork_loop(yard, machine):
    assert yard.run(f"exec python3 -Sc '{FORK_LOOP}'", seconds=1)["timedOut"]
    assert not machine.processes("python3")
    yard.run(f"python3 -Sc '{FORK_LOOP}' &")
    wait_until(lambda: len(machine.processes("python3")) >= PIDS // 2, "it has spread")
    yard.end()
    assert not machine.processes("python3")


@as_root_and_user
def test_memory_hogs(yard):
    hogs = f"for i in 1 2 3 4; do {allocate(MEMORY * 2)} & done; wait; false"
    assert yard.run(hogs)["oomKilled"]
    # Memory that belongs to no process, so that killing one frees none.
    yard.run("head -c 60M /dev/zero >/dev/shm/ballast")
    assert yard.run(allocate(MEMORY - 40))["oomKilled"]
    yard.end()


@as_root_and_user
def test_endless_output(yard):
    flood = yard.run("yes >&2 & yes", seconds=1)
    assert flood["timedOut"] and flood["truncated"] and len(flood["stdout"]) < 40000
    assert yard.ask("start_process", name="flood", command="timeout 20 yes")["running"]
    yard.run("timeout 20 yes & sleep 1")
    assert yard.ask("process_logs", name="flood")["output"]
    logs = [log.stat().st_size for log in yard.cowfold.store.glob("sandboxes/*/logs/*")]
    assert logs and max(logs) <= 17 << 20
    yard.end()


@pytest.mark.quick
def test_a_million_files(yard, share, count):
    """In the project, where they are also changes. Half are in one directory."""
    files = share.scale(1000000)
    yard.python(f"""import os
for n in range({files}):
    directory = "wide" if n % 2 else f"d{{n // 2000}}"
    if n < 2 or n % 2000 == 0:
        os.mkdir(directory)
    os.mknod(f"{{directory}}/{{n}}")""")
    listing = yard.ask("list_files", path="wide")
    assert listing.get("truncated") and listing["entries"], listing
    changes = yard.ask("list_changes")
    assert changes.get("truncated") or "limit" in changes["message"], changes
    assert yard.ask("snapshot_sandbox", name="sealed").get("snapshot")
    assert yard.run("find . -type f | wc -l")["stdout"] == f"{files + 1}\n"
    count("unruly workloads: files in one sandbox", files)
    yard.end(memory=64)  # the server takes in up to 32 MiB of a listing


@as_identity("root", "user")
def test_a_tree_10000_deep(yard):
    yard.python("import os\nfor top in '/workspace', '/tmp':\n    os.chdir(top)\n"
                "    for _ in range(10000): os.mkdir('d'); os.chdir('d')\n    os.mknod('end')")
    yard.use_every_tool("find /workspace /tmp -name end -printf '%d\\n'")
    yard.end()


@as_identity("root", QUICK_USER, "single")
def test_directories_of_mode_000(yard):
    yard.run("""for top in /workspace /tmp; do
        mkdir -p $top/a/b/c; echo deep >$top/a/b/c/f; chown -R 7:7 $top/a/b
        chmod 0 $top/a/b/c/f $top/a/b/c $top/a/b $top/a $top; done; chmod 0 /""")
    yard.use_every_tool("stat -c '%a %u' /tmp/a /tmp/a/b a/b/c; cat /tmp/a/b/c/f a/b/c/f")
    yard.end()


@as_root_and_user
def test_every_signal_to_every_process(yard):
    assert yard.python("""import contextlib, os, time
for number in range(1, 65):
    if os.fork() == 0:
        time.sleep(20)
        os._exit(0)
    for pid in (-1, 1):
        with contextlib.suppress(OSError):
            os.kill(pid, number)
    with contextlib.suppress(OSError):
        os.kill(-1, 9)
    os.wait()
print("survived")""") == "survived\n"
    # Now at whatever the tools start, which may fail but must not hang.
    yard.ask("snapshot_sandbox", name="calm")
    for name in ("SIGSTOP", "SIGKILL"):
        yard.run(f"python3 -Sc '{SIGNAL_LOOP % name}' &", seconds=1)
        result = yard.run("sleep 10", seconds=1)
        assert result["timedOut"] or result["exitCode"] == 137, result
        assert yard.ask("restore_sandbox", snapshot="calm")["success"]
    yard.end()
