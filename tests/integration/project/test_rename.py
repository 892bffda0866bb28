"""Renaming a directory of a lower layer, which overlayfs by itself refuses with EXDEV."""

import os
import subprocess

import pytest

from harness import as_identity, every_identity, linux, wait_until
from harness.archives import busybox_layer, directory, file, layer, oci_archive
from harness.projects import Link, Project, apply, changes
from harness.runner import Cowfold
from harness.runtime import GVISOR

pytestmark = pytest.mark.images()

PRELUDE = """
import ctypes, errno, glob, os, signal, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def rename(old, new, flags=0, at=-100, to=-100):
    failed = libc.renameat2(at, old.encode(), to, new.encode(), flags)
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
def describe(top):
    paths = [top] + [os.path.join(d, n) for d, dirs, files in os.walk(top) for n in dirs + files]
    return {path[len(top):]: (s.st_mode, s.st_uid, s.st_gid, s.st_mtime_ns,
                              {n: os.getxattr(path, n, follow_symlinks=False)
                               for n in os.listxattr(path, follow_symlinks=False)},
                              os.readlink(path) if os.path.islink(path) else
                              os.path.isfile(path) and open(path).read())
            for path in paths for s in [os.lstat(path)]}
def workers():
    for path in glob.glob("/proc/[0-9]*/comm"):
        try:
            if open(path).read() == "cowfold-worker\\n":
                yield int(path.split("/")[2])
        except OSError:
            pass
def when_moving(name, action):
    "Calls action in a thread as soon as an entry leaves the directory."
    events = libc.inotify_init()
    libc.inotify_add_watch(events, name.encode(), 0x40)
    threading.Thread(target=lambda: (os.read(events, 4096), action()), daemon=True).start()
"""
TREE = {"src/a": "a", "src/deep/er/b": "b", "src/empty/": None, "src/link": Link("a"),
        "other/c": "c", "vacant/": None, "file": "f"}
MANY = {f"big{n}/{i}": str(i) for n in range(3) for i in range(1500)}


def python(cowfold, sandbox, script, *options):
    return cowfold("exec", *options, sandbox, "python3", "-Sc", PRELUDE + script).stdout.split()


def start(cowfold, files, *options):
    project = Project(cowfold, files)
    return project, cowfold.create("--project", project, *options, image="host")


def upper_files(cowfold):
    return [path.name for path in cowfold.store.glob("sandboxes/*/state/mounts/*/upper/**/*")
            if path.is_file()]


@every_identity
@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_a_renamed_directory_is_the_same_but_for_its_name(cowfold, mode):
    project = Project(cowfold, {**TREE, "src/" + "n" * 255 + "/x": "x"})
    project.sh("chmod 2750 src/deep; chmod 555 src/deep/er; chmod 700 src/a")
    project.sh("touch -d 2001-1-1 src/*")
    os.setxattr(project / "src/deep", "user.note", b"directory")
    os.setxattr(project / "src/a", "user.note", b"file")
    sandbox = cowfold.create("--project", project, "--project-mode", mode, "--cap-drop", "ALL",
                             image="host")
    assert python(cowfold, sandbox, """
before = describe("src")
print(rename("src", "other/lib"), describe("other/lib") == before, len(before))
print(*sorted(os.listdir()), *sorted(os.listdir("other")))
""") == "ok True 9 file other vacant c lib".split()


@every_identity
def test_hard_links_within_stay_one_file(cowfold):
    project = Project(cowfold, TREE)
    project.sh("ln src/a src/twin; ln src/a src/deep/triplet")
    script = """python3 -Sc 'import os; os.rename("src", "lib")'
        echo more >>lib/a; cat lib/twin lib/deep/triplet; stat -c %h lib/a"""
    assert cowfold.sh(script, "--project", project, image="host") == "amore\namore\n3\n"


@every_identity
def test_git_mv_comes_home_and_a_hidden_file_is_neither_shown_nor_lost(cowfold):
    project = Project(cowfold, {"src/a": "a", "src/deep/b": "b"}).commit()
    project.write({"src/.env": "TOKEN=canary"})
    sandbox = cowfold.create("--project", project, image="host")
    assert "canary" not in cowfold.exec(sandbox, "git mv src lib && cat lib/.env src/.env; ls lib")
    assert changes(cowfold, sandbox).items() >= {"lib/a": "added", "lib/deep/b": "added"}.items()
    apply(cowfold, sandbox, expect=None)
    assert (project / "lib/deep/b").read_text() == "b" and not (project / "src/a").exists()
    assert (project / "src/.env").read_text() == "TOKEN=canary"
    assert not (project / "lib/.env").exists()


@every_identity
def test_after_a_snapshot(cowfold):
    sandbox = cowfold.create(image="host")
    cowfold.exec(sandbox, "mkdir -p /opt/app/lib; echo 1 >/opt/app/lib/old; touch /opt/app/gone")
    cowfold("snapshot", "create", sandbox, "first")
    cowfold.exec(sandbox, "echo 2 >/opt/app/new; rm /opt/app/gone")
    script = 'print(rename("/opt/app", "/moved"), *sorted(describe("/moved")))'
    assert python(cowfold, sandbox, script) == ["ok", "/lib", "/lib/old", "/new"]


