"""A keeper that has stopped answering holds nobody up, and slow work holds up no event loop."""

import contextlib
import fcntl
import os
import signal
import socket
import time

import pytest

from harness import SLOWDOWN, as_identity, wait_until
from harness.projects import Project


@contextlib.contextmanager
def within(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start < seconds * SLOWDOWN


def suspend(machine, sandbox):
    (keeper,) = (process for process in machine.processes("cowfold-keeper")
                 if sandbox in process.argv)
    os.kill(keeper.pid, signal.SIGSTOP)
    return keeper.pid


def statuses(listing):
    return {row["sandboxId"]: row["status"] for row in listing}


@contextlib.contextmanager
def locked(directory, operation):
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@as_identity("root", "user")
def test_suspended_keepers_are_listed_and_removed(cowfold, machine):
    cowfold.delegate_cgroups()
    *hung, well = (cowfold.create("-m", "64m") for _ in range(4))
    for sandbox in hung:
        cowfold.exec(sandbox, "echo kept >note; sleep 600 &")
        suspend(machine, sandbox)

    with within(3):
        listing = cowfold("ls", "--json").json()
    assert statuses(listing) == {**dict.fromkeys(hung, "not responding"), well: "running"}
    with within(1.5):
        assert [row["sandboxId"] for row in cowfold("stats", "--json", well).json()] == [well]
        assert cowfold.exec(well, "echo alive") == "alive\n"

    endings = [cowfold.spawn("rm", "-f", hung[0]), cowfold.spawn("rm", hung[1]),
               cowfold.spawn("stop", hung[2])]
    assert [ending.wait(5 * SLOWDOWN) for ending in endings] == [0, 0, 0]
    assert not machine.running("sleep", "600")
    assert statuses(cowfold("ls", "--json").json()) == {hung[2]: "stopped", well: "running"}
    assert cowfold.exec(hung[2], "cat note") == "kept\n"


def test_every_request_to_a_suspended_keeper_ends(cowfold, machine, server):
    sandbox = server.create(name="hung")
    other = server.create()
    cowfold("snapshot", "create", "hung", "empty")
    cowfold.exec("hung", "echo work >note")
    keeper = suspend(machine, sandbox)
    commands = [cowfold.spawn(*words) for words in [
        ("exec", "hung", "true"), ("diff", "hung"), ("apply", "hung"), ("cp", "hung:/etc", "etc"),
        ("snapshot", "create", "hung", "s"), ("snapshot", "restore", "hung", "empty")]]
    calls = [server.begin("execute_command", sandboxId=sandbox, command="true"),
             server.begin("start_process", sandboxId=sandbox, name="p", command="touch late"),
             server.begin("stop_process", sandboxId=sandbox, name="p"),
             server.begin("create_sandbox", name="hung")]
    idle = cowfold.spawn("gc", "--idle", "--label", "no=match")

    assert server.sh("echo alive", sandboxId=other) == "alive\n"
    listing = server.call("list_sandboxes")["activeSandboxes"]
    assert statuses(listing) == {sandbox: "not responding", other: "running"}
    assert idle.wait() == 0
    for call in calls:
        assert "is not responding" in server.result(call)["message"]
    for command in commands:
        assert b"is not responding" in command.communicate(timeout=5 * SLOWDOWN)[1]
        assert command.returncode in (1, 125)

    # What was reported as failed does not happen after all.
    os.kill(keeper, signal.SIGCONT)
    assert cowfold.exec("hung", "ls") == "note\n"
    assert [row["name"] for row in cowfold("snapshot", "ls", "--json").json()] == ["empty"]
    suspend(machine, sandbox)
    server.call("destroy_sandbox", sandboxId=sandbox)


def fill_queue(path):
    directory = os.open(path.parent, os.O_PATH)
    with contextlib.suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
                client.connect(f"/proc/self/fd/{directory}/{path.name}")
    os.close(directory)


@pytest.mark.parametrize("deafen", [fill_queue, os.unlink])
def test_a_suspended_keeper_that_takes_no_connection_is_removed(cowfold, machine, deafen):
    sandbox = cowfold.create()
    suspend(machine, sandbox)
    deafen(cowfold.store / "sandboxes" / sandbox / "socket")
    with within(3):
        assert statuses(cowfold("ls", "--json").json()) == {sandbox: "not responding"}
    with within(5):
        cowfold("rm", "-f", sandbox)
    cowfold.wait_until_clean()


def test_a_snapshot_that_a_stop_overtakes_is_reported_as_it_turned_out(cowfold):
    sandbox = cowfold.create("--project", Project(cowfold, {"a": "a"}))
    for number in range(8):
        cowfold.exec(sandbox, "true")
        snapshot = cowfold.spawn("snapshot", "create", sandbox, f"s{number}")
        wait_until((cowfold.store / f"snapshots/s{number}").exists, "the snapshot is stored")
        cowfold("stop", sandbox)
        assert snapshot.wait() == 0


def test_a_command_may_outlast_the_deadline_of_its_request(cowfold):
    assert cowfold.sh("sleep 11; echo done") == "done\n"


def test_a_lock_that_a_suspended_keeper_holds_delays_nobody(cowfold):
    """A keeper holds this one while it makes its record or takes a snapshot."""
    stopped, forked = cowfold.create(), cowfold.create()
    cowfold("snapshot", "create", forked, "s")
    cowfold("stop", stopped, forked)
    with locked(cowfold.store / "sandboxes", fcntl.LOCK_SH), within(5):
        assert cowfold.sh("echo alive") == "alive\n"
        cowfold("rm", stopped, forked)
        assert cowfold("ls", "--json").json() == []


@pytest.mark.parametrize("directory", ["layers", "sandboxes", "tmp"])
def test_a_server_answers_while_a_call_waits_for_a_lock(cowfold, server, directory):
    live = server.create()
    with locked(cowfold.store / directory, fcntl.LOCK_EX):
        waiting = [server.begin("create_sandbox"),
                   server.begin("snapshot_sandbox", sandboxId=live)]
        assert statuses(server.call("list_sandboxes")["activeSandboxes"])[live] == "running"
    assert all("error" not in server.result(call) for call in waiting)


@as_identity("root", "user")
def test_a_server_answers_while_it_deletes_a_large_sandbox(cowfold, server):
    sandbox = server.create(name="large")
    cowfold("stop", sandbox)
    files = cowfold.store / "sandboxes" / sandbox / "state/upper/files"
    files.mkdir()
    os.chown(files, files.parent.stat().st_uid, files.parent.stat().st_gid)
    (files / "first").touch()
    for number in range(60_000):
        os.link(files / "first", files / str(number))

    call = server.begin("destroy_sandbox", sandboxId=sandbox)
    wait_until(lambda: any(cowfold.store.glob("trash/*")), "the deletion has begun")
    assert server.request("ping")["result"] == {}
    assert any(cowfold.store.glob("trash/*")), "the answer waited for the deletion"
    assert server.result(call)["success"] and not cowfold.sandbox_dirs()
