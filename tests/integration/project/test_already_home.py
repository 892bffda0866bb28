"""What has reached the host, by whichever way, is no longer the sandbox's to bring."""

import pytest

from harness import as_identity
from harness.projects import GIT_IDENTITY as GIT
from harness.projects import Project, apply, changes
from harness.waiting import settled

pytestmark = as_identity("root", "user")


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_an_applied_edit_of_a_tracked_secret_stays_and_is_no_change(cowfold, mode):
    project = Project(cowfold, {".env.test": "one\n"}).commit()
    sandbox = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(sandbox, "echo two > .env.test")
    assert apply(cowfold, sandbox) == ({".env.test"}, {})
    for step in "true", "echo SECRET > .env.test":
        project.sh(step)
        cowfold("stop", sandbox)
        assert cowfold.exec(sandbox, "cat .env.test") == "two\n"
        assert changes(cowfold, sandbox) == {}
    cowfold.exec(sandbox, "echo three > .env.test")
    assert set(apply(cowfold, sandbox, expect=1)[1]) == {".env.test"}


def test_such_an_edit_can_still_be_committed(cowfold):
    project = Project(cowfold, {".env.test": "one\n"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "echo two > .env.test")
    apply(cowfold, sandbox)
    assert cowfold.exec(sandbox, f"{GIT} commit -qam two; git show HEAD:.env.test") == "two\n"


def test_a_merge_that_came_home_in_a_patch_is_no_change(cowfold):
    project = Project(cowfold, {"a": "1\n2\n3\n4\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "sed -i s/1/agent/ a")
    project.sh("sed -i s/4/host/ a")
    project.sh("git apply", input=cowfold("diff", "--patch", sandbox).raw)
    assert changes(cowfold, sandbox) == {}
    assert apply(cowfold, sandbox) == (set(), {})
    assert cowfold.exec(sandbox, "cat a") == "agent\n2\n3\nhost\n"


@pytest.mark.parametrize("top, mode", [("project", "copy"), ("linked", "overlay")])
def test_commits_are_named_only_while_the_host_lacks_something(cowfold, top, mode):
    def is_named():
        return "records in '.git'" in cowfold("diff", sandbox).stderr

    Project(cowfold, {"a": "one\n"}).commit().sh("git worktree add -q ../linked")
    project = Project(cowfold, name=top)
    sandbox = cowfold.create("--project", project, "--project-mode", mode, image="host")
    commit = f"{GIT} commit -q --allow-empty -am"
    cowfold.exec(sandbox, f"git switch -qc work; echo two > a; {commit} inside")
    assert is_named()
    cowfold("apply", "--branch", "agent", sandbox)
    assert not is_named()
    assert cowfold("apply", sandbox).stderr == ""
    for step, undo in [
            ("echo staged > a; git add a; echo two > a", "git reset -q"),
            (f"git switch -qc side; {commit} side; git switch -q work", "git branch -f side"),
            (f"echo more >> a; {GIT} stash -q", "git stash drop -q")]:
        cowfold.exec(sandbox, step)
        assert is_named(), step
        cowfold.exec(sandbox, undo)
        assert not is_named(), undo
    project.sh("git branch -qD agent")
    assert is_named()


def test_a_sandbox_whose_commits_came_home_is_not_kept(cowfold, machine):
    project = Project(cowfold, {"a": "one\n"}).commit()
    agent = cowfold.mcp("--project", project, "--default-image", "host", "--allow-apply")
    agent.sh(f"echo two > a; {GIT} commit -qam inside")
    agent.call("apply_changes", branch="agent")
    project.sh("git merge -q agent")
    agent.close()
    assert not settled(lambda: machine.processes("cowfold-keeper"))
    assert cowfold("ls", "--json").json() == []