@as_identity("root", "user")
def test_a_user_renames_an_images_directory_that_holds_what_is_closed_to_them(cowfold, tmp_path):
    entries = layer(directory("app", uid=1000, gid=1000), directory("app/d", uid=1000, gid=7),
                    directory("app/d/closed", 0o700, uid=5, gid=6),
                    file("app/d/closed/key", b"k", 0o4600, uid=8))
    cowfold("image", "import", oci_archive(tmp_path / "a.tar", [busybox_layer(), entries]), "app")
    sandbox = cowfold.create(image="app")
    show = "stat -c '%u:%g %a' . closed closed/key"
    before = cowfold.exec(sandbox, f"cd /app/d; {show}")
    cowfold.exec(sandbox, "mv /app/d /app/e && ! cat /app/e/closed/key", "-u", "1000")
    assert cowfold.exec(sandbox, f"cd /app/e; {show}; test ! -e ../d") == before


@every_identity
def test_every_way_to_name_it(cowfold):
    names = "plain slash relative at absolute linked own jail/inner".split()
    _, sandbox = start(cowfold, {**{f"{name}/f": "" for name in names}, **TREE, "here": Link(".")})
    assert python(cowfold, sandbox, """
other = os.open("other", os.O_PATH)
os.rename("plain", "plain2")
os.rename("at", "at2", src_dir_fd=os.open(".", os.O_RDONLY), dst_dir_fd=other)
print(rename("slash//", "slash2/"), rename("../relative", "r", at=other),
      rename("/workspace/absolute", "/workspace/vacant", at=999), rename("here/linked", "l"),
      rename(f"/proc/self/fd/{other}/../own", "o"), rename("here", "there"))
libc.prctl(4, 0, 0, 0, 0)  # not dumpable
os.chroot("jail")
print(rename("/inner", "/../outer"), *os.listdir("/"),
      len(glob.glob("*/f") + glob.glob("other/*/f")))
""") == ["ok"] * 7 + ["outer", "7"]


@every_identity
def test_exchange(cowfold):
    _, sandbox = start(cowfold, {**TREE, "third/t": "t"})
    assert python(cowfold, sandbox, """
src, other = describe("src"), describe("other")
print(rename("src", "other", 2), (describe("other"), describe("src")) == (src, other))
print(rename("file", "third", 2), open("file/t").read(), open("third").read())
""") == ["ok", "True", "ok", "t", "f"]


@every_identity
def test_a_rename_that_is_bound_to_fail_copies_nothing(cowfold):
    project = Project(cowfold, {**TREE, "fixed/d/f": ""})
    (project / "fixed").chmod(0o555)
    sandbox = cowfold.create("--project", project, "--cap-drop", "ALL", image="host")
    assert python(cowfold, sandbox, """
print(rename("src", "other"), rename("src", "file"), rename("src", "vacant", 1),
      rename("src", "src/deep/in"), rename("src", "missing/x"), rename("src", "missing", 2),
      rename("src", "/tmp/src"), rename("src", "fixed/src"), rename("fixed/d", "d"),
      rename("src", "src"), rename("src/.", "x"), rename("src", "x", 64), rename("src", "x" * 256))
""") == ("ENOTEMPTY ENOTDIR {} EINVAL ENOENT {} EXDEV EACCES EACCES ok EBUSY EINVAL ENAMETOOLONG"
         .format(*["EINVAL"] * 2 if GVISOR else ["EEXIST", "ENOENT"])).split()
    assert upper_files(cowfold) == [] and changes(cowfold, sandbox) == {}


@as_identity("root", "user")
def test_a_user_cannot_have_anothers_directory_remade(cowfold):
    project = Project(cowfold, {"closed/d/f": "", "sticky/d/f": "", "d/f": ""})
    project.sh("chmod 700 closed; chmod 1777 sticky; chmod 755 .")
    sandbox = cowfold.create("--project", project, image="host")
    script = 'print(*(rename(name, name + "2") for name in ["closed/d", "sticky/d", "d"]))'
    assert python(cowfold, sandbox, f"os.seteuid(7)\n{script}") == ["EACCES", "EPERM", "EACCES"]
    assert upper_files(cowfold) == []


@every_identity
def test_a_process_within_keeps_open_files_and_must_enter_the_directory_again(cowfold):
    _, sandbox = start(cowfold, TREE)
    assert python(cowfold, sandbox, """
os.mkdir("own"); os.chdir("own")
print(rename("../own", "../mine"), os.getcwd())
os.chdir("../src/deep")
reader, writer = open("er/b"), open("../a", "a", buffering=1)
print(rename("../../src", "../../lib"), reader.read(), os.path.exists("er"))
print("ppended", file=writer)
os.chdir("/workspace/lib/deep")
print(open("../a").read())
""") == ["ok", "/workspace/mine", "ok", "b", "False", "appended"]


