"""Persistent sandboxes from the command line: create, exec, ls and rm."""

import datetime
import uuid

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until


@every_identity
def test_create_exec_ls_rm(cowfold):
    assert cowfold("ls", "--json").json() == []
    sandbox = cowfold.create()
    assert str(uuid.UUID(sandbox)) == sandbox
    assert cowfold.exec(sandbox, "pwd; echo kept >note") == "/workspace\n"
    assert cowfold.exec(sandbox, "cat /workspace/note") == "kept\n"

    (listed,) = cowfold("ls", "--json").json()
    assert listed["sandboxId"] == sandbox and "busybox" in listed["image"]
    assert listed["status"] == "running"
    created = datetime.datetime.fromisoformat(listed["createdAt"].replace("Z", "+00:00"))
    assert abs(datetime.datetime.now(datetime.timezone.utc) - created).total_seconds() < 600
    assert sandbox[:8] in cowfold("ls").stdout

    cowfold("rm", sandbox)
    assert cowfold("ls", "--json").json() == []
    cowfold.wait_until_clean()


def test_a_prefix_or_a_name_finds_a_sandbox(cowfold):
    sandbox = cowfold.create("--name", "work")
    cowfold.exec("work", "echo mine >note")
    assert cowfold.exec(sandbox[:8], "cat note") == "mine\n"
    assert "work" in cowfold.refuse("create", "--name", "work", "busybox")
    cowfold("rm", "work")
    assert cowfold.exec(cowfold.create("--name", "work"), "ls") == ""


def test_an_ambiguous_prefix_is_refused(cowfold):
    initials = []
    while len(set(initials)) == len(initials):
        initials.append(cowfold.create()[0])
    assert "is ambiguous" in cowfold.refuse("rm", initials[-1])
    assert "no sandbox ''" in cowfold.refuse("rm", "")
    assert len(cowfold("ls", "--json").json()) == len(initials)


def test_rm_carries_on_past_an_unknown_sandbox(cowfold):
    first, second = cowfold.create(), cowfold.create()
    assert "missing" in cowfold.refuse("rm", first, "missing", second)
    cowfold.wait_until_clean()


def test_exec_options_add_to_those_of_create(cowfold):
    sandbox = cowfold.create("-e", "A=create", "-e", "B=create")
    script = "echo $A $B $(pwd) $(id -u) $(cat)"
    options = ["-e", "B=exec", "-w", "/tmp", "-u", "nobody", "-i"]
    assert cowfold.exec(sandbox, script, *options, input="in") == "create exec /tmp 65534 in\n"
    assert cowfold.exec(sandbox, script, input="in") == "create create /workspace 0\n"
    assert cowfold.exec(sandbox, "tty", "-t") == "/dev/pts/0\r\n"


def test_exec_exit_codes(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "exit 9", expect=9)
    cowfold.exec(sandbox, "kill -KILL $$", expect=137)
    cowfold.refuse("exec", sandbox, "/etc/passwd", expect=126)
    cowfold.refuse("exec", sandbox, "no-such-command", expect=127)
    assert "missing" in cowfold.refuse("exec", "missing", "true", expect=125)
    assert cowfold.exec(sandbox, "echo alive") == "alive\n"


@every_identity
def test_exec_timeout_spares_earlier_background_children(cowfold, machine):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "sleep 601 &")
    cowfold.exec(sandbox, "setsid sleep 602 & sleep 602", "--timeout", "300ms", expect=124)
    wait_until(lambda: not machine.running("sleep", "602"), "the command's tree is gone")
    assert machine.running("sleep", "601")


def test_killing_exec_ends_its_command_only(cowfold, machine):
    sandbox = cowfold.create()
    process = cowfold.spawn("exec", sandbox, "sleep", "600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    process.kill()
    wait_until(lambda: not machine.running("sleep", "600"), "the command is gone")
    assert cowfold.exec(sandbox, "echo alive") == "alive\n"


def test_rm_interrupts_a_running_exec(cowfold, machine):
    sandbox = cowfold.create()
    process = cowfold.spawn("exec", sandbox, "sleep", "600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    cowfold("rm", sandbox)
    assert process.wait(10 * SLOWDOWN) in (125, 137)
    cowfold.wait_until_clean()


def test_a_stalled_reader_does_not_block_the_sandbox(cowfold, machine):
    sandbox = cowfold.create()
    cowfold.spawn("exec", sandbox, "yes")
    wait_until(lambda: machine.running("yes"), "the command runs")
    assert cowfold.exec(sandbox, "echo alive") == "alive\n"
    cowfold("rm", sandbox)


@as_identity("user")
@pytest.mark.images()
def test_where_the_store_is(cowfold):
    del cowfold.env["COWFOLD_STORE"]
    home = cowfold.home
    for store, options, env in [
        (home / ".local/share/cowfold", [], {}),
        (home / "xdg/cowfold", [], {"XDG_DATA_HOME": f"{home}/xdg"}),
        (home / "flag", ["--store", home / "flag"], {"COWFOLD_STORE": f"{home}/unused"}),
    ]:
        cowfold("run", *options, "host", "true", env=env)
        assert (store / "format").exists()
    assert not (home / "unused").exists()


@pytest.mark.images()
def test_help(cowfold):
    overview = cowfold("--help").stdout
    for command, option in [("run", "--cap-drop"), ("create", "--memory"), ("exec", "--timeout"),
                            ("ls", "--json"), ("rm", "--store"), ("mcp", "--default-image")]:
        assert command in overview
        assert option in cowfold(command, "--help").stdout
    assert cowfold("--version").stdout.startswith("cowfold ")
    assert not cowfold.store.exists()
