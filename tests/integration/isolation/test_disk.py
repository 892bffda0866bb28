"""The disk limit's watchdog, and a store on a filesystem that fills up."""

import contextlib
import os
import subprocess

import pytest

from harness import SLOWDOWN, every_identity
from harness.runner import Cowfold

MIB = 1 << 20
# 400 MiB at the most, in steps that give a watchdog on a loaded machine its turn.
FILL = "for i in $(seq 100); do head -c 4194304 /dev/zero >>{}; usleep 20000; done"


@pytest.fixture
def cramped(machine, identity):
    """A cowfold whose store is alone on a filesystem of 160 MiB and 9,000 inodes."""
    disk = machine.dir / "disk.img"
    mount = machine.mkdir("small")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-m", "0", "-N", "9000", disk, "160m"],
                   check=True)
    subprocess.run(["mount", "-o", "loop", disk, mount], check=True)
    with Cowfold(machine, identity, store=mount / "store") as runner:
        yield runner
    subprocess.run(["umount", "-l", mount], check=True)


def fill(directory):
    """Uses up all the space, and returns the file that did."""
    ballast = directory / "ballast"
    with open(ballast, "wb", buffering=0) as file:
        for size in (MIB, 1024):
            with contextlib.suppress(OSError):
                for _ in range(4096):
                    file.write(bytes(size))
    return ballast


@every_identity
def test_a_sandbox_is_stopped_at_its_limit_and_can_clear_up(server):
    made = server.call("create_sandbox", diskLimitMb=20)
    assert made["enforced"]["disk"] and made["enforced"]["diskBy"] == "watchdog"
    result = server.call("execute_command", command=FILL.format("big"))
    assert (result["exitCode"], result["diskExceeded"]) == (137, True)
    assert 20 * MIB <= int(server.sh("stat -c %s big")) < 200 * MIB
    assert server.sh("sleep 0.2; rm big; head -c 1000000 /dev/zero >small; sleep 0.2") == ""


def test_a_neighbour_that_writes_does_not_count(server):
    quiet = server.create(diskLimitMb=5)
    noisy = server.create()
    waiting = server.begin("execute_command", sandboxId=quiet, command="echo x >f; sleep 1")
    server.sh("head -c 50000000 /dev/zero >big", sandboxId=noisy)
    assert server.result(waiting)["exitCode"] == 0


def test_the_command_line_names_the_flag(cowfold):
    result = cowfold("run", "--disk", "10m", "busybox", "sh", "-c", FILL.format("/f"), expect=137)
    assert "--disk" in result.stderr


@pytest.mark.images()
def test_a_deleted_file_cannot_fill_the_stores_filesystem(cramped):
    server = cramped.mcp("--default-image", "host")
    script = "exec 3>f; rm f; " + FILL.replace(">>{}", ">&3").replace("usleep 20000", "sleep 0.02")
    result = server.call("execute_command", command=script, timeoutMs=int(30_000 * SLOWDOWN))
    assert result["diskExceeded"] and "No space" not in result["stderr"]


@pytest.mark.images()
@pytest.mark.parametrize("script", [
    FILL.format("/f").replace("usleep 20000", "sleep 0.02"),
    "for i in $(seq 100); do mkdir /$i; cd /$i; touch $(seq 100); sleep 0.01; done",
], ids=["bytes", "inodes"])
def test_a_sandbox_with_no_limit_cannot_fill_the_stores_filesystem(cramped, script):
    result = cramped("run", "host", "sh", "-c", script, expect=137)
    assert "disk space" in result.stderr and "No space" not in result.stderr


def test_a_call_gets_ten_gibibytes_and_no_more_than_the_operator_allows(cowfold, server):
    assert cowfold("inspect", server.create()).json()["diskLimitMb"] == 10240
    strict = cowfold.mcp("--default-image", "busybox", "--disk", "1g")
    assert "--disk" in strict.refuse("create_sandbox", diskLimitMb=1025)["hint"]


@pytest.mark.images()
@pytest.mark.parametrize("busy", [False, True])
def test_on_a_full_disk_snapshots_fail_whole_and_removal_works(cramped, busy):
    sandbox = cramped.create(image="host")
    cramped.exec(sandbox, "echo old >f")
    cramped("snapshot", "create", sandbox, "old")
    cramped.exec(sandbox, "echo new >f; head -c 20000000 /dev/zero >big")
    ballast = fill(cramped.store.parent)
    if busy:
        # Room to begin the copy, and not to finish it.
        os.truncate(ballast, ballast.stat().st_size - 8 * MIB)
        cramped.exec(sandbox, "sleep 600 &")
    else:
        assert "No space" in cramped.refuse("snapshot", "restore", sandbox, "old")
    assert "No space" in cramped.refuse("snapshot", "create", sandbox, "new")
    assert cramped.exec(sandbox, "cat f; ! pgrep -r T sleep") == "new\n"
    assert [row["name"] for row in cramped("snapshot", "ls", "--json").json()] == ["old"]
    cramped("rm", sandbox)
    cramped("snapshot", "rm", "old")


@pytest.mark.images()
def test_on_a_full_disk_a_stopped_sandbox_and_an_image_can_be_removed(cramped, session):
    cramped("image", "import", session.archive("busybox"), "busybox")
    cramped.create("--name", "box")
    cramped("stop", "box")
    for command in [("rm", "box"), ("image", "rm", "busybox")]:
        fill(cramped.store.parent)
        cramped(*command)
    assert not any(cramped.store.glob("*/*"))
