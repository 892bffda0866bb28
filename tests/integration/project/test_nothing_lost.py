"""Ordinary steps after which one side's lines or commits could go without a word."""

import pytest

from harness import as_identity, wait_until
from harness.projects import GIT_IDENTITY as GIT
from harness.projects import Project, apply

pytestmark = as_identity("root", "user")

LINES = "".join(f"{n}\n" for n in range(20))
LOG = "git log --format=%s"
BUSY = "sleep 600 >/dev/null 2>&1 &"


def test_run_keeps_the_commits_that_it_does_not_apply(cowfold):
    project = Project(cowfold, {"a": "one\n"}).commit()
    job = ["run", "--project", project, "--apply", "**", "host", "sh", "-c"]
    cowfold(*job, "echo two > a; git status")
    assert cowfold("ls", "--json").json() == []
    stderr = cowfold(*job, f"echo three > a; {GIT} commit -qam inside").stderr
    (kept,) = cowfold("ls", "--json").json()
    assert f"kept the sandbox {kept['sandboxId']}" in stderr
    cowfold("apply", "--branch", "job", kept["sandboxId"])
    assert project.sh(f"cat a; {LOG} job") == "three\ninside\nfirst\n"


def test_a_file_that_moved_to_an_ignored_path_is_not_removed(cowfold):
    project = Project(cowfold, {".gitignore": "out\n", "old": "one two\n"}).commit()
    project.write({"notes": "precious\n"})
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "mkdir out; mv notes out/saved; echo two one > out/built; rm old")
    applied, refused = apply(cowfold, sandbox, "--skip-ignored", expect=1)
    assert (applied, set(refused)) == ({"old"}, {"notes"})
    assert (project / "notes").read_text() == "precious\n"
    assert apply(cowfold, sandbox, "--skip-ignored", "notes") == ({"notes"}, {})


def test_the_hosts_head_does_not_move_over_a_conflict(cowfold):
    project = Project(cowfold, {"a": "one\n"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"echo agent >> a; {GIT} commit -qam inside")
    project.sh("echo host >> a")
    assert set(apply(cowfold, sandbox, "--allow-unsafe", expect=1)[1]) == {".git", "a"}
    cowfold("sync", sandbox)
    assert set(apply(cowfold, sandbox, "--allow-unsafe", expect=1)[1]) == {".git", "a"}
    assert project.sh(LOG) == "first\n"
    cowfold.exec(sandbox, "sed -i '/^[<=>]/d' a")
    apply(cowfold, sandbox, "--allow-unsafe")
    assert project.sh(f"{LOG}; cat a") == "inside\nfirst\none\nagent\nhost\n"


@pytest.mark.parametrize("top", ["project", "linked"])
@pytest.mark.parametrize("busy", [False, True])
def test_after_a_sync_the_sandbox_has_the_hosts_commit(cowfold, top, busy):
    Project(cowfold, {"a": LINES}).commit().sh("git worktree add -q ../linked")
    project = Project(cowfold, name=top)
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "sed -i s/^1$/agent/ a; " + BUSY * busy)
    project.sh("sed -i s/^18$/host/ a; $GIT commit -qam host")
    assert cowfold.exec(sandbox, LOG) == "first\n"
    cowfold("sync", sandbox)
    assert cowfold.exec(sandbox, f"{LOG}; git diff --numstat") == "host\nfirst\n1\t1\ta\n"


def test_the_state_stays_while_the_hosts_version_is_only_beside_the_file(cowfold):
    project = Project(cowfold, {"a": "one\0"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "echo agent >> a")
    project.sh("echo host >> a; $GIT commit -qam host")
    cowfold("sync", sandbox)
    assert cowfold.exec(sandbox, f"ls; {LOG}") == "a\na.cowfold-host\nfirst\n"


def test_a_read_from_before_a_resume_does_not_erase_the_hosts_edit(cowfold, machine):
    project = Project(cowfold, {"a": "one\n", "b": "one\n"})
    options = ["--default-image", "host", "--project", project, "--resume"]
    first = cowfold.mcp(*options)
    first.sh("echo work > new")
    first.call("read_file", path="a")
    project.save("a", "one\nhost\n")
    first.process.kill()
    wait_until(lambda: not machine.processes(), "all have ended")
    second = cowfold.mcp(*options)
    assert "read it again" in second.refuse("write_file", path="a", content="two\n")["message"]
    assert second.call("read_file", path="a")["content"] == "one\nhost\n"
    for path in "a", "b", "new":
        second.call("write_file", path=path, content="two\n")


def test_a_sync_does_not_put_markers_within_markers(cowfold):
    project = Project(cowfold, {"a": LINES})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "sed -i s/^1$/agent/ a")
    for edit in "s/^1$/host/", "s/^18$/far/", "s/host/later/":
        project.sh(f"sed -i {edit} a")
        assert cowfold("sync", sandbox).stdout == "conflicted a\n"
        assert cowfold.exec(sandbox, "grep -c '^[<=>]' a") == "3\n"
    cowfold.exec(sandbox, "sed -i '/^[<=>]/d; /host/d' a")
    assert set(apply(cowfold, sandbox, expect=1)[1]) == {"a"}
    cowfold("sync", sandbox)
    cowfold.exec(sandbox, "sed -i '/^[<=>]/d' a")
    apply(cowfold, sandbox)
    assert project.sh("grep '[a-z]' a") == "agent\nlater\nfar\n"
