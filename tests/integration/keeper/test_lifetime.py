"""However a front or a keeper ends, nothing is left, and nobody else's sandbox is touched."""

import contextlib
import fcntl
import os
import random
import re
import signal
import subprocess
import time

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until

ENDINGS = {
    "EOF": lambda server: server.close(),
    "SIGTERM": lambda server: server.process.terminate(),
    "SIGKILL": lambda server: server.process.kill(),
}
every_ending = pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS.keys())
STUBBORN = "trap '' TERM HUP INT; setsid sleep 600 &"


@every_identity
@every_ending
def test_a_server_takes_its_sandboxes_with_it(cowfold, machine, end):
    cowfold.delegate_cgroups()
    server = cowfold.mcp("--default-image", "busybox")
    idle, busy = server.create(), server.create()
    server.sh(STUBBORN, sandboxId=idle)
    server.begin("execute_command", sandboxId=busy, command="sleep 601")
    wait_until(lambda: machine.running("sleep", "601"), "the command runs")
    assert len(cowfold.sandbox_dirs()) == 2 and machine.sandbox_cgroups()

    start = time.monotonic()
    end(server)
    server.wait_for_eof()
    assert time.monotonic() - start < 2 * SLOWDOWN, "clients send SIGTERM after two seconds"
    cowfold.wait_until_clean()


@every_ending
def test_other_sandboxes_are_untouched(cowfold, machine, end):
    persistent = cowfold.create()
    survivor = cowfold.mcp("--default-image", "busybox")
    survivor.sh("echo kept >note; sleep 600 &")
    doomed = cowfold.mcp("--default-image", "busybox")
    doomed.create()
    end(doomed)
    wait_until(lambda: len(cowfold.sandbox_dirs()) == 2, "the server's own sandbox is gone")
    assert survivor.sh("cat note") == "kept\n" and machine.running("sleep", "600")
    assert cowfold.exec(persistent, "echo alive") == "alive\n"


def test_servers_do_not_see_each_others_sandboxes(cowfold, server):
    sandbox = server.create()
    other = cowfold.mcp("--default-image", "busybox")
    assert other.call("list_sandboxes")["activeSandboxes"] == []
    for tool, arguments in [("execute_command", {"command": "touch intruder"}),
                            ("write_file", {"path": "intruder", "content": ""}),
                            ("destroy_sandbox", {})]:
        assert "no sandbox" in other.refuse(tool, sandboxId=sandbox, **arguments)["message"]
    assert server.sh("ls") == ""


def test_the_command_line_reaches_a_servers_sandbox(cowfold, server):
    sandbox = server.create()
    cowfold.exec(sandbox, "echo shared >note")
    assert server.sh("cat note") == "shared\n"
    cowfold("rm", sandbox)
    refusal = server.refuse("execute_command", sandboxId=sandbox, command="true")
    assert f"no sandbox '{sandbox}'" in refusal["message"]
    assert server.call("list_sandboxes")["activeSandboxes"] == []


@pytest.mark.guest
@as_identity("root", "user")
def test_killing_run_leaves_nothing(cowfold, machine):
    cowfold.delegate_cgroups()
    process = cowfold.spawn("run", "-m", "64m", "busybox", "sh", "-c", STUBBORN + " wait")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    assert cowfold.sandbox_dirs() and machine.sandbox_cgroups()
    process.kill()
    cowfold.wait_until_clean()


def test_killing_the_callers_process_group_leaves_nothing(cowfold, machine):
    process = cowfold.spawn("run", "-m", "64m", "busybox", "sleep", "600", start_new_session=True)
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    os.killpg(process.pid, signal.SIGKILL)
    cowfold.wait_until_clean()


def test_killing_run_at_any_moment_of_its_launch(cowfold):
    arguments = ["run", "-m", "64m", "busybox"]
    start = time.monotonic()
    cowfold(*arguments, "true")
    launch = time.monotonic() - start
    moments = random.Random(2)
    for _ in range(30):
        process = cowfold.spawn(*arguments, "sleep", "600")
        time.sleep(moments.uniform(0, launch))
        process.kill()
    wait_until(lambda: not cowfold.machine.processes(), "every process is gone")
    assert cowfold("ls", "--json").json() == []
    cowfold.wait_until_clean()


