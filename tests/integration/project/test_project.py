"""--project in its four modes, -v and --cache: what a sandbox sees, and what reaches the host."""

import os
import socket
import subprocess

import pytest

from harness import as_identity, every_identity, linux
from harness.projects import Link, Project, changes
from harness.runtime import GVISOR

AWKWARD = "my project, v2: final"


@every_identity
@pytest.mark.parametrize("mode", ["overlay", "copy", "ro", "rw"])
def test_each_mode_shows_the_tree_and_only_rw_alters_it(cowfold, mode):
    project = Project(cowfold, {"a": "one\n", "dir/b": "two\n", "c": ""}, name=AWKWARD)
    (project / "dir/b").chmod(0o600)
    before = project.tree()
    out = cowfold.sh("pwd; cat a dir/b; stat -c %u a; echo new >> a && rm -r dir && touch d && ls",
                     "--project", project, "--project-mode", mode, expect=int(mode == "ro"))
    assert out == "/workspace\none\ntwo\n0\n" + ("" if mode == "ro" else "a\nc\nd\n")
    if mode == "rw":
        assert (project / "a").read_text() == "one\nnew\n"
        assert (project / "d").stat().st_uid == project.owner
    else:
        assert project.tree() == before


@pytest.mark.guest
@as_identity("root", "user")
def test_every_kind_of_mount_together_through_a_refresh_and_an_apply(cowfold):
    project = Project(cowfold, {"a": "one\n", "sub/.env": "SECRET"}, name=AWKWARD)
    data = Project(cowfold, {"x": "data\n", ".netrc": "SECRET", ".git/config": ""}, name="data")
    sandbox = cowfold.create("--project", project, "-v", f"{data}:/ro", "-v", f"{data}:/rw:rw",
                             "--cache", "c:/workspace/cache")
    cowfold.exec(sandbox, "echo two >> a; echo more >> /rw/x; touch cache/kept")
    project.save("b", "host\n")
    assert cowfold.exec(sandbox, "cat a b /ro/x /ro/.netrc /rw/.netrc; ls -A sub cache") == \
        "one\ntwo\nhost\ndata\nmore\ncache:\nkept\n\nsub:\n"
    assert cowfold("apply", sandbox).stdout == "applied a\n"
    assert (project / "a").read_text() == "one\ntwo\n"


@pytest.mark.parametrize("owner", [1000, 1234567])
def test_root_works_on_a_project_of_another_user(cowfold, owner):
    project = Project(cowfold, {"mine": "", "roots": "", "others": ""}, owner=owner)
    os.chown(project / "roots", 0, 0)
    os.chown(project / "others", 33, 33)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo x >> mine; rm roots; echo x >> others; mkdir d; ln -s x d/new")
    cowfold("apply", sandbox)
    assert {path: (project / path).lstat()[4:6] for path in project.tree()} == {
        "mine": (owner, owner), "others": (33, 33), "d": (owner, owner), "d/new": (owner, owner)}


@as_identity("user")
def test_a_user_is_told_to_copy_a_project_of_another_group(cowfold):
    project = Project(cowfold, {"a": "one\n"})
    for path in [project.path, project / "a"]:
        os.chown(path, -1, 100)
    edit = ["--project", project, "busybox", "sh", "-c", "echo two >> a"]
    assert "use --project-mode copy" in cowfold("run", *edit, expect=1).stderr
    cowfold("run", "--project-mode", "copy", *edit)


