"""`cowfold apply`: the host's edits are never lost, and nothing it would run arrives unasked."""

import os
import signal

import pytest

from harness import as_identity, every_identity, wait_until
from harness.projects import GIT_IDENTITY, Link, Project, apply, changes
from harness.tracing import stopped_at

layered = pytest.mark.parametrize("mode", ["overlay", "copy"])
BUSY = "sleep 600 >/dev/null 2>&1 &"


@layered
@pytest.mark.parametrize("then", ["nothing", "refresh", "restart", "busy"])
def test_what_the_host_changed_too_is_a_conflict(cowfold, mode, then):
    names = ["edited", "saved", "backdated", "removed", "deleted", "chmodded", "fine", "tree/a",
             "swapped/a", "spare/a"]
    project = Project(cowfold, {name: f"old {name}\n" for name in names})
    sandbox = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(sandbox, """for f in edited saved backdated removed chmodded fine swapped/a both
                             do echo sandbox > $f; done; rm -r deleted tree
                          """ + BUSY * (then == "busy"))
    if then == "restart":
        cowfold("stop", sandbox)
    project.write({"edited": "host\n", "deleted": "host\n", "both": "host\n", "tree/new": "host\n"})
    project.save("saved", "host\n")
    project.sh("""touch -r backdated time; echo OLD backdated > backdated; touch -r time backdated
                  rm time removed; chmod +x chmodded; mv swapped aside; mv spare swapped""")
    if then != "nothing":
        # Saving by rename makes a file that is younger than the host's edit.
        cowfold.exec(sandbox, "sed -i s/sand/Sand/ edited removed both")
    conflicts = {"edited", "saved", "backdated", "removed", "deleted", "chmodded", "swapped/a",
                 "both"} | ({"tree/new"} if mode == "overlay" else set())
    assert {path for path, kind in changes(cowfold, sandbox).items() if "!" in kind} == conflicts
    expected = {**project.tree(), "fine": (0o100644, b"sandbox\n")}
    del expected["tree/a"]
    applied, refused = apply(cowfold, sandbox, expect=1)
    assert (applied, set(refused)) == ({"fine", "tree/a"}, conflicts)
    assert all(reason.startswith("conflict") for reason in refused.values())
    assert project.tree() == expected


def test_an_edit_that_the_sandbox_saw_is_no_conflict(cowfold):
    project = Project(cowfold, {"a": "", "gone": ""})
    server = cowfold.mcp("--project", project, "--default-image", "busybox", "--allow-apply")
    for round in range(20):
        with open(project / "a", "a") as file:
            file.write("host\n")
        server.sh("echo sandbox >> a")
        assert server.call("apply_changes") == {"applied": ["a"], "refused": []}
    assert (project / "a").read_text() == "host\nsandbox\n" * 20
    (project / "gone").unlink()
    server.sh("touch gone")
    assert server.call("apply_changes")["applied"] == ["gone"]


def test_an_edit_in_the_same_tick_as_the_refresh_is_still_a_conflict(cowfold):
    project = Project(cowfold, {str(name): "" for name in range(30)})
    server = cowfold.mcp("--project", project, "--default-image", "busybox")
    for name in range(30):
        server.call("write_file", path=str(name), content="sandbox")
        with open(project / str(name), "w") as file:
            file.write("host")
    assert [change["conflict"] for change in server.call("list_changes")["changes"]] == [True] * 30


def test_a_pinned_original_clears_a_file_that_only_one_side_really_changed(cowfold):
    project = Project(cowfold, {"rewritten": "old\n", "touched": "old\n"})
    sandbox = cowfold.create("--project", project, "--project-mode", "copy")
    cowfold.exec(sandbox, "echo old > rewritten; echo new > touched")
    project.write({"rewritten": "host\n", "touched": "old\n"})
    assert changes(cowfold, sandbox) == {"touched": "modified"}


@every_identity
def test_after_an_apply_the_hosts_files_show_again(cowfold):
    project = Project(cowfold, {"a": "old\n", "gone": "", "redone/x": "", "redone/.env": "SECRET"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, """echo new > a; rm -r gone redone; mkdir redone new
                             echo new | tee redone/y new/z > unapplied""")
    apply(cowfold, sandbox, "a", "gone", "redone", "new")
    project.write(dict.fromkeys(["a", "gone", "redone/y", "new/z"], "host\n"))
    assert changes(cowfold, sandbox) == {"unapplied": "added"}
    assert cowfold.exec(sandbox, "cat a gone redone/y new/z unapplied; ls -A redone") == \
        "host\n" * 4 + "new\ny\n"
    upper = cowfold.store / "sandboxes" / sandbox / "state/mounts/project/upper"
    assert os.listdir(upper) == ["unapplied"]


@layered
def test_a_busy_sandbox_can_apply_again_and_again(cowfold, mode):
    project = Project(cowfold, {"a": "old\n"})
    sandbox = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(sandbox, f"echo new > a; mkdir -p d/e; touch d/e/f d/g; {BUSY}")
    assert apply(cowfold, sandbox)[0] == {"a", "d/e/f", "d/g"}
    cowfold.exec(sandbox, "echo old > a; rm -r d/e; mv d/g d/h")
    assert apply(cowfold, sandbox)[0] == {"a", "d/e/f", "d/g", "d/h"}
    assert set(project.tree()) == {"a", "d", "d/h"}
    cowfold.exec(sandbox, "rm d/h")
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "ls d; cat a") == "old\n"
    assert changes(cowfold, sandbox) == {"d/h": "deleted"}


