"""The five git tools, with the host image's git."""

import re

import pytest

from harness import every_identity
from harness.archives import busybox_layer, file, layer, oci_archive

pytestmark = pytest.mark.images()


@pytest.fixture
def server(cowfold):
    return cowfold.mcp("--default-image", "host")


@pytest.fixture
def repository(server):
    """A server whose workspace has one commit, of the files a and b."""
    server.call("git_init")
    server.sh("echo one >a; echo one >b")
    assert server.call("git_commit", message="First")["success"] is True
    return server


@every_identity
def test_defaults(repository):
    status = repository.call("git_status")
    assert "On branch main" in status["status"] and "nothing to commit" in status["status"]
    assert status["exitCode"] == 0
    (commit,) = repository.call("git_log")["commits"]
    assert repository.sh("git rev-parse --short HEAD").strip() == commit["hash"]
    assert commit["message"] == "First" and "AI Agent" in commit["author"]
    assert re.search(r"\d{4}", commit["date"])
    assert repository.sh("git log --format=%ae") == "agent@mcp.local\n"


def test_init_options(server):
    result = server.call("git_init", initialBranch="trunk", userName="-A B", userEmail="a@b.test")
    assert result["initialized"] is True and "Initialized" in result["stdout"]
    script = "git branch --show-current; git config user.name; git config user.email"
    assert server.sh(script) == "trunk\n-A B\na@b.test\n"


def test_diff(repository):
    repository.sh("echo staged >a; git add a; echo unstaged >b")

    def added(**arguments):
        return re.findall(r"^\+(\w+)", repository.call("git_diff", **arguments)["diff"], re.M)

    assert added() == added(file="b") == added(file="/workspace/b") == ["unstaged"]
    assert added(cached=True) == ["staged"]
    assert added(file="a") == []


def test_commit_chosen_files_as_another_author(repository):
    repository.sh("echo two >a; echo two >b")
    result = repository.call("git_commit", message="Second", addFiles='["a"]', authorName="Other",
                             authorEmail="other@example.test")
    assert (result["success"], result["exitCode"]) == (True, 0) and "Second" in result["output"]
    shown = repository.sh("git show --name-only --format='%an %ae'")
    assert shown.split() == ["Other", "other@example.test", "a"]


def test_commit_only_what_is_staged(repository):
    repository.sh("echo two >a; git add a; echo two >b")
    assert repository.call("git_commit", message="Staged", addFiles=[])["success"] is True
    assert repository.sh("git show --name-only --format=") == "a\n"


def test_a_file_that_cannot_be_staged_commits_nothing(repository):
    repository.sh("echo two >a; git add a")
    result = repository.call("git_commit", message="Never", addFiles=["missing"])
    assert result["success"] is False and "missing" in result["stderr"]
    repository.refuse("git_commit", message="Never", addFiles=["../etc/passwd"])
    assert len(repository.call("git_log")["commits"]) == 1


def test_clone(repository):
    repository.sh("git switch -qc topic; git commit -q --allow-empty -m Second; git switch -q main;"
                  "git clone -q --bare . /tmp/origin.git; rm -rf .git a b")
    url = "file:///tmp/origin.git"
    assert repository.call("git_clone", url=url, dir=".", branch="topic", depth=1)["success"]
    assert [commit["message"] for commit in repository.call("git_log")["commits"]] == ["Second"]
    assert repository.call("git_clone", url=url)["success"] is True
    assert repository.sh("git -C origin log --format=%s") == "First\n"

    repository.refuse("git_clone", url=url, dir="../outside")
    failed = repository.call("git_clone", url="--upload-pack=touch /tmp/ran", dir="other")
    assert failed["success"] is False and "does not exist" in failed["stderr"]


def test_nothing_to_commit_is_a_result(repository):
    result = repository.call("git_commit", message="Empty")
    assert (result["success"], result["exitCode"]) == (False, 1)
    assert "nothing to commit" in result["output"]


def test_log_is_newest_first_and_bounded(repository):
    repository.sh("for n in $(seq 12); do git commit -q --allow-empty -m $n; done")
    assert len(repository.call("git_log")["commits"]) == 10
    commits = repository.call("git_log", maxCount=2)["commits"]
    assert [commit["message"] for commit in commits] == ["12", "11"]


def test_arguments_never_reach_a_shell_or_become_options(repository):
    message = "--amend $(touch /tmp/ran) `touch /tmp/ran` '\"|; é \x1f"
    repository.call("write_file", path="--force", content="x")
    assert repository.call("git_commit", message=message + "!", addFiles=["--force"])["success"]
    assert [commit["message"] for commit in repository.call("git_log")["commits"]] == [
        message + "!", "First"]
    repository.call_raw("git_diff", {"file": "--output=/tmp/ran"})
    repository.call_raw("git_init", {"initialBranch": "x; touch /tmp/ran"})
    assert repository.sh("ls /tmp; git ls-files") == "--force\na\nb\n"


def test_the_workspace_is_a_safe_directory(repository):
    repository.sh("chown -R 1234 /workspace")
    assert repository.call("git_status")["exitCode"] == 0


def test_outside_a_repository(server):
    for tool in ["git_status", "git_diff", "git_log"]:
        result = server.call(tool)
        assert result["exitCode"] != 0 and "not a git repository" in result["stderr"].lower()


@pytest.mark.images("busybox")
def test_an_image_without_git_says_so(cowfold):
    server = cowfold.mcp("--default-image", "busybox")
    assert "git" in server.refuse("git_status")["message"]


@pytest.fixture
def with_apk(cowfold, tmp_path):
    """An image "alpine" whose package manager installs a git that says how it was installed."""
    apk = """#!/bin/sh
printf '#!/bin/sh\\necho %s\\n' "$*" >/bin/git && chmod +x /bin/git"""
    layers = [busybox_layer(), layer(file("bin/apk", apk, 0o755))]
    cowfold("image", "import", oci_archive(tmp_path / "alpine.tar", layers), "alpine")


@pytest.mark.usefixtures("with_apk")
def test_missing_git_is_installed_when_the_network_allows(cowfold):
    status = cowfold.mcp("--default-image", "alpine").call("git_status")["status"]
    assert status == "add --no-cache git\n"
    offline = cowfold.mcp("--default-image", "alpine", "--network", "none")
    assert "network" in offline.refuse("git_status")["message"]
