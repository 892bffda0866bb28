"""While processes run, the host's edits show and fire watchers, and no write of theirs is lost."""

import contextlib
import fcntl
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from harness import as_identity, linux, wait_until
from harness.projects import Link, Project, apply, changes

pytestmark = as_identity("root", "user")
BUSY = "sleep 600 >/dev/null 2>&1 &"
LIMITS = Path("/proc/sys/fs/inotify")

# Prints each name that an event is about, and what is then there.
WATCHER = r"""
import ctypes, os, struct
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b".", 0x3c6)
libc.inotify_add_watch(events, b"sub", 0x3c6)
for name in ["edited", "saved", "removed", "added"]:
    os.path.exists(name)
print("up", flush=True)
while data := os.read(events, 4096):
    while data:
        size = 16 + struct.unpack_from("I", data, 12)[0]
        name, data = data[16:size].rstrip(b"\0").decode(), data[size:]
        try:
            there = os.path.exists(name + "/a") if os.path.isdir(name) else open(name).read()
            print(name, there, flush=True)
        except OSError:
            print(name, "gone", flush=True)
"""


@contextlib.contextmanager
def slots_taken(cowfold, but=0):
    """Holds the slots for watches, as other sandboxes of that user would. They are locks on a file
    of /proc, so a new mount of that keeps other tests out of it."""
    linux.mount("proc", "/proc", "proc")
    try:
        with open(LIMITS / "max_user_watches") as claims:
            fcntl.lockf(claims, fcntl.LOCK_SH, 256 - but, cowfold.identity.uid * 256 + but)
            yield
    finally:
        subprocess.run(["umount", "--lazy", "/proc"], check=True)


@pytest.fixture(params=["watched", "unwatched"])
def watching(request, cowfold):
    with slots_taken(cowfold) if request.param == "unwatched" else contextlib.nullcontext():
        yield request.param == "watched"


def watches(machine):
    total = 0
    for keeper in machine.processes("cowfold-keeper"):
        for info in Path(f"/proc/{keeper.pid}/fdinfo").glob("*"):
            with contextlib.suppress(FileNotFoundError):  # the last command's socket is closing
                total += info.read_text().count("inotify wd")
    return total


def start(cowfold, *args):
    """Returns a command that has printed its first line."""
    command = cowfold.spawn(*args)
    assert command.stdout.readline() == b"up\n"
    return command


def await_line(command, wanted):
    lines = []
    while wanted + "\n" not in lines[-1:]:
        lines.append(command.stdout.readline().decode())
        assert lines[-1], (wanted, lines, command.stderr.read())


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_watcher_hears_of_each_kind_of_edit(cowfold, watching, verb):
    project = Project(cowfold, dict.fromkeys(["edited", "saved", "removed", "sub/inner"], "old"))
    where = (["--project", project, "host"] if verb == "run"
             else [cowfold.create("--project", project, image="host")])
    watcher = start(cowfold, verb, "--timeout", "20s", *where, "python3", "-c", WATCHER)
    edits = {"edited one": "printf one >edited", "edited two": "printf two >edited",
             "saved new": "printf new >../x; mv ../x saved", "added new": "printf new >added",
             "dir True": "mkdir ../dir; touch ../dir/a; mv ../dir .", "added gone": "rm added",
             "inner gone": "printf new >sub/inner"}
    if watching:
        edits |= {"removed gone": "rm removed", "dir gone": "mv dir .."}
    delays = []
    for line, edit in edits.items():
        project.sh(edit)
        began = time.monotonic()
        await_line(watcher, line)
        delays.append(time.monotonic() - began)
    assert min(delays) < 0.2
    if verb == "exec":
        assert changes(cowfold, where[0]) == {}
    watcher.terminate()
    watcher.wait()


