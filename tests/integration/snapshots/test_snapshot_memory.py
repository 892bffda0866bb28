"""A snapshot leaves its sandbox as it was, with all that it holds in memory."""

import pytest

from harness import as_identity
from harness.projects import Project

pytestmark = as_identity("root", "user")


@pytest.mark.parametrize("make, look", [
    ("echo data > /dev/shm/f", "cat /dev/shm/f"),
    ("echo data > /scratch/inner/f", "cat /scratch/inner/f"),
    ("echo data > /scratch/inner/f; mv /scratch /moved", "cat /moved/inner/f"),
    ("touch /dev/mqueue/queue", "ls /dev/mqueue"),
    ("ln -s null /dev/log", "readlink /dev/log"),
    ("ipcmk -M 4096", "ipcs -m | grep 4096"),
    ("ipcmk -S 1", "ipcs -s | grep root"),
    ("ipcmk -Q", "ipcs -q | grep root"),
])
def test_what_is_in_memory_stays(cowfold, make, look):
    sandbox = cowfold.create("--tmpfs", "/scratch/inner", image="host")
    cowfold.exec(sandbox, f"echo file > f; {make}")
    before = cowfold.exec(sandbox, look)
    cowfold("snapshot", "create", sandbox, "s")
    assert cowfold.exec(sandbox, look) == before != ""
    assert cowfold.sh("cat /workspace/f; ls /dev/shm", image="snapshot:s") == "file\n"


def test_empty_tmpfs_mounts_cost_no_copy(cowfold):
    sandbox = cowfold.create("--tmpfs", "/tmp", "--tmpfs", "/tmp/a/b",
                             "--project", Project(cowfold))
    cowfold.exec(sandbox, "echo data > /f; touch /dev/shm/gone; rm /dev/shm/gone")
    inode = (cowfold.store / "sandboxes" / sandbox / "state/upper/f").stat().st_ino
    cowfold("snapshot", "create", sandbox, "s")
    assert [path.stat().st_ino for path in cowfold.store.glob("sealed/*/upper/f")] == [inode]


def test_hard_links_split_only_where_the_manual_says(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "echo old > a; ln a b; touch /dev/shm/f")
    cowfold("snapshot", "create", sandbox, "copied")
    assert cowfold.exec(sandbox, "echo new > a; cat b; rm /dev/shm/f") == "new\n"
    cowfold("snapshot", "create", sandbox, "sealed")
    assert cowfold.exec(sandbox, "echo newer > a; cat b; ln a c; echo last > a; cat c") == \
        "new\nlast\n"
