"""Looking at sandboxes: ls, inspect, stats and logs, and names that mean none or several."""

import os
import re
import signal

import pytest

from harness import as_identity, wait_until
from harness.runtime import GVISOR, OWN_MIB


def table(text):
    """Cuts each row at the columns of the heading, so a row that is out of line reads wrongly."""
    heading, *rows = text.splitlines()
    titles = list(re.finditer(r"\S+( \S+)*", heading))
    ends = [title.start() for title in titles[1:]] + [None]
    return [{title[0]: row[title.start():end].rstrip() for title, end in zip(titles, ends)}
            for row in rows]


def test_ls_as_a_table_and_as_json(cowfold):
    assert table(cowfold("ls").stdout) == cowfold("ls", "--json").json() == []
    ids = [cowfold.create("--name", "a-rather-long-name"), cowfold.create(image="host")]
    cowfold("stop", ids[1])
    assert [list(row.values())[:4] for row in table(cowfold("ls").stdout)] == [
        [ids[0][:12], "a-rather-long-name", "busybox", "running"],
        [ids[1][:12], "-", "host", "stopped"]]
    assert cowfold("ps", "-q").stdout.split() == ids
    assert [row["sandboxId"] for row in cowfold("ls", "--json").json()] == ids


@as_identity("root", "user")
def test_inspect_tells_what_is_enforced_and_no_secret(cowfold):
    cowfold("create", "--name", "box", "-m", "64m", "--limits", "best-effort", "--ttl", "1h",
            "--label", "k=v\x1b", "-e", "KEY=hunter2", "--allow", "example.test", "--inject-header",
            "https://example.test/ X-Key: ${TOKEN}", "busybox", env={"TOKEN": "hunter2"})
    for status in ["running", "stopped", "stopped"]:
        result = cowfold("inspect", "box")
        box = result.json()
        assert (box["status"], box["memoryLimitMb"], box["ttlMs"]) == (status, 64, 3_600_000)
        assert box["enforced"]["memory"] is (cowfold.identity.name == "root")
        assert box["labels"] == {"k": "v\x1b"} and "\x1b" not in result.stdout
        assert "example.test" in result.stdout and "hunter2" not in result.stdout
        cowfold("stop", "box")


def test_stats(cowfold):
    cowfold.create("--name", "limited", "-m", "128m")
    cowfold.create("--name", "free")
    cowfold("stop", cowfold.create("--name", "stopped"))
    cowfold.exec("limited", "head -c 20000000 /dev/zero > /dev/shm/x; sleep 600 >/dev/null 2>&1 &")
    limited, free = cowfold("stats", "--json").json()
    assert (limited["processes"], free["processes"]) == (1, 0)
    assert (limited["memoryBy"], free["memoryBy"]) == ("cgroup", "processes")
    assert 20e6 < limited["memoryBytes"] <= limited["peakMemoryBytes"] < 40e6 + (OWN_MIB << 20)
    rows = table(cowfold("stats").stdout)
    assert [row["PEAK"][-3:] for row in rows] == ["MiB", "-"]
    (alone,) = cowfold("stats", "--json", "free").json()
    # gVisor is never quite still.
    assert alone["sandboxId"] == free["sandboxId"] if GVISOR else alone == free
    assert "limited" in cowfold.refuse("stats", "limted")


@as_identity("root", "user")
def test_logs(cowfold, server):
    server.create(name="box")
    server.call("start_process", name="web", command="echo out; echo err >&2; "
                "until test -e go; do sleep 0.01; done; seq 200000")
    wait_until(lambda: cowfold("logs", "box", "web").stdout == "out\nerr\n", "the log has both")
    follower = cowfold.spawn("logs", "-f", "box", "web")
    assert follower.stdout.read(8) == b"out\nerr\n"
    cowfold.exec("box", "touch go")
    assert follower.stdout.read().split() == [b"%d" % n for n in range(1, 200001)]
    assert follower.wait(10) == 0
    assert "web" in cowfold.refuse("logs", "box", "wbe")
    assert "not a valid process name" in cowfold.refuse("logs", "box", "../record")
    cowfold("stop", "box")
    assert cowfold("logs", "-f", "box", "web").stdout.endswith("\n200000\n")
    head = cowfold.spawn("logs", "box", "web")
    head.stdout.read(1)
    head.stdout.close()
    assert head.stderr.read() == b""


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_following_a_log_ends_with_the_sandbox(cowfold, server, machine, ending):
    server.create(name="box")
    server.call("start_process", name="web", command="echo up; sleep 600")
    follower = cowfold.spawn("logs", "-f", "box", "web")
    assert follower.stdout.readline() == b"up\n"
    if ending == "stop":
        cowfold("stop", "box")
    else:
        os.kill(machine.processes("cowfold-keeper")[0].pid, signal.SIGKILL)
    assert follower.wait(10) == 0


def test_an_unknown_or_ambiguous_name_lists_the_candidates(cowfold):
    cowfold.create("--name", "alpha")
    by_digit = {}
    while len(pair := by_digit.setdefault((made := cowfold.create())[0], [])) < 1:
        pair.append(made)
    for command in [["inspect"], ["stop"], ["rm"], ["diff"], ["logs", "p"], ["exec", "true"]]:
        expect = 125 if command[0] == "exec" else 1
        assert "alpha" in cowfold.refuse(command[0], "alhpa", *command[1:], expect=expect)
        stderr = cowfold.refuse(command[0], made[0], *command[1:], expect=expect)
        assert made in stderr and pair[0] in stderr
    assert "is ambiguous" in cowfold.refuse("rm", "-f", made[0])
    cowfold("rm", "-f", "alhpa")
