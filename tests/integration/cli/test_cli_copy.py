"""cp: docker's rules for destinations, and a host that stays safe from what a sandbox sends."""

import contextlib
import os
import random
import signal
import stat
import subprocess
from glob import glob

import pytest

from harness import as_identity, every_identity, wait_until
from harness.projects import Link, Project, read_tree

TREE = {"a": "one\n", "sub/deep/b c\n\x1b": random.Random(1).randbytes(300_000), "empty/": None,
        "nothing": "", "link": Link("sub/deep"), "dangling": Link("/no/such"), "-": "dash"}


@every_identity
def test_a_tree_goes_in_and_comes_out_whole_with_no_program_inside(cowfold):
    source = Project(cowfold, TREE, name="tree")
    (source / "a").chmod(0o751)
    (source / "sub").chmod(0o555)
    os.utime(source / "a", (0, 1_000_000_000))
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "rm -rf /bin /sbin /usr")
    cowfold("exec", sandbox, "sh", expect=127)
    cowfold("cp", source, f"{sandbox}:/opt-tree")
    cowfold("cp", f"{sandbox}:/opt-tree", "back")
    assert read_tree(cowfold.home / "back") == source.tree()
    status = (cowfold.home / "back/a").stat()
    assert (status.st_mtime, status.st_uid) == (1_000_000_000, cowfold.identity.uid)


DESTINATIONS = [
    ("src/f", "to/new", {"new": b"f"}), ("src/f", "to/old", {"old": b"f"}),
    ("src/f", "to/dir", {"dir/f": b"f"}), ("src/f", "to/dir/", {"dir/f": b"f"}),
    ("src", "to/new", {"new/f": b"f"}), ("src/", "to/new/", {"new/f": b"f"}),
    ("src", "to/dir", {"dir/src/f": b"f"}), ("src/", "to/dir", {"dir/src/f": b"f"}),
    ("src/.", "to/dir", {"dir/f": b"f"}), ("src/.", "to/new", {"new/f": b"f"}),
    ("src/f", "to/new/", None), ("src/f", "to/no/new", None), ("src", "to/old", None),
    ("missing", "to/new", None),
]


@pytest.mark.parametrize("way", ["in", "out"])
def test_destinations_follow_dockers_rules(cowfold, way):
    """The workspace is a writable bind, so one check on the host serves both directions."""
    project = Project(cowfold, {"src/f": "f"})
    sandbox = cowfold.create("--project", project, "--project-mode", "rw")
    for source, destination, made in DESTINATIONS:
        project.sh("rm -rf to; mkdir -p to/dir; printf old > to/old")
        operands = [source, f"{sandbox}:{destination}"] if way == "in" else \
            [f"{sandbox}:{source}", destination]
        (cowfold if made else cowfold.refuse)("cp", *operands, cwd=project)
        files = {path: data for path, (_, data) in read_tree(project / "to").items() if data}
        assert files == {"old": b"old", **(made or {})}, (source, destination)


def test_a_source_link_is_followed_only_when_asked(cowfold):
    sandbox = cowfold.create("--name", "box")
    cowfold.exec(sandbox, "echo inside > /etc/motd; ln -s /etc/motd link")
    cowfold("cp", "box:link", "as-link")
    cowfold("cp", "-L", "box:link", "./as:file")
    assert os.readlink(cowfold.home / "as-link") == "/etc/motd"
    assert (cowfold.home / "as:file").read_text() == "inside\n"


@as_identity("root", "user")
def test_no_link_from_an_earlier_copy_is_followed(cowfold):
    victim = Project(cowfold, {"file": "mine"}, name="victim")
    before = victim.tree()
    sandbox = cowfold.create()
    cowfold.exec(sandbox, f"mkdir out; ln -s {victim} out/d; ln -s {victim}/file out/f")
    cowfold("cp", f"{sandbox}:out", "got")
    cowfold.exec(sandbox, "rm out/*; echo theirs > out/f")
    cowfold("cp", f"{sandbox}:out/.", "got")
    assert not (cowfold.home / "got/f").is_symlink()
    cowfold.exec(sandbox, "mkdir out/d; echo theirs > out/d/file")
    assert "link" in cowfold.refuse("cp", f"{sandbox}:out/.", "got")
    assert "link" in cowfold.refuse("cp", f"{sandbox}:out/d", "got/d")
    assert victim.tree() == before
    cowfold("cp", f"{sandbox}:out/d/file", "got/d/")
    assert (victim / "file").read_text() == "theirs\n"


