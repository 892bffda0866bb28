"""HEAD, refs and the index follow the host together, and commits come home whole or not at all."""

import os
import signal

import pytest

from harness import as_identity
from harness.projects import GIT_IDENTITY as GIT
from harness.projects import Project, apply, changes
from harness.waiting import settled

pytestmark = as_identity("root", "user")

LOG = "git log --format=%s"
LAST = "git show --name-status --format="
BUSY = "sleep 600 >/dev/null 2>&1 &"


def start(cowfold, *options, files=None, owner=None):
    project = Project(cowfold, files or {"a": "one\n", "b": "one\n"}, owner=owner).commit()
    return project, cowfold.create("--project", project, *options, image="host")


def host_commits(project, name="host"):
    project.sh(f"echo {name} > {name}; git add {name}; $GIT commit -qm {name}")


def branch(cowfold, sandbox, name):
    return cowfold("apply", "--json", "--branch", name, sandbox).json()


def test_the_state_follows_the_host_through_a_refreshed_index_and_a_snapshot(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, "touch a; git update-index --refresh; git describe --always --dirty")
    assert cowfold("diff", sandbox).stderr == ""
    host_commits(project)
    assert cowfold.exec(sandbox, f"{LOG}; git status --short") == "host\nfirst\n"
    cowfold("snapshot", "create", sandbox, "s")
    project.sh("git switch -qc other; git branch -qD main")
    host_commits(project, "later")
    project.sh("git gc -q")
    assert cowfold.exec(sandbox, f"git branch; {LOG}; git status --short") == \
        "* other\nlater\nhost\nfirst\n"
    assert apply(cowfold, sandbox) == (set(), {})


@pytest.mark.parametrize("meanwhile", ["nothing", "busy", "stop", "snapshot", "gc"])
def test_a_commit_never_undoes_the_hosts(cowfold, meanwhile):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, "echo new > new; git add new; " + BUSY * (meanwhile == "busy"))
    if meanwhile == "snapshot":
        cowfold("snapshot", "create", sandbox, "s")
    if meanwhile == "stop":
        cowfold("stop", sandbox)
    host_commits(project)
    project.sh("git gc -q --prune=now" if meanwhile == "gc" else "git tag host-tag")
    # The host's reflog shows at once, and its new objects perhaps only when nothing runs.
    check = "git fsck" + " --no-reflogs --no-dangling" * (meanwhile == "busy")
    assert cowfold.exec(sandbox, f"{GIT} commit -qm inside; {LAST}; {LOG}; git tag; {check}") == \
        "A\tnew\ninside\nfirst\n"


def test_the_state_stays_while_the_sandbox_has_an_older_version_of_a_file(cowfold):
    project, sandbox = start(cowfold, files={"a": "".join(f"{n}\n" for n in range(20))})
    cowfold.exec(sandbox, "sed -i s/^1$/agent/ a")
    project.sh("sed -i s/^18$/host/ a; $GIT commit -qam host")
    assert cowfold.exec(sandbox, f"{GIT} commit -qam inside; {LOG}") == "inside\nfirst\n"
    branch(cowfold, sandbox, "agent")
    project.sh("$GIT merge -q agent; grep -q agent a; grep -q host a")


@pytest.mark.parametrize("top", ["project", "linked"])
def test_the_state_follows_the_host_while_a_process_runs(cowfold, top):
    Project(cowfold, {"a": "one\n"}).commit().sh("git worktree add -qb side ../linked")
    project = Project(cowfold, name=top)
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"git status; {BUSY}")
    project.sh("git switch -qc team/work; echo two > a; git add a")
    host_commits(project)
    assert cowfold.exec(sandbox, f"git status -sb; {LOG}") == "## team/work\nhost\nfirst\n"
    assert cowfold("diff", sandbox).stderr == ""
    assert cowfold.exec(sandbox, f"touch new; git add .; {GIT} commit -qm inside; {LAST}") == \
        "A\tnew\n"
    host_commits(project, "later")
    assert cowfold.exec(sandbox, LOG) == "inside\nhost\nfirst\n"