def test_the_next_command_of_a_busy_sandbox_sees_and_builds_on_the_hosts_tree(cowfold, watching):
    project = Project(cowfold, {"a": "old\n", "big": "old\n", "was-file": "", "was-dir/x": "",
                                "link": Link("a"), "moved/deep/x": "x\n", "tool": "old"})
    sandbox = cowfold.create("--project", project)
    look = "find . | LC_ALL=C sort; cat a link; wc -c big; stat -c %a tool"
    cowfold.exec(sandbox, f"{look}; ls new many 2>&1; {BUSY}")
    project.save("a", "new\n")
    project.sh("""seq 400000 >x; mv x big; rm -r was-*
                  mkdir was-file many; touch was-dir was-file/x
                  ln -sf tool link; mv moved new; chmod +x tool; cd many; seq 2500 | xargs touch""")
    assert cowfold.exec(sandbox, look) == project.sh(look)
    assert changes(cowfold, sandbox) == {}
    cowfold.exec(sandbox, "echo inside | tee -a a big many/999; rm was-dir")
    assert apply(cowfold, sandbox) == ({"a", "big", "many/999", "was-dir"}, {})
    assert project.sh("cat a; tail -n 2 big") == "new\ninside\n400000\ninside\n"


HOST_EDITS = ["echo $n >>$p", "echo $n >$p", "echo $n >../x; mv -T ../x $p", "rm -r $p",
              "mv -T $p $q", "mkdir -p $p", "mkdir -p $p; echo $n >$p/a", "ln -sfT $n $p",
              "chmod +x $p", "touch $p", "rm -rf $p; echo $n >$p", "rm -rf $p; mkdir $p"]


@pytest.mark.parametrize("seed", [2])
def test_a_sandbox_that_changes_nothing_mirrors_random_edits(cowfold, watching, seed):
    chance = random.Random(seed)
    paths = ["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "a/a/b"]
    project = Project(cowfold, dict.fromkeys(["a/a/a", "a/b", "b/a", "c"], "old\n"))
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, BUSY)
    look = """export LC_ALL=C; find . -mindepth 1 | sort | while read -r f; do
              stat -c '%n %A' $f; readlink $f || test -d $f || cat $f; done"""
    for step in range(20):
        edits = "; ".join(f"n={step}{part} p={chance.choice(paths)} q={chance.choice(paths)}; "
                          f"({chance.choice(HOST_EDITS)}) 2>/dev/null || true"
                          for part in range(chance.randint(1, 4)))
        project.sh(edits)
        idle_write = f"f={chance.choice(paths)}; test -L $f || touch -c $f; true"
        assert cowfold.exec(sandbox, f"{look}; {idle_write}") == project.sh(look), edits
        assert changes(cowfold, sandbox) == {}, edits