def test_no_setuid_bit_or_special_file_is_carried(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "touch tool; chmod 6777 tool; mkdir -m 3777 dir; mkfifo pipe")
    assert "left out 'got/pipe'" in cowfold("cp", f"{sandbox}:", "got").stderr
    assert {path: stat.S_IMODE(mode) for path, (mode, _) in
            read_tree(cowfold.home / "got").items()} == {"tool": 0o755, "dir": 0o755}
    assert "device" in cowfold.refuse("cp", f"{sandbox}:/dev/zero", "zero")
    os.mkfifo(cowfold.home / "fifo")
    assert "FIFO" in cowfold.refuse("cp", f"{sandbox}:tool", "fifo")
    (cowfold.home / "got/tool").chmod(0o4755)
    cowfold("cp", "got/tool", f"{sandbox}:again")
    assert cowfold.exec(sandbox, "stat -c %a again") == "755\n"


def test_the_work_inside_has_the_workloads_privileges(cowfold):
    Project(cowfold, {"f": "x"}, name="files")
    sandbox = cowfold.create("-u", "1000:1000")
    cowfold.exec(sandbox, "umask 077; echo secret > /etc/key", "-u", "0")
    assert ":/etc/key': Permission denied" in cowfold.refuse("cp", f"{sandbox}:/etc/key", "key")
    assert ":/etc/f': Permission denied" in cowfold.refuse("cp", "files/f", f"{sandbox}:/etc")
    cowfold("cp", "files/f", f"{sandbox}:/tmp")
    assert cowfold.exec(sandbox, "stat -c %u /tmp/f") == "1000\n"
    cowfold("cp", "-u", "0", f"{sandbox}:/etc/key", "key")
    assert (cowfold.home / "key").read_text() == "secret\n"


def test_a_full_disk_leaves_the_old_file_whole(cowfold, tmp_path, request):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", tmp_path], check=True))
    (tmp_path / "big").write_text("old")
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "yes | head -c 3000000 > big; truncate -s 100M holes")
    assert "No space" in cowfold.refuse("cp", f"{sandbox}:big", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    cowfold("cp", f"{sandbox}:holes", tmp_path)
    assert (tmp_path / "holes").stat().st_size == 100 << 20


def test_a_copy_that_is_killed_leaves_no_draft(cowfold, machine):
    target = machine.mkdir("target")
    with open(cowfold.home / "big", "wb") as big:
        big.truncate(64 << 30)
    copy = cowfold.spawn("cp", "big", cowfold.create("-v", f"{target}:/target:rw") + ":/target")

    def writer():
        for process in machine.processes():
            with contextlib.suppress(OSError):
                files = map(os.readlink, glob(f"/proc/{process.pid}/fd/*"))
                if "/target" in map(os.path.dirname, files):
                    return process.pid

    os.kill(wait_until(writer, "the copy is under way"), signal.SIGKILL)
    assert copy.wait(10) == 1 and os.listdir(target) == []


def test_bad_operands(cowfold):
    cowfold.create("--name", "box")
    for *operands, cause in [("a", "b", "neither of"), ("box:a", "box:b", "each of"),
                             ("box:a", "-", "archives"), ("./box:a", "b", "neither of")]:
        assert cause in cowfold.refuse("cp", *operands, expect=2)
    assert "box" in cowfold.refuse("cp", "bix:a", "b")
    cowfold.exec("box", "mkdir -p $(yes d | head -n 300 | tr '\\n' /)")
    assert "deep" in cowfold.refuse("cp", "box:d", "deep")