def test_work_goes_on_after_the_user_has_applied_the_patch_with_git(cowfold):
    project = Project(cowfold, {"a": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo one >> a")
    project.sh("git apply", input=cowfold("diff", "--patch", sandbox).raw)
    cowfold.exec(sandbox, "echo two >> a")
    assert changes(cowfold, sandbox) == {"a": "modified"}


def test_paths_and_globs_choose_what_is_applied(cowfold):
    project = Project(cowfold)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "mkdir -p dist/js s; touch dist/js/a.js dist/js/a.map s/b '[id]' ./-n")
    assert apply(cowfold, sandbox, "dist/**/*.js", "[id]", "--", "-n")[0] == \
        {"dist/js/a.js", "[id]", "-n"}
    assert set(project.tree()) == {"dist", "dist/js", "dist/js/a.js", "[id]", "-n"}
    refusal = cowfold.refuse("apply", sandbox, "typo")
    assert "'typo': no change matches" in refusal and "sync" not in refusal
    assert "'typo' matches no change" in cowfold("diff", sandbox, "typo").stderr


HAZARDS = {
    ".git/hooks/pre-commit": "touch $f", ".git/config": "echo >> $f", "a/b/.GiT/config": "touch $f",
    "c/.git": "touch $f", ".git./config": "touch $f", ".mcp.json": "rm $f",
    "web/.MCP.json": "touch $f", ".vscode/tasks.json": "touch $f", ".husky/pre-push": "touch $f",
    ".claude/settings.json": "touch $f", ".envrc": "touch $f", "tools/hooks/x": "touch $f",
    "bare/HEAD": "touch $f", "setuid": "touch $f; chmod u+s $f", "setgid": "touch $f; chmod g+s $f",
    "absolute": "ln -s /etc $f", "d/up": "ln -s ../.. $f", "late": "ln -s here/.. $f",
    "through": "ln -s hosts-own/x $f", "into": "ln -s .git/hooks $f", "e/.vscode": "ln -s .. $f",
    "scripts/push": "touch $f", "team.ini": "touch $f", "editor/tasks.json": "touch $f",
}


@as_identity("root", "user")
def test_what_the_host_would_run_is_refused_by_name_until_a_person_insists(cowfold):
    project = Project(cowfold, {".mcp.json": "{}", "hosts-own": Link("/tmp")}).commit()
    project.sh("""git config core.hooksPath tools/hooks; git config include.path ../team.ini
                  ln -s ../../scripts/push .git/hooks/pre-push; ln -s editor .zed""")
    sandbox = cowfold.create("--project", project)
    before = project.tree()
    cowfold.exec(sandbox, "set -e; ln -s . here; touch .gitignore; " + "; ".join(
        f"f={path}; mkdir -p $(dirname $f); {make}" for path, make in HAZARDS.items()))
    applied, refused = apply(cowfold, sandbox, expect=1)
    assert (applied, set(refused)) == ({"here", ".gitignore"}, set(HAZARDS))
    assert all(reason.startswith("unsafe") for reason in refused.values())
    assert {path: entry for path, entry in project.tree().items() if path not in applied} == before
    assert apply(cowfold, sandbox, "--allow-unsafe")[0] == set(HAZARDS)


@pytest.mark.parametrize("setting", [
    "\ufeff[core] hooksPath = my tools", "[CORE]\r\n  HOOKSPATH=my tools \t\r\n",
    "[core]\nhooksPath = my tools # ours", '[core]\nhooksPath = "my "tools;ours',
    "[core]\nhooksPath = ~/project/my tools"])
def test_the_directory_of_hooks_is_known_however_git_is_told(cowfold, setting):
    project = Project(cowfold, {"my tools/a": ""}).commit()
    project.write({".git/config": setting})
    assert project.sh("git config --path core.hooksPath").endswith("my tools\n")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "touch fine 'my tools/pre-push'")
    applied, refused = apply(cowfold, sandbox, expect=1)
    assert (applied, set(refused)) == ({"fine"}, {"my tools/pre-push"})


@pytest.mark.parametrize("edit", ["rm current", "ln -sfn test current"])
def test_a_secret_is_not_laid_bare_by_changing_a_link_on_the_way(cowfold, edit):
    project = Project(cowfold, {".env": Link("current/keys"), "current": Link("live"),
                                "live/keys": "secret", "test/": None})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, edit)
    assert "hidden link" in apply(cowfold, sandbox, expect=1)[1]["current"]
    assert "secret" not in cowfold.exec(sandbox, "cat live/keys 2>&1; true")


