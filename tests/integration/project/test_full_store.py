"""A sandbox that has filled the store can still be read, cleaned, diffed and applied."""

import os
import signal
import subprocess

import pytest

from harness import as_identity, wait_until
from harness.projects import Project, apply, changes
from harness.runner import Cowfold

pytestmark = as_identity("root", "user")

# In one step, which no watchdog can stop half-way.
FILL = "echo work >> dir/a; echo more > b; fallocate -l 4G junk; cat /dev/zero >> junk"


@pytest.fixture
def cowfold(machine, identity):
    """Its store is alone on a filesystem of 100 MiB."""
    disk, mount = machine.dir / "disk.img", machine.mkdir("small", identity.uid)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-m", "0", "-b", "4096", disk, "100m"],
                   check=True)
    subprocess.run(["mount", "-o", "loop", disk, mount], check=True)
    mount.chmod(0o777)
    with Cowfold(machine, identity, store=mount / "store") as runner:
        yield runner
    subprocess.run(["umount", "-l", mount], check=True)


@pytest.fixture
def project(cowfold):
    return Project(cowfold, {"dir/a": "old\n"})


def rescue(cowfold, project, sandbox):
    project.write({"other": "saved\n"})
    assert cowfold.exec(sandbox, "cat dir/a other") == "old\nwork\nsaved\n"
    cowfold("cp", f"{sandbox}:b", "rescued")
    assert (cowfold.home / "rescued").read_text() == "more\n"
    assert changes(cowfold, sandbox) == {"dir/a": "modified", "b": "added", "junk": "added"}
    assert "+work" in cowfold("diff", "--patch", sandbox, "dir").stdout
    assert apply(cowfold, sandbox, "dir") == ({"dir/a"}, {})
    assert cowfold.exec(sandbox, "rm junk; head -c 1000000 /dev/zero > new; ls") == \
        "b\ndir\nnew\nother\n"


@pytest.mark.parametrize("stop", [False, True])
def test_a_named_sandbox(cowfold, project, stop):
    sandbox = cowfold.create("--project", project, image="host")
    for script in FILL, "fallocate -l 4G junk", "fallocate -l 4G junk":
        assert cowfold("exec", sandbox, "sh", "-c", script, expect=None).code != 0
    if stop:
        cowfold("stop", sandbox)
    rescue(cowfold, project, sandbox)


def test_one_that_its_server_left(cowfold, machine, project):
    server = cowfold.mcp("--default-image", "host", "--project", project)
    sandbox = server.create()
    assert server.call("execute_command", command=FILL)["exitCode"] != 0
    server.process.kill()
    wait_until(lambda: not machine.processes(), "it is set aside")
    rescue(cowfold, project, sandbox)


def test_one_whose_keeper_was_killed(cowfold, machine, project):
    server = cowfold.mcp("--default-image", "host", "--project", project)
    sandbox = server.create()
    assert server.call("execute_command", command=FILL)["exitCode"] != 0
    for keeper in machine.processes("cowfold-keeper"):
        os.kill(keeper.pid, signal.SIGKILL)
    server.close()
    wait_until(lambda: not machine.processes(), "all have died")
    rescue(cowfold, project, sandbox)


def test_an_apply_still_merges(cowfold, project):
    project.write({"long": "1\n2\n3\n"})
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "echo work >> long")
    cowfold.exec(sandbox, FILL, expect=None)
    cowfold("stop", sandbox)
    project.save("long", "host\n1\n2\n3\n")
    assert apply(cowfold, sandbox, "long") == ({"long"}, {})
    assert (project / "long").read_text() == "host\n1\n2\n3\nwork\n"