def test_a_mount_point_within_is_left_to_exdev(cowfold):
    data = Project(cowfold, {"kept": "k"}, name="data")
    _, sandbox = start(cowfold, TREE, "-v", f"{data}:/workspace/src/empty")
    assert python(cowfold, sandbox, """
before = describe("src")
print(rename("src", "lib"), describe("src") == before)
""") == ["EXDEV", "True"]


@every_identity
def test_a_kill_half_way_loses_no_file(cowfold):
    _, sandbox = start(cowfold, MANY)
    assert python(cowfold, sandbox, """
for name in sorted(os.listdir()):
    when_moving(name, lambda: [os.kill(pid, signal.SIGKILL) for pid in workers()])
    if rename(name, "new" + name) == "EXDEV":
        print(len(os.listdir(name)), len(os.listdir()), rename(name, "x"), len(os.listdir("x")))
        break
""") == ["1500", "3", "ok", "1500"]


@as_identity("root")
def test_a_stuck_worker_has_the_limits_and_holds_up_no_command_file_or_signal(cowfold):
    _, sandbox = start(cowfold, {**MANY, "file": ""}, "-m", "256m")
    assert python(cowfold, sandbox, """
def meddle():
    for pid in workers():
        os.kill(pid, signal.SIGSTOP)
        own = open("/proc/self/cgroup").read()
        seen.extend([open(f"/proc/{pid}/cgroup").read() == own, rename("file", "moved"),
                     libc.ptrace(0x4206, pid, 0, 0)])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.05)
        os.kill(pid, signal.SIGCONT)
signal.signal(signal.SIGUSR1, lambda *_: None)
seen = []
for name in glob.glob("big*"):
    if not seen:
        when_moving(name, meddle)
        outcome = rename(name, "new" + name)
print(outcome, *seen)
""") == ["ok", "True", "ok", "-1"]


def test_a_snapshot_waits_for_a_directory_that_is_in_two_parts(cowfold):
    project, sandbox = start(cowfold, MANY)
    cowfold.spawn("exec", sandbox, "python3", "-Sc", PRELUDE + """
when_moving("big0", lambda: [os.kill(pid, signal.SIGSTOP) for pid in workers()])
rename("big0", "new")
time.sleep(600)""")
    wait_until(lambda: cowfold.exec(sandbox, "grep -s '(cowfold-worker) T' /proc/*/stat; ls -d new",
                                    expect=None), "the move has begun, and init still answers")
    cowfold("snapshot", "create", sandbox, "moving")
    copy = cowfold.create("--project", project, image="snapshot:moving")
    assert cowfold.exec(copy, "ls | wc -l; find -type f | wc -l").split() == ["3", "4500"]


@every_identity
def test_a_full_disk_loses_no_file(machine, identity):
    disk = machine.mkdir("disk")
    subprocess.run(["sh", "-ec", "mke2fs -qt ext4 $0.img 100m; mount -o loop $0.img $0; "
                    f"chown {identity.uid} $0", disk], check=True, stdout=subprocess.DEVNULL)
    with Cowfold(machine, identity, disk / "store") as cowfold:
        _, sandbox = start(cowfold, {**TREE, "src/deep/large": "x" * 110_000_000})
        script = PRELUDE + 'print(rename("src", "lib"))'
        outcome = cowfold("exec", sandbox, "python3", "-Sc", script, expect=None)
        # The watch on the store's free space may be the first to notice.
        assert outcome.stdout == "ENOSPC\n" or "disk space" in outcome.stderr
        assert changes(cowfold, sandbox) == {}
        assert cowfold.exec(sandbox, "cat src/a src/deep/er/b; wc -c <src/deep/large") == (
            "ab110000000\n")
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_process_has_one_listener_so_a_sandbox_can_do_without_the_supervisor(cowfold):
    listen = f"""allow = ctypes.c_uint64(0x7fff0000 << 32 | 6)
program = (ctypes.c_uint64 * 2)(1, ctypes.addressof(allow))
listener = libc.syscall({linux.syscall_numbers()["seccomp"]}, 1, 8, program)
"""
    script = listen + 'print(listener >= 0, rename("src", "lib"), rename("file", "moved"))'
    project, usual = start(cowfold, TREE)
    assert python(cowfold, usual, script) == ["False", "ok", "ok"]
    plain = cowfold.create("--project", project, "--no-supervisor", image="host")
    assert python(cowfold, plain, script) == ["True", "EXDEV", "ok"]

    # As in a container whose manager has taken the listener.
    outer = PRELUDE + listen + "import subprocess; sys.exit(subprocess.call(sys.argv[1:]))"
    run = cowfold.argv("run", "--project", project, "host", "python3", "-Sc", PRELUDE + script)
    assert subprocess.check_output(["/usr/bin/python3", "-c", outer, *run],
                                   env=cowfold.env) == b"False EXDEV ok\n"