def test_commits_stay_in_the_sandbox_unless_a_person_asks_for_them(cowfold):
    project = Project(cowfold, {"a": "old\n"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"echo new > a; {GIT_IDENTITY} commit -qam second")
    applied, refused = apply(cowfold, sandbox)
    assert (applied, set(refused)) == ({"a"}, {".git"})
    assert project.sh("git log --format=%s") == "first\n"
    apply(cowfold, sandbox, "--allow-unsafe", ".git")
    assert project.sh("git log --format=%s; git status --short") == "second\nfirst\n"


@pytest.mark.parametrize("victim", ["client", "keeper"])
def test_an_interrupted_apply_leaves_whole_files_and_can_be_run_again(cowfold, machine, victim):
    names = [str(name) for name in range(1000, 1040)]
    project = Project(cowfold, dict.fromkeys(names, "old\n"))
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "for f in *; do echo new > $f; done")
    (keeper,) = machine.processes("cowfold-keeper")
    with stopped_at(machine, "/^renameat", lambda: cowfold.spawn("apply", sandbox)) as client:
        os.kill(client.pid if victim == "client" else keeper.pid, signal.SIGKILL)
        wait_until(lambda: len(machine.processes("cowfold-keeper")) == (victim == "client"),
                   "the apply to stop")
    assert {(project / name).read_text() for name in names} == {"old\n", "new\n"}
    apply(cowfold, sandbox)
    assert project.tree() == dict.fromkeys(names, (0o100644, b"new\n"))


def test_edits_made_while_an_apply_runs_are_refused_and_kept(cowfold, machine):
    names = [str(name) for name in range(1000, 1030)]
    project = Project(cowfold, dict.fromkeys(names + ["host", "sandbox"], "old\n"))
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "for f in *; do echo new > $f; done")
    upper = cowfold.store / "sandboxes" / sandbox / "state/mounts/project/upper"
    with stopped_at(machine, "fchmod", lambda: cowfold.spawn("apply", sandbox)) as client:
        (upper / "sandbox").write_text("two\n")
        project.write({"host": "edited\n"})
    stderr = client.communicate()[1].decode()
    assert "'host': conflict" in stderr and "'sandbox': the sandbox changed it" in stderr
    assert [(project / name).read_text() for name in ["host", "sandbox"]] == ["edited\n", "old\n"]


@pytest.mark.parametrize("mode, identity", [("overlay", "root"), ("copy", "user")],
                         indirect=["identity"])
def test_a_fork_applies_its_own_changes_and_those_of_its_snapshots(cowfold, mode):
    project = Project(cowfold, dict.fromkeys(["a", "gone", "clash", "dir/x", ".env"], "old\n"))
    options = ["--project", project, "--project-mode", mode]
    sandbox = cowfold.create(*options)
    cowfold.exec(sandbox, "echo one > clash; rm -r gone dir; mkdir dir; touch dir/y dir/z")
    cowfold("snapshot", "create", sandbox, "idle")
    project.write({"clash": "host\n"})
    cowfold.exec(sandbox, f"rm dir/z; echo two > a; echo two > clash; {BUSY}")
    cowfold("snapshot", "create", sandbox, "busy")
    fork = cowfold.create(*options, image="snapshot:busy")
    assert cowfold.exec(fork, "echo three >> a; cat a; ls -A . dir") == \
        "two\nthree\n.:\na\nclash\ndir\n\ndir:\ny\n"
    assert changes(cowfold, fork) == {"a": "modified", "clash": "modified!", "gone": "deleted",
                                      "dir/x": "deleted", "dir/y": "added"}
    apply(cowfold, fork, expect=1)
    assert {path: data for path, (_, data) in project.tree().items()} == {
        "a": b"two\nthree\n", "clash": b"host\n", "dir": None, "dir/y": b"", ".env": b"old\n"}
    assert cowfold.exec(fork, "cat a") == "two\nthree\n"
    assert changes(cowfold, fork) == {"clash": "modified!"}
    assert changes(cowfold, sandbox) == {"a": "modified!", "clash": "modified!"}


def test_a_full_disk_refuses_the_file_and_keeps_the_old_one(cowfold):
    project = Project(cowfold)
    project.sh(f"mount -t tmpfs -o size=64k,mode=755 tmpfs {project}")
    project.write({"big": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "seq 99999 > big; echo fits > small")
    applied, refused = apply(cowfold, sandbox, expect=1)
    assert applied == {"small"} and "No space" in refused["big"]
    assert set(project.tree()) == {"big", "small"} and (project / "big").read_text() == "old\n"
    project.sh(f"umount --lazy {project}")


def test_of_two_sandboxes_the_second_to_apply_meets_a_conflict(cowfold):
    project = Project(cowfold, {str(name): "old\n" for name in range(50)})
    sandboxes = [cowfold.create("--project", project) for _ in range(2)]
    for sandbox in sandboxes:
        cowfold.exec(sandbox, f"for f in *; do echo {sandbox} > $f; done")
    clients = [cowfold.spawn("apply", sandbox) for sandbox in sandboxes]
    assert sorted(client.wait() for client in clients) == [0, 1]
    assert len(set(project.tree().values())) == 1
