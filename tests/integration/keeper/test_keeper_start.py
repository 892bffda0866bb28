"""What a keeper takes from its creator and its installation, and what holds its image meanwhile."""

import re
import shutil
import threading
from pathlib import Path

import pytest

from harness import as_identity
from harness.runtime import GVISOR

pytest_plugins = ["harness.network"]


def memory_of(pid):
    """Returns all that a process could have written."""
    found = b""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(part, 16) for part in re.match(r"(\w+)-(\w+)", line).groups())
            # A sanitizer's shadow is terabytes long.
            if " rw-p " in line and end - start < 64 << 20:
                memory.seek(start)
                found += memory.read(end - start)
    return found


@as_identity("root", "user")
def test_a_keeper_shows_nothing_of_its_creators_command_line(cowfold, machine):
    sandbox = cowfold.create("-e", "TOKEN=hunter2")
    assert cowfold.exec(sandbox, "echo $TOKEN") == "hunter2\n"
    lines = sorted(process.argv for process in machine.processes())
    assert ["cowfold-keeper", sandbox] in lines and "hunter2" not in str(lines)
    assert GVISOR or lines == [["cowfold-init"], ["cowfold-keeper", sandbox]]


def test_a_keeper_has_none_of_its_creators_environment_or_memory(cowfold, machine):
    server = cowfold.mcp("--default-image", "busybox", env={"UNRELATED": "from-the-environment"})
    server.call("write_file", path="note", content="from-an-earlier-call")
    sandbox = server.create(env={"OWN": "its-own-variable"})
    (keeper,) = (each for each in machine.processes("cowfold-keeper") if sandbox in each.argv)
    memory = memory_of(keeper.pid)
    assert b"its-own-variable" in memory
    assert b"from-the-environment" not in memory and b"from-an-earlier-call" not in memory


@as_identity("root", "user")
def test_sandboxes_outlive_the_folder_that_they_were_installed_in(cowfold, machine, internet):
    internet.web("example.test")
    installed = cowfold.binary
    old = shutil.copytree(installed.parent, machine.mkdir("install") / "old")
    cowfold.binary = old / "cowfold"
    sandbox = cowfold.create("--allow", "example.test")
    server = cowfold.mcp("--default-image", "busybox", "--allow", "example.test")
    server.create()
    cowfold.binary = installed
    shutil.rmtree(old)

    fetch = "wget -qO- http://example.test/ >/dev/null && echo fetched"
    assert cowfold.exec(sandbox, fetch) == "fetched\n"
    assert server.sh(fetch, sandboxId=server.create()) == "fetched\n"


@pytest.mark.images()
def test_a_chosen_image_is_not_pruned_before_its_sandbox_has_started(cowfold, session):
    cowfold("ls")
    image = f"oci-archive:{session.archive('busybox')}"
    done = threading.Event()

    def prune():
        while not done.is_set():
            cowfold("image", "prune", expect=None)

    pruner = threading.Thread(target=prune)
    pruner.start()
    try:
        for _ in range(12):
            assert cowfold.sh("echo ran", image=image) == "ran\n"
    finally:
        done.set()
        pruner.join()
