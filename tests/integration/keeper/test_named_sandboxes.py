"""Sandboxes that last: names, stopping and starting again, timeouts, labels and gc."""

import json
import os
import signal
import time

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until
from harness.projects import Project
from harness.runtime import OWN_MIB

BUSYBOX = ["--default-image", "busybox"]


def listed(cowfold, *options):
    return {row.get("name"): row["status"] for row in cowfold("ls", "--json", *options).json()}


def seen(server, **arguments):
    return {row["name"] for row in server.call("list_sandboxes", **arguments)["activeSandboxes"]}


def age(cowfold, sandbox, minutes):
    """Moves back the stored times at which a sandbox was made and stopped."""
    directory = cowfold.store / "sandboxes" / sandbox
    record = json.loads((directory / "record").read_text())
    record["created"] -= minutes * 60_000
    (directory / "record").write_text(json.dumps(record))
    stopped = directory.stat().st_mtime - minutes * 60
    os.utime(directory, (stopped, stopped))


def kill_keeper(machine):
    (keeper,) = machine.processes("cowfold-keeper")
    os.kill(keeper.pid, signal.SIGKILL)
    wait_until(lambda: not machine.processes("cowfold-init"), "the sandbox has died")


@every_identity
def test_a_named_sandbox_outlives_its_server(cowfold, machine):
    first = cowfold.mcp(*BUSYBOX)
    made = first.call("create_sandbox", name="dev")
    first.sh("echo kept > /etc/note; sleep 600 &")
    first.process.kill()
    first.wait_for_eof()
    second = cowfold.mcp(*BUSYBOX)
    again = second.call("create_sandbox", name="dev")
    assert (made["reused"], again["reused"], again["sandboxId"]) == (False, True, made["sandboxId"])
    assert second.sh("cat /etc/note") == "kept\n" and machine.running("sleep", "600")
    second.call("destroy_sandbox", sandboxId="dev")
    assert not second.call("create_sandbox", name="dev")["reused"]


@as_identity("root", "user")
def test_racing_creates_get_one_sandbox(cowfold, machine):
    servers = [cowfold.mcp(*BUSYBOX) for _ in range(3)]
    for name in "abcde":
        calls = [(each, each.begin("create_sandbox", name=name)) for each in servers * 2]
        results = [each.result(call) for each, call in calls]
        assert len({result.get("sandboxId") for result in results}) == 1, results
        assert sorted(result["reused"] for result in results) == [False] + [True] * 5
    racers = [cowfold.spawn("create", "--name", "f", "busybox") for _ in range(4)]
    assert sorted(racer.wait(30) for racer in racers) == [0, 1, 1, 1]
    assert listed(cowfold) == dict.fromkeys("abcdef", "running")


@every_identity
@pytest.mark.parametrize("maker", ["server", "create"])
def test_files_survive_a_stop_and_a_killed_keeper(cowfold, machine, maker):
    project = Project(cowfold, {"a": "host\n"})
    options = ["--project", project, "-e", "KEPT=yes"]
    server = cowfold.mcp(*BUSYBOX, *options)
    server.create(name="dev") if maker == "server" else cowfold.create("--name", "dev", *options)
    cowfold.exec("dev", "echo ours >> a; rm /bin/yes; sleep 600 >/dev/null 2>&1 &")
    check = "cat a; echo $KEPT; test ! -L /bin/yes"
    cowfold("stop", "dev")
    assert listed(cowfold) == {"dev": "stopped"} and not machine.processes("cowfold-keeper")
    assert not machine.running("sleep", "600")
    cowfold("stop", "dev")
    assert server.sh(check, sandboxId="dev") == "host\nours\nyes\n"
    kill_keeper(machine)
    racers = [cowfold.spawn("exec", "dev", "sh", "-c", check) for _ in range(4)]
    assert [racer.communicate(timeout=30)[0] for racer in racers] == [b"host\nours\nyes\n"] * 4
    assert listed(cowfold) == {"dev": "running"}


def test_limits_hold_again_after_a_restart(cowfold):
    cowfold.create("--name", "dev", "-m", "32m")
    cowfold("stop", "dev")
    cowfold.exec("dev", f"dd if=/dev/zero of=/dev/null bs={64 + OWN_MIB}M count=1", expect=137)


def test_stop_removes_a_sandbox_that_cannot_start_again(cowfold, server):
    sandbox = server.create()
    cowfold("stop", sandbox)
    refusal = server.refuse("execute_command", sandboxId=sandbox, command="true")
    assert f"no sandbox '{sandbox}'" in refusal["message"]
    assert not listed(cowfold)