@every_identity
def test_overlay_shows_the_hosts_edits_at_the_next_idle_call(cowfold):
    project = Project(cowfold, {"saved": "old\n", "dir/gone": "", "tool": "#!/bin/sh\necho ran"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "cat saved tool; ls dir; ! cat dir/new; echo own > own")
    project.save("saved", "new\n")
    project.write({"dir/new": "added\n"})
    (project / "dir/gone").unlink()
    assert cowfold.exec(sandbox, "cat saved dir/* own") == "new\nadded\nown\n"
    (project / "tool").chmod(0o755)
    assert cowfold.exec(sandbox, "./tool") == "ran\n"


def mount_of(cowfold, sandbox):
    return cowfold.exec(sandbox, "grep ' /workspace ' /proc/self/mountinfo")


def test_a_busy_sandbox_keeps_its_mount_and_catches_up_later(cowfold):
    project = Project(cowfold, {"a": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "cat a; sleep 600 >/dev/null 2>&1 & echo $! > /tmp/pid")
    project.save("a", "new\n")
    cowfold.exec(sandbox, "test /proc/$(cat /tmp/pid)/cwd -ef /workspace")
    cowfold.exec(sandbox, "p=$(cat /tmp/pid); kill $p; while test -e /proc/$p; do :; done")
    assert cowfold.exec(sandbox, "cat a") == "new\n"
    assert str(cowfold.home) not in (cowfold.exec(sandbox, "cat /proc/self/mountinfo") if GVISOR
                                     else mount_of(cowfold, sandbox))


@as_identity("user")
def test_edits_show_where_the_host_cannot_be_watched(cowfold, machine):
    """Like a network filesystem, an overlay does not report every change."""
    project = Project(cowfold)
    layers = Project(cowfold, {"lower/d/e/f/a": "old\n", "upper/": None, "work/": None}, name="l")
    linux.mount("overlay", project.path, "overlay",
                options=f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work")
    sandbox = cowfold.create("--project", project)
    (keeper,) = machine.processes("cowfold-keeper")
    assert not any("inotify" in os.readlink(fd) for fd in os.scandir(f"/proc/{keeper.pid}/fd"))
    cowfold.exec(sandbox, "cat d/e/f/a")
    project.save("d/e/f/a", "new\n")
    assert cowfold.exec(sandbox, "cat d/e/f/a") == "new\n"
    subprocess.run(["umount", "--lazy", project], check=True)


@as_identity("root", "user")
def test_copy_pins_the_tree_also_across_a_restart(cowfold):
    project = Project(cowfold, {"a": "old\n", "link": Link("a")})
    project.sh("ln a twin; truncate -s 50G sparse; touch -d 2001-02-03 a")
    sandbox = cowfold.create("--project", project, "--project-mode", "copy")
    project.write({"a": "new\n", "b": ""})
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "cat link; ls; stat -c '%h %y' twin | cut -c-12") == \
        "old\na\nlink\nsparse\ntwin\n2 2001-02-03\n"
    assert changes(cowfold, sandbox) == {}


@as_identity("root", "user")
def test_a_mount_inside_the_project_is_named_and_other_modes_take_it(cowfold):
    project = Project(cowfold, {"disk/": None})
    linux.mount("tmpfs", project / "disk", "tmpfs", options="mode=755")
    project.write({"disk/a": "mounted\n", "disk/.env": "SECRET"})
    stderr = cowfold.refuse("run", "--project", project, "busybox", "true", expect=125)
    assert "'disk' in it is a mount" in stderr
    for mode in ["copy", "ro"]:
        assert cowfold.sh("cat disk/a disk/.env; true", "--project", project,
                          "--project-mode", mode) == "mounted\n"
    subprocess.run(["umount", project / "disk"], check=True)


def test_a_project_that_has_gone_refuses_commands_until_it_is_back(cowfold):
    project = Project(cowfold, {"a": "one\n"})
    other = Project(cowfold, {"a": "another\n"}, name="other")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo own > b")
    project.path.rename(cowfold.home / "moved")
    project.path.symlink_to(other)
    assert str(project) in cowfold.refuse("exec", sandbox, "cat", "a", expect=125)
    project.path.unlink()
    (cowfold.home / "moved").rename(project)
    assert cowfold.exec(sandbox, "cat a b") == "one\nown\n"


@every_identity
def test_volumes(cowfold):
    data = Project(cowfold, {"a": "one\n"}, name="da:ta, 1")
    out = cowfold.sh("""cat /deep/ro/a /file; touch /deep/ro/x || echo refused; rm /over/a
                        echo made > /rw/b""",
                     "-v", f"{data}:/deep/ro:RO", "-v", f"{data}/a:/file:ro",
                     "-v", f"{data}:/over:overlay", "-v", "da:ta, 1:/rw")
    assert out == "one\none\nrefused\n"
    assert {path: data for path, (_, data) in data.tree().items()} == {"a": b"one\n",
                                                                       "b": b"made\n"}


def test_a_refresh_finds_a_mount_that_the_sandbox_has_moved(cowfold):
    data = Project(cowfold, {"a": "one\n"}, name="data")
    sandbox = cowfold.create("-v", f"{data}:/tmp/outer/data:ro")
    cowfold.exec(sandbox, "mv /tmp/outer /tmp/moved")
    data.write({".env": "SECRET"})
    assert cowfold.exec(sandbox, "cat /tmp/outer/data/a /tmp/*/data/.env; ls /tmp/moved/data") == \
        "one\n"
    cowfold.exec(sandbox, "mv /tmp/outer /tmp/again; mkdir /tmp/outer; ln -s /proc /tmp/outer/data")
    data.write({".netrc": ""})
    assert "nothing may be mounted" in cowfold.refuse("exec", sandbox, "true", expect=125)


def test_a_mount_point_is_no_change_and_is_never_made_on_the_host(cowfold):
    project = Project(cowfold, {"a": ""})
    sandbox = cowfold.create("--project", project, "--cache", "npm:/workspace/web/node_modules")
    cowfold.exec(sandbox, "touch web/node_modules/x")
    assert changes(cowfold, sandbox) == {}
    stderr = cowfold.refuse("run", "--project", project, "--project-mode", "rw", "--cache",
                            "npm:/workspace/node_modules", "busybox", "true", expect=125)
    assert "make it on the host" in stderr
    assert set(project.tree()) == {"a"}


@every_identity
def test_a_cache_outlives_its_sandbox(cowfold):
    cowfold.sh("echo kept > /root/.npm/a", "--cache", "npm:/root/.npm")
    assert cowfold.sh("cat /c/a; touch /c/b || ls /other", "--cache", "npm:/c:ro",
                      "--cache", "pip:/other") == "kept\n"
    assert not (cowfold.store / "caches/npm/b").exists()


@as_identity("root", "user")
def test_a_writable_bind_cannot_plant_what_the_host_would_run(cowfold):
    project = Project(cowfold, {".git/hooks/pre-commit": "", ".git/config": "", "a": "",
                                ".git/modules/m/config": "", "sub/.mcp.json": "", "m/.git": "",
                                ".git/refs/heads/config": "", "scripts/push": "",
                                ".git/hooks/pre-push": Link("../../scripts/push")},
                      name="app.git/checkout")
    before = project.tree()
    attempts = ["echo x > .git/config", "echo x > .git/hooks/new", "rm .git/hooks/pre-commit",
                "echo x > .git/modules/m/config", "echo x > sub/.mcp.json", "rm sub/.mcp.json",
                "echo x > m/.git", "mv .git aside", "mv .git/hooks .git/old", "mv sub aside",
                "echo x > scripts/push", "mv scripts aside",
                *(f"chmod {who}+s a" + f" && test -{who} a" * GVISOR for who in "ug")]
    script = "".join(f"({each}) 2>/dev/null && echo '{each}'\n" for each in attempts)
    assert cowfold.sh(script + "touch .git/refs/heads/config", "--project", project,
                      "--project-mode", "rw") == ""
    assert project.tree() == before


def test_a_bind_gives_no_way_to_a_socket_or_fifo_in_it(cowfold):
    data = Project(cowfold, name="data")
    os.mkfifo(data / "fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(data / "app.sock"))
        assert cowfold.sh("stat -c %F /d/*", "-v", f"{data}:/d") == "regular empty file\n" * 2
        (cowfold.home / "link").symlink_to(data / "app.sock")
        assert "is a socket" in cowfold.refuse("run", "-v", "link:/s", "busybox", "true",
                                               expect=125)


@as_identity("root", "user")
def test_paths_that_no_sandbox_may_have(cowfold):
    (cowfold.home / "innocent").symlink_to("/etc")
    Project(cowfold, {"config.json": "{}"}, name=".config/cowfold")
    for path, cause in [("/", "system"), ("/etc", "system"), ("/usr/bin", "system"),
                        ("/proc/self", "system"), ("/var", "system"), ("innocent", "system"),
                        ("innocent/passwd", "system"), (".", "whole home"), ("~", "whole home"),
                        ("..", "whole home"), (cowfold.store, "own store"),
                        (cowfold.store / "layers", "own store"), (".config/cowfold", "own store"),
                        ("/etc/missing", "No such file")]:
        for option in [("--project", path), ("-v", f"{path}:/m:ro")]:
            assert cause in cowfold.refuse("run", *option, "busybox", "true", expect=125), option


def test_malformed_mounts(cowfold):
    Project(cowfold, {"file": "", ".env": ""}, name="d")
    Project(cowfold, name=".config")
    for options, cause in [
        (["-v", "d"], "not a valid mount"), (["-v", "d:relative"], "not a valid mount"),
        (["-v", "d:/m:y"], "not a valid mount"), (["-v", "d:/m:copy"], "not a valid mount"),
        (["-v", "d:/x/.."], "nothing may be"), (["-v", "d:/proc/sys"], "nothing may be"),
        (["-v", "d:/m", "--cache", "c:/m/"], "two mounts"),
        (["--project", "d", "-v", "d:/workspace"], "two mounts"),
        (["--project", "d/file"], "not a directory"), (["-v", "d/.env:/e"], "hidden file"),
        (["--cache", "../c:/m"], "cache name"), (["--cache", "c:/m:overlay"], "valid cache"),
        (["--hide", "../x"], "valid pattern"), (["--project-mode", "bind"], "overlay"),
        (["-v", ".config:/c:rw"], "would let the sandbox create"),
    ]:
        assert cause in cowfold.refuse("run", *options, "busybox", "true", expect=125), options