def test_the_sandboxs_objects_hide_none_that_the_host_adds_later(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, "cd .git/objects; mkdir -p $(printf '%02x ' $(seq 0 255))")
    host_commits(project)
    assert cowfold.exec(sandbox, f"git fsck; {LOG}") == "host\nfirst\n"


def test_a_merge_that_the_host_begins_does_not_show_in_the_sandboxs_own_state(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, "echo new > new; git add new")
    project.sh("git switch -qc side; $GIT commit -q --allow-empty -m side; git switch -q main")
    project.sh("$GIT merge -q --no-ff --no-commit side 2>&1; touch .git/index.lock")
    assert cowfold.exec(sandbox, f"{GIT} commit -qm inside; {LOG}") == "inside\nfirst\n"


def test_a_repository_that_the_host_removes_leaves_nothing_behind(cowfold):
    project, sandbox = start(cowfold)
    project.sh("rm -rf .git")
    assert cowfold.exec(sandbox, "ls -A") == "a\nb\n"
    assert changes(cowfold, sandbox) == {}


@pytest.mark.parametrize("top", ["project", "linked"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_servers_sandbox_is_kept_for_a_commit_but_not_for_its_copy_of_the_state(
        cowfold, machine, top, killed):
    Project(cowfold, {"a": ""}).commit().sh("git worktree add -q ../linked")
    for script, kept in [("git status", 0), (f"{GIT} commit -q --allow-empty -m inside", 1)]:
        agent = cowfold.mcp("--project", top, "--default-image", "host")
        agent.sh(script)
        if killed:
            os.kill(machine.processes("cowfold-keeper")[0].pid, signal.SIGKILL)
        agent.close()
        assert not settled(lambda: machine.processes("cowfold-keeper"))
        assert len(cowfold("ls", "--json").json()) == kept


KINDS = {
    "clone": ("true", "project"),
    "worktree": ("git worktree add -qb other ../linked", "linked"),
    "submodule": ("git clone -q . ../l; git -c protocol.file.allow=always submodule -q add ../l l",
                  "project/l"),
    "sha256": ("git init -q --object-format=sha256 ../s; cd ../s; echo one > a; git add a; "
               "$GIT commit -qm first", "s"),
}


@pytest.mark.parametrize("kind, mode", zip(KINDS, ["copy", "overlay", "overlay", "overlay"]))
def test_commits_come_home_as_a_branch_and_then_whole(cowfold, kind, mode):
    Project(cowfold, {"a": "one\n"}).commit().sh(KINDS[kind][0])
    project = Project(cowfold, name=KINDS[kind][1])
    project.sh("""h=$(git rev-parse --git-path hooks)/reference-transaction
                  printf '#!/bin/sh\\ntouch %s/hook-ran\\n' "$HOME" > $h; chmod +x $h""")
    state = "git symbolic-ref HEAD; git rev-parse HEAD; cksum $(git rev-parse --git-path index) a"
    before = project.sh(state)
    sandbox = cowfold.create("--project", project, "--project-mode", mode, image="host")
    commit = f"{GIT} -c core.hooksPath=/ commit -qam"
    for name in ["two", "three"]:
        cowfold.exec(sandbox, f"echo {name} >> a; {commit} {name}")
        assert "records in '.git'" in cowfold("diff", sandbox).stderr
        reply = branch(cowfold, sandbox, "agent/work")
        assert (reply["commits"], reply["commit"]) == \
            (1, project.sh("git rev-parse agent/work").strip())
    assert project.sh(f"{LOG} agent/work; git fsck --strict") == "three\ntwo\nfirst\n"
    assert project.sh(state) == before and not (cowfold.home / "hook-ran").exists()
    project.sh("rm $(git rev-parse --git-path refs/heads/agent/work)")
    apply(cowfold, sandbox, "--allow-unsafe")
    assert project.sh(f"{LOG}; git status --short; git fsck") == "three\ntwo\nfirst\n"
    assert cowfold("diff", sandbox).stderr == ""


def test_a_branch_is_only_fast_forwarded_and_never_one_that_is_checked_out(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, f"{GIT} commit -q --allow-empty -m inside")
    project.sh("""git worktree add -qb busy ../busy
        git symbolic-ref refs/heads/alias refs/heads/main
        git worktree add -qb rebasing ../rebasing; git worktree add -q --detach ../unborn
        git -C ../unborn switch -q --orphan unborn
        git branch ahead $($GIT commit-tree -p HEAD -m ahead HEAD^{tree}); cd ../rebasing
        $GIT -c sequence.editor='sed -i s/pick/edit/' rebase -qi --root 2>&1""")
    before = project.sh("git for-each-ref")
    for name, cause in [("main", "checked out"), ("busy", "checked out"), ("unborn", "checked out"),
                        ("rebasing", "rebasing"), ("ahead", "has commits that"),
                        ("alias", "cannot be the name"), ("a..b", "cannot be the name"),
                        ("-f", "cannot be the name"), ("HEAD", "cannot be the name")]:
        assert cause in cowfold.refuse("apply", f"--branch={name}", sandbox), name
    assert project.sh("git for-each-ref") == before


def test_a_branch_names_unsafe_files_and_all_that_stays_behind(cowfold):
    project, sandbox = start(cowfold)
    project.write({"b": "the host's own edit\n", ".env": "SECRET"})
    cowfold.exec(sandbox, f"""set -e; git switch -qc side; {GIT} commit -q --allow-empty -m side
        git switch -q main; touch .envrc safe .env; ln -s /etc out; git add .envrc safe out .env
        {GIT} commit -qm one; git rm -q .envrc; {GIT} commit -qm two
        git init -q nested; {GIT} -C nested commit -q --allow-empty -m nested
        echo more >> a; touch loose""")
    reply = branch(cowfold, sandbox, "agent")
    assert {item["path"] for item in reply["unsafe"]} == {".envrc", "out", ".env"}
    assert set(reply["uncommitted"]) == {"a", "loose"}
    assert set(reply["left"]) == {"refs/heads/side", "nested/.git"}
    stderr = cowfold("apply", "--branch", "second", sandbox).stderr
    assert all(name in stderr for name in [".envrc", "loose", "refs/heads/side"])


def test_a_malformed_commit_does_not_reach_the_host(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, f"""set -e
        tree=$(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD^{{tree}}) | git mktree)
        git update-ref HEAD $({GIT} commit-tree -p HEAD -m bad $tree)""")
    before = project.tree()
    assert "do not pass git's checks" in cowfold.refuse("apply", "--branch", "agent", sandbox)
    assert project.tree() == before


def test_the_sandboxs_settings_start_no_program_when_its_commits_are_read(cowfold):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, f"""set -e; {GIT} commit -q --allow-empty -m inside
        git config filter.f.clean 'sed d'; git config filter.f.required true
        echo 'a filter=f' > .git/info/attributes; echo two > a; touch -d 2001-01-01 b
        touch -d 2037-01-01 a  # so git never trusts its times, however long these commands take
        git hash-object a | grep -q e69de29; git update-index --cacheinfo 100644,$(
            git hash-object -w a),a; {GIT} commit -qm emptied""")
    # Had the filter run, git would have found the file equal to its commit.
    assert branch(cowfold, sandbox, "agent")["uncommitted"] == ["a"]


def test_a_tool_brings_home_commits_from_an_image_with_no_git(cowfold):
    project = Project(cowfold, {"a": "one\n"}, owner=1234 if cowfold.identity.uid == 0 else None)
    project.path.parent.chmod(0o755)
    project.commit().sh("""cp -r .git .made; export GIT_DIR=.made
                           $GIT commit -q --allow-empty -m inside; mv .made made""")
    agent = cowfold.mcp("--project", project, "--allow-apply", "--default-image", "busybox")
    agent.sh("cp -rf made/objects made/refs .git/")
    assert agent.call("apply_changes", branch="agent")["commits"] == 1
    assert project.sh(f"{LOG} agent") == "inside\nfirst\n"
    assert {(project / path).lstat()[4:6] for path in project.tree()} == {(project.owner,) * 2}


@pytest.mark.parametrize("host", ["$GIT commit -q --allow-empty -m host", "git rm -q --cached b",
                                  "touch .git/index.lock"])
def test_allow_unsafe_moves_nothing_of_a_state_that_the_host_has_changed(cowfold, host):
    project, sandbox = start(cowfold)
    cowfold.exec(sandbox, f"git switch -qc work; echo two > a; {GIT} commit -qam inside")
    project.sh(host)
    state = "cat .git/HEAD .git/logs/HEAD; git for-each-ref; cksum .git/index; find -name '*.lock'"
    before = project.sh(state)
    applied, refused = apply(cowfold, sandbox, "--allow-unsafe", expect=1)
    assert (applied, set(refused)) == ({"a"}, {".git"})
    assert project.sh(state) == before


def test_allow_unsafe_moves_all_of_the_state_and_spares_other_worktrees(cowfold):
    project = Project(cowfold, {"a": "one\n", "key": "SECRET"}).commit()
    project.sh("git worktree add -qb busy ../busy; $GIT -C ../busy commit -q --allow-empty -m busy")
    sandbox = cowfold.create("--project", project, "--hide", "key", image="host")
    cowfold.exec(sandbox, f"""set -e; echo two > a; {GIT} commit -qam inside; git gc -q
        git update-ref refs/heads/busy HEAD; rm -r .git/worktrees""")
    cowfold.exec(sandbox, "git branch busy-was busy@{1}")
    project.sh("git status; touch a; git status; git update-ref refs/remotes/origin/new HEAD")
    assert "another worktree" in apply(cowfold, sandbox, "--allow-unsafe", expect=1)[1][".git"]
    cowfold.exec(sandbox, "git branch -f busy busy-was")
    apply(cowfold, sandbox, "--allow-unsafe", ".git/HEAD")
    assert project.sh(f"{LOG}; git ls-files -v; git status -s; git -C ../busy log -1 --format=%s") \
        == "inside\nfirst\nH a\nH key\nbusy\n"


def test_a_repository_made_inside_is_applied_with_its_commits(cowfold):
    project = Project(cowfold, {"a": "one\n"})
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"git init -q; git add a; {GIT} commit -qm inside")
    assert "not the top of a git" in cowfold.refuse("apply", "--branch", "agent", sandbox)
    apply(cowfold, sandbox, "--allow-unsafe")
    assert project.sh(f"{LOG}; git status --short") == "inside\n"


