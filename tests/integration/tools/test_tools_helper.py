"""A file helper stays for the next call while it is alone, and nothing shows that but speed."""

import fcntl
import os
import signal
from pathlib import Path

import pytest

from harness import as_identity, wait_until
from harness.projects import Project

both = as_identity("root", "user")


def helpers(machine):
    return [process.pid for process in machine.processes("cowfold-files")]


def round_trip(server, text="text", **arguments):
    server.call("write_file", path="file", content=text, **arguments)
    assert server.call("read_file", path="file", **arguments)["content"] == text


@both
def test_one_helper_serves_call_after_call_and_keeps_nothing(machine, server):
    round_trip(server)
    (helper,) = helpers(machine)
    (keeper,) = machine.processes("cowfold-keeper")
    held = [len(os.listdir(f"/proc/{pid}/fd")) for pid in (server.process.pid, keeper.pid)]
    for size in 0, 1, 8191, 8192, 8193, 60_000:
        round_trip(server, "x" * size)
        server.call("write_file", path="deep/er/file", content="a", append=True)
        server.call("edit_file", path="deep/er/file", find="a", replace="b")
        assert len(server.call("list_files", skipIgnored=False)["entries"]) == 2
    assert helpers(machine) == [helper]
    assert len(os.listdir(f"/proc/{helper}/fd")) == 1
    assert os.readlink(f"/proc/{helper}/cwd") == os.readlink(f"/proc/{helper}/root")
    assert held == [len(os.listdir(f"/proc/{pid}/fd")) for pid in (server.process.pid, keeper.pid)]


def test_a_waiting_helper_has_a_commands_privileges_and_limits(machine, server):
    def confinement(pid):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        return Path(f"/proc/{pid}/cgroup").read_text(), [
            line for line in status if line.startswith(("Uid", "Gid", "Groups", "Cap", "NoNewPrivs",
                                                        "Seccomp:", "SigBlk"))]

    round_trip(server)
    round_trip(server)
    expected = confinement(*helpers(machine))
    server.begin("execute_command", command="exec sleep 600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    assert confinement(machine.running("sleep", "600")[0].pid) == expected


@both
def test_no_command_meets_a_waiting_helper(server):
    for _ in range(5):
        round_trip(server)
        assert server.sh("set -- /proc/[0-9]*; echo $#") == "2\n"
    server.sh("sleep 600 >/dev/null 2>&1 &")
    round_trip(server)
    server.sh("kill -STOP -1")
    round_trip(server)
    server.sh("kill -9 -1")
    round_trip(server)


def test_no_helper_stays_beside_a_process(machine, server):
    server.sh("sleep 600 >/dev/null 2>&1 &")
    round_trip(server)
    assert helpers(machine) == []


def test_no_helper_stays_if_a_command_started_during_its_job(cowfold, machine):
    project = Project(cowfold, {"a": "one\n"})
    server = cowfold.mcp("--default-image", "busybox", "--project", project, "--project-mode", "rw")
    with open(project / "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        call = server.begin("write_file", path="a", content="two")
        wait_until(lambda: list(project.path.glob(".cowfold-*")), "the write is drafted")
        server.sh("sleep 600 >/dev/null 2>&1 &")
    assert server.result(call)["success"]
    assert helpers(machine) == []


@both
def test_a_sandbox_with_a_waiting_helper_is_idle(cowfold, server):
    sandbox = server.create(name="box")
    round_trip(server, "before")
    described = cowfold("inspect", sandbox).json()
    assert described["idleMs"] >= 0 and described["usage"]["processes"] == 0
    snapshot = server.call("snapshot_sandbox")["image"]
    round_trip(server, "after")
    server.call("restore_sandbox", snapshot=snapshot)
    assert server.call("read_file", path="file")["content"] == "before"


@both
def test_a_waiting_helper_sees_the_project_as_it_is_now(cowfold):
    project = Project(cowfold, {"a": "0"})
    server = cowfold.mcp("--default-image", "busybox", "--project", project)
    for turn in map(str, range(1, 5)):
        round_trip(server, turn)
        project.save("a", turn)
        assert server.call("read_file", path="a")["content"] == turn


def test_a_helper_is_not_reused_once_the_accounts_have_changed(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--user", "nobody")
    sandbox = server.create(name="box")
    cowfold.exec(sandbox, "chmod 777 /workspace /etc; chmod 666 /etc/passwd", "--user", "root")
    round_trip(server)
    (cowfold.home / "passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:77:77::/:/bin/sh\n")
    cowfold("cp", "passwd", f"{sandbox}:/etc/passwd")
    server.call("write_file", path="new", content="")
    assert server.sh("stat -c %u file new") == "65534\n77\n"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_helper_that_the_host_has_struck_is_replaced(machine, server, blow):
    round_trip(server)
    (helper,) = helpers(machine)
    os.kill(helper, blow)
    if blow == signal.SIGSTOP:
        server.sh("true")
    wait_until(lambda: not os.path.exists(f"/proc/{helper}"), "the helper has gone")
    round_trip(server)


@both
def test_calls_go_on_across_sandboxes_failures_and_a_stop(cowfold, server):
    one, other = server.create(name="one"), server.create()
    for turn in range(2):
        round_trip(server, "x" * 200, sandboxId=other)
        round_trip(server, f"one {turn}", sandboxId=one)
        server.refuse("read_file", sandboxId=one, path="absent")
        round_trip(server, "again", sandboxId=one)
        cowfold("stop", "one")
        assert server.call("read_file", sandboxId=one, path="file")["content"] == "again"