def test_a_file_comes_back_in_a_directory_that_the_host_had_moved_away(cowfold):
    project = Project(cowfold, {"dir/deep/a": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"ls dir/deep; {BUSY}")
    for edit in ["mv dir ..; touch dir", "rm dir; mkdir -p dir/deep", "echo new >dir/deep/a"]:
        project.sh(edit)
        assert cowfold.exec(sandbox, "find dir; true") == project.sh("find dir || true")
    assert changes(cowfold, sandbox) == {}


@pytest.mark.parametrize("mode", ["overlay", "ro", "rw"])
def test_a_new_secret_is_hidden_from_a_process_that_runs(cowfold, watching, mode):
    project = Project(cowfold, {".env": "SECRET", "keys": "shown"})
    sandbox = cowfold.create("--project", project, "--project-mode", mode, "--hide", "private")
    reader = start(cowfold, "exec", "--timeout", "20s", sandbox, "sh", "-c", """echo up
        until test -e done; do sleep 0.01; done
        while cat .env .env.local keys private/a new/.env 2>&1 | grep -q SECRET
        do sleep 0.01; done""")
    project.save(".env", "SECRET")
    project.write({".env.local": Link("keys"), "keys": "SECRET", "private/a": "SECRET",
                   "new/.env": "SECRET", "done": ""})
    assert reader.wait() == 0
    if mode == "overlay":
        project.sh("rm .env.local")
        assert changes(cowfold, sandbox) == {}


def busy_with_new_secret(cowfold, project, *options):
    sandbox = cowfold.create(*options)
    cowfold.exec(sandbox, BUSY)
    project.write({"dir/.env": "SECRET"})
    cowfold.exec(sandbox, "true")
    return sandbox


@pytest.mark.parametrize("share", ["project", "volume"])
def test_a_secret_is_hidden_where_another_has_moved_away(cowfold, watching, share):
    project = Project(cowfold, {"dir/a": "a"})
    options = ["--project", project] if share == "project" else ["-v", f"{project}:/v:overlay"]
    sandbox = busy_with_new_secret(cowfold, project, *options)
    project.sh("mv dir moved; mkdir dir; printf SECRET >dir/.env")
    for _ in range(2):
        assert cowfold.exec(sandbox, "cd /v 2>/dev/null; cat moved/.env dir/.env; true") == ""
    if share == "project":
        assert cowfold.exec(sandbox, "cat moved/a; ls dir") == "a"
        cowfold("stop", sandbox)
        assert changes(cowfold, sandbox) == {}


@pytest.mark.parametrize("edits", [["echo b >>dir/a", "mv dir moved", "mv moved dir"],
                                   ["rm -r dir", "mkdir dir; echo b >dir/a; echo S >dir/.env"]])
def test_a_directory_with_a_new_secret_follows_the_host(cowfold, watching, edits):
    project = Project(cowfold, {"dir/a": "a"})
    sandbox = busy_with_new_secret(cowfold, project, "--project", project)
    for edit in edits:
        project.sh(edit)
        look = "ls; cat */a 2>/dev/null || true"
        assert cowfold.exec(sandbox, f"cat */.env 2>/dev/null; {look}") == project.sh(look), edit
        assert changes(cowfold, sandbox) == {}, edit


def test_the_sandbox_keeps_its_own_file_beneath_a_secret_that_goes(cowfold):
    project = Project(cowfold, {"dir/a": "a"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"printf own >dir/.env; {BUSY}")
    for edit in ["echo SECRET >dir/.env", "rm -r dir"]:
        project.sh(edit)
        cowfold.exec(sandbox, "true")
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "cat dir/.env") == "own"


@pytest.mark.parametrize("edit", ["mv dir moved", "rm -r dir"])
def test_a_directory_that_a_process_holds_is_no_change_when_it_goes(cowfold, edit):
    project = Project(cowfold, {"dir/a": "a", "dir/deep/b": "b"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"cd dir; {BUSY}")
    for each in ["echo b >>dir/a", edit]:
        project.sh(each)
        assert changes(cowfold, sandbox) == {}
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "find . | sort") == project.sh("find . | sort")
    assert changes(cowfold, sandbox) == {}


def test_a_file_that_was_shown_before_it_became_a_secret_does_not_stay(cowfold):
    project = Project(cowfold)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, BUSY)
    project.write({"keys": "SECRET"})
    assert cowfold.exec(sandbox, "cat keys") == "SECRET"
    project.write({".env": Link("keys")})
    for _ in range(2):
        assert "SECRET" not in cowfold.exec(sandbox, "cat keys 2>&1; true")
        assert changes(cowfold, sandbox) == {}
        cowfold("stop", sandbox)


@pytest.mark.parametrize("mode", ["overlay", "ro", "rw"])
def test_a_tracked_secret_that_is_shown_stays_so(cowfold, mode):
    project = Project(cowfold, {".env.test": "tracked\n"}).commit()
    assert cowfold.sh("sleep 0.3; cat .env.test", "--project", project, "--project-mode", mode) == \
        "tracked\n"


def test_a_command_keeps_the_secret_that_it_makes_in_a_writable_volume(cowfold):
    volume = Project(cowfold)
    assert cowfold.sh("echo own >/app/.env; sleep 0.3; cat /app/.env", "-v", f"{volume}:/app") == \
        "own\n"