@as_identity("root", "user")
def test_the_keeper_ends_a_busy_sandbox_at_its_ttl(cowfold):
    started = time.monotonic()
    sandbox = cowfold.create("--ttl", f"{0.5 * SLOWDOWN}s", "--name", "brief")
    assert "time to live" in cowfold("exec", sandbox, "sleep", "600", expect=137).stderr
    assert time.monotonic() - started >= 0.5
    cowfold.create("--ttl", "200ms", "--name", "brief")
    cowfold.wait_until_clean()


@as_identity("root", "user")
def test_only_a_sandbox_with_nothing_running_is_idle(cowfold, machine):
    timeout = 0.3 * SLOWDOWN
    options = ["--idle-timeout", f"{timeout}s", "--name"]
    server = cowfold.mcp(*BUSYBOX)
    server.create(name="process", idleTimeoutMs=int(timeout * 1000))
    server.call("start_process", name="p", command="exec sleep 601")
    server.close()
    cowfold.exec(cowfold.create(*options, "child"), "sleep 602 >/dev/null 2>&1 &")
    cowfold.create(*options, "idle")
    cowfold.exec(cowfold.create(*options, "command"), f"sleep {timeout * 3}")
    assert set(listed(cowfold)) == {"process", "child", "command"}
    for process in machine.running("sleep", "601") + machine.running("sleep", "602"):
        os.kill(process.pid, signal.SIGKILL)
    cowfold.wait_until_clean()


@pytest.mark.parametrize("option", ["--ttl", "--idle-timeout"])
def test_a_stopped_sandbox_expires_too(cowfold, option):
    sandbox = cowfold.create("--name", "old", option, "1h")
    cowfold("stop", sandbox)
    age(cowfold, sandbox, minutes=55)
    assert listed(cowfold) == {"old": "stopped"}
    age(cowfold, sandbox, minutes=5)
    assert "no sandbox 'old'" in cowfold.refuse("exec", "old", "true", expect=125)
    assert not listed(cowfold)


@as_identity("root", "user")
def test_gc_removes_what_matches_every_filter(cowfold):
    old = cowfold.create("--name", "old", "--label", "team=a")
    age(cowfold, old, minutes=60)
    ids = {name: cowfold.create("--name", name, "--label", f"team={team}", "--label", "ci=a=b")
           for name, team in [("busy", "a"), ("idle", "a"), ("stopped", "a"), ("other", "ab")]}
    assert cowfold("gc", "--older-than", "1h").stdout.split() == [old]
    cowfold.exec("busy", "sleep 600 >/dev/null 2>&1 &")
    cowfold("stop", "stopped")
    assert set(listed(cowfold, "--label", "team=ab", "--label", "ci=a=b")) == {"other"}
    assert cowfold("gc").stdout == cowfold("gc", "--label", "team=").stdout == ""
    assert "KEY=VALUE" in cowfold.refuse("gc", "--label", "", expect=2)
    assert cowfold("gc", "--idle", "--label", "team=a").stdout.split() == \
        [ids["idle"], ids["stopped"]]
    assert cowfold("gc", "--label", "team=a").stdout.split() == [ids["busy"]]
    assert set(listed(cowfold)) == {"other"}


def test_a_server_sees_only_named_sandboxes_that_fit_its_policy(cowfold):
    ours, other = Project(cowfold), Project(cowfold, name="other")
    project, rule = ["--project", ours], ["--allow", "example.test"]
    cowfold.create(*project, *rule)
    for name, options in {
        "fits": [*project, *rule, "--label", "a=b"], "narrower": [*project, "--network", "none"],
        "no-project": rule, "other-project": ["--project", other, *rule],
        "writable": [*project, *rule, "--project-mode", "rw"],
        "volume": [*project, *rule, "-v", f"{other}:/mnt"],
        "public": [*project, "--network", "public"], "wider": [*project, "--allow", "*.test"],
        "host-port": [*project, *rule, "--host-port", "8080"],
    }.items():
        cowfold.create("--name", name, *options)
    server = cowfold.mcp(*BUSYBOX, *project, *rule)
    assert seen(server) == {"fits", "narrower"} and seen(server, labels={"a": "b"}) == {"fits"}
    for tool, arguments in [("execute_command", {"command": "true"}), ("destroy_sandbox", {})]:
        assert "no sandbox" in server.refuse(tool, sandboxId="wider", **arguments)["message"]
    assert "is taken" in server.refuse("create_sandbox", name="wider")["message"]
    assert len(listed(cowfold)) == 10