def signal_keeper(machine, number):
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    (keeper,) = machine.processes("cowfold-keeper")
    os.kill(keeper.pid, number)
    wait_until(lambda: not machine.processes(), "the sandbox has died with its keeper")


@every_identity
def test_the_next_command_collects_after_a_killed_keeper(cowfold, machine):
    cowfold.delegate_cgroups()
    process = cowfold.spawn("run", "-m", "64m", "busybox", "sh", "-c", STUBBORN + " wait")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    process.send_signal(signal.SIGSTOP)  # or it would clean up after the keeper itself
    os.kill(machine.processes("cowfold-keeper")[0].pid, signal.SIGKILL)
    process.kill()
    wait_until(lambda: not machine.processes(), "the sandbox has died with its keeper")
    assert cowfold.sandbox_dirs()
    assert cowfold("ls", "--json").json() == []
    cowfold.wait_until_clean()


@pytest.fixture
def crowd(cowfold):
    """Locked directories, which is all that a collector sees of a live sandbox."""
    with contextlib.ExitStack() as stack:
        for number in range(200):
            path = cowfold.store / f"sandboxes/crowd-{number}"
            path.mkdir()
            stack.callback(path.rmdir)
            lock = os.open(path, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("options", [[], ["--name", "job"]])
def test_a_start_does_not_visit_each_of_a_crowd(cowfold, crowd, options):
    log = cowfold.home / "calls"
    subprocess.run(["strace", "-o", log, "-e", "openat",
                    *cowfold.argv("run", *options, "busybox", "true")], check=True,
                   env={**cowfold.env, "ASAN_OPTIONS": "detect_leaks=0"})
    assert 16 < log.read_text().count("sandboxes/crowd-") <= 32


def test_starts_in_a_crowd_collect_after_a_killed_keeper(cowfold, machine, crowd):
    def crash(name):
        process = cowfold.spawn("run", "--name", name, "busybox", "sleep", "600")
        wait_until(lambda: machine.running("sleep", "600"), "the command runs")
        process.send_signal(signal.SIGSTOP)
        os.kill(machine.processes("cowfold-keeper")[0].pid, signal.SIGKILL)
        process.kill()
        wait_until(lambda: not machine.processes(), "the sandbox has died with its keeper")
        return cowfold.store / "sandboxes" / os.readlink(cowfold.store / "names" / name)

    left = crash("first")
    assert left.exists()
    wait_until(lambda: cowfold("run", "busybox", "true") and not left.exists(), "its turn has come")
    wait_until(lambda: not machine.processes(), "those runs have ended")
    left = crash("second")
    cowfold("run", "--name", "second", "busybox", "true")
    assert not left.exists()


def test_a_run_is_gone_when_it_returns_though_its_keeper_dies_clearing_up(cowfold, machine):
    run = cowfold.spawn("run", "-i", "--name", "job", "-m", "64m", "busybox", "cat")
    wait_until(lambda: machine.running("cat"), "the command runs")
    (keeper,) = machine.processes("cowfold-keeper")
    assert cowfold.sandbox_dirs()
    tracer = subprocess.Popen(["strace", "-o", "/dev/null", "-p", str(keeper.pid),
                               "-e", "inject=kill:signal=KILL"], stderr=subprocess.PIPE)
    assert b"attached" in tracer.stderr.readline()
    assert run.communicate()[1] == b"" and run.returncode == 0
    tracer.communicate()
    assert machine.sandbox_cgroups()
    assert cowfold.sh("echo again", "--name", "job") == "again\n"
    assert cowfold("ls", "--json").json() == []
    cowfold.wait_until_clean()


def test_run_reports_a_killed_keeper(cowfold, machine):
    process = cowfold.spawn("run", "-m", "64m", "busybox", "sleep", "600")
    signal_keeper(machine, signal.SIGKILL)
    assert process.wait() == 125 and b"cowfold: " in process.stderr.read()
    cowfold.wait_until_clean()


def test_a_terminated_keeper_cleans_up_by_itself(cowfold, machine):
    cowfold.spawn("run", "-m", "64m", "busybox", "sh", "-c", STUBBORN + " wait")
    signal_keeper(machine, signal.SIGTERM)
    cowfold.wait_until_clean()


def test_a_created_sandbox_keeps_its_files_when_its_keeper_is_killed(cowfold, machine):
    sandbox = cowfold.create("-m", "64m")
    cowfold.exec(sandbox, f"echo kept >note; {STUBBORN}")
    signal_keeper(machine, signal.SIGKILL)
    assert [listed["status"] for listed in cowfold("ls", "--json").json()] == ["stopped"]
    assert cowfold.exec(sandbox, "cat note") == "kept\n"


@pytest.mark.parametrize("victim", ["cowfold-keeper", "cowfold-init"])
def test_a_server_outlives_its_sandbox(server, machine, victim):
    sandbox = server.create()
    call = server.begin("execute_command", sandboxId=sandbox, command="sleep 600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    os.kill(machine.processes(victim)[0].pid, signal.SIGKILL)
    outcome = server.result(call)
    assert outcome.get("error") or outcome["exitCode"] == 137
    refusal = server.refuse("execute_command", sandboxId=sandbox, command="true")["message"]
    assert re.search("has ended|is ending|not answer|cannot talk|no sandbox|removed", refusal)
    wait_until(lambda: not server.call("list_sandboxes")["activeSandboxes"], "it is unlisted")
    assert sandbox in server.refuse("execute_command", sandboxId=sandbox, command="true")["message"]
    assert server.sh("echo fresh") == "fresh\n"


def test_a_long_lived_server_accumulates_nothing(server, machine):
    def descriptors():
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    def cycle():
        sandbox = server.create()
        server.sh("true")
        server.call("write_file", path="note", content="x")
        server.call("destroy_sandbox", sandboxId=sandbox)

    cycle()
    baseline = descriptors()
    for _ in range(10):
        cycle()
    wait_until(lambda: descriptors() <= baseline, "descriptors are closed")
    wait_until(lambda: not machine.zombies(server.process.pid), "children are reaped")


def test_a_long_lived_sandbox_accumulates_nothing(server, machine):
    def held():
        holders = machine.processes("cowfold-keeper") + machine.processes("cowfold-init")
        descriptors = sum(len(os.listdir(f"/proc/{process.pid}/fd")) for process in holders)
        return descriptors + len(machine.sandbox_cgroups())

    server.sh("true")
    baseline = held()
    for _ in range(30):
        server.sh("(true &) ; echo out")
    wait_until(lambda: held() <= baseline + 2, "descriptors and cgroups are released")
    wait_until(lambda: " Z " not in server.sh("cat /proc/[0-9]*/stat; true"), "orphans are reaped")


def test_a_crash_does_not_count_as_the_idle_time_before_it(machine, cowfold):
    cowfold("create", "--name", "busy", "--idle-timeout", "1h", "busybox")
    cowfold.exec("busy", "echo work >f")
    (directory,) = cowfold.sandbox_dirs()
    os.utime(directory, (0, 0))  # as if it had been started long ago
    (keeper,) = machine.processes("cowfold-keeper")
    os.kill(keeper.pid, signal.SIGKILL)
    wait_until(lambda: not machine.processes("cowfold-keeper"), "the keeper dies")
    assert cowfold.exec("busy", "cat f") == "work\n"


def test_named_sandboxes_are_held_to_a_later_servers_count_and_lifetime(cowfold):
    for name in ("one", "two"):
        cowfold("create", "--name", name, "busybox")
    server = cowfold.mcp("--max-sandboxes", "1")
    assert server.call("create_sandbox", name="one")["reused"]
    assert "--max-sandboxes" in server.refuse("create_sandbox", name="two")["hint"]
    assert cowfold.mcp("--ttl", "1h").call("list_sandboxes")["activeSandboxes"] == []