def test_a_file_that_is_open_for_writing_is_left_alone(cowfold):
    project = Project(cowfold, {"log": "1\n2\n3\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, """exec 3>>log; mkfifo /tmp/go /tmp/went
                             (cat /tmp/go; echo inside >&3; : >/tmp/went) >/dev/null 2>&1 &""")
    project.save("log", "host\n1\n2\n3\n")
    result = cowfold("exec", sandbox, "sh", "-c", "cat log; : >/tmp/go; cat /tmp/went")
    assert result.stdout == "1\n2\n3\n"
    assert "the host has changed 'log' too" in result.stderr
    assert cowfold("exec", sandbox, "true").stderr == ""
    apply(cowfold, sandbox)
    assert (project / "log").read_text() == "host\n1\n2\n3\ninside\n"


def test_writes_that_race_with_the_hosts_are_all_kept(cowfold):
    names = [str(name) for name in range(150)]
    project = Project(cowfold, dict.fromkeys(names, "old\n"))
    sandbox = cowfold.create("--project", project)
    writer = start(cowfold, "exec", sandbox, "sh", "-c", """echo up; until test -e go; do :; done
        for f in $(seq 0 149); do echo inside >>$f; usleep 500; done""")
    project.write({"go": ""})
    for index, name in enumerate(names):
        [lambda: project.write({name: "host\n"}), lambda: project.save(name, "host\n"),
         (project / name).unlink][index % 3]()
        time.sleep(0.001)
    assert writer.wait() == 0
    assert cowfold.exec(sandbox, "grep -l inside * | wc -l") == "150\n"


@pytest.mark.parametrize("write", ["echo $old inside >a", "echo inside >>a", "sed -i s/old/new/ a"])
def test_a_command_that_writes_back_an_old_read_meets_a_conflict(cowfold, watching, write):
    conflict = "$old" in write or ("sed" in write and not watching)
    project = Project(cowfold, {"a": "old\n"})
    sandbox = cowfold.create("--project", project)
    command = start(cowfold, "exec", sandbox, "sh", "-c",
                    f"old=$(cat a); echo up; until test -e /tmp/go; do sleep 0.01; done; {write}")
    project.write({"a": "host\nold\n"})
    cowfold.exec(sandbox, "touch /tmp/go")
    assert command.wait() == 0
    apply(cowfold, sandbox, expect=int(conflict))
    assert (project / "a").read_text().startswith("host\n")


def test_a_snapshots_unchanged_file_follows_the_host(cowfold):
    project = Project(cowfold, {"a": "old\n", "gone": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "touch a gone")
    cowfold("snapshot", "create", sandbox, "saved")
    project.sh("echo host >a; rm gone")
    assert cowfold.exec(sandbox, "echo *; cat a") == "a\nhost\n"
    assert changes(cowfold, sandbox) == {}


def test_a_command_that_changes_nothing_reads_none_of_the_upper_layer(cowfold):
    project = Project(cowfold, {"modules/a/x": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo new >modules/a/x; mkdir -p built/a; touch built/a/x")
    cowfold.exec(sandbox, "true")
    upper = cowfold.store / "sandboxes" / sandbox / "state/mounts/project/upper"
    for name in ["modules/a", "built/a"]:
        os.utime(upper / name, (0, 1))
    cowfold.exec(sandbox, "true")
    cowfold.exec(sandbox, "touch other")
    assert [(upper / name).stat().st_atime for name in ["modules/a", "built/a"]] == [0, 0]


def test_sandboxes_share_a_quarter_of_the_watches(cowfold, machine):
    quarter, instances = (int((LIMITS / name).read_text()) // 4
                          for name in ["max_user_watches", "max_user_instances"])
    slot = quarter // min(instances, 256)
    project = Project(cowfold, {f"{name}/": None for name in range(slot + 10)})
    with slots_taken(cowfold, but=3):
        sandboxes = [cowfold.create("--project", project) for _ in range(4)]
        assert slot < watches(machine) <= 3 * slot
        project.write({"7/new": "host\n"})
        assert [cowfold.exec(each, "cat 7/new") for each in sandboxes] == ["host\n"] * 4
        for each in sandboxes[:3]:
            cowfold("rm", "-f", each)
        wait_until(lambda: len(machine.processes("cowfold-keeper")) == 1, "the others have gone")
        cowfold.exec(sandboxes[3], "true")
        assert watches(machine) > slot