@pytest.mark.parametrize("mode", ["overlay", "rw"])
def test_an_index_refresh_is_no_write_but_staging_is(cowfold, mode):
    project = Project(cowfold, {"a": "one\n", "out": ""}).commit()
    job = ["run", "--project", project, "--project-mode", mode, "--only-write", "out", "host",
           "sh", "-c"]
    cowfold(*job, "touch -d 2001-01-01 out; git update-index --refresh")
    assert ".git/index" in cowfold(*job, "git rm -q --cached a", expect=None).stderr


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_a_report_leaves_out_what_the_hosts_git_did(cowfold, mode):
    project, sandbox = start(cowfold, "--project-mode", mode)
    project.sh("git branch doomed")
    cowfold.exec(sandbox, "git branch inside")
    project.sh("git branch outside; git branch -qD doomed")
    host_commits(project)
    changes = cowfold("report", sandbox).json()["changes"]
    assert {(each["kind"], each["path"]) for each in changes if "/logs/" not in each["path"]} == \
        {("added", ".git/refs/heads/inside")}


def test_a_commit_on_the_host_during_a_job_is_not_the_jobs_write(cowfold):
    project = Project(cowfold, {"a": "one\n"}).commit()
    job = cowfold.spawn("run", "-i", "--project", project, "--only-write", "out", "host",
                        "sh", "-c", "echo ready; read line")
    assert job.stdout.readline() == b"ready\n"
    project.sh("git branch outside")
    host_commits(project)
    _, errors = job.communicate(b"\n", timeout=60)
    assert job.returncode == 0, errors
