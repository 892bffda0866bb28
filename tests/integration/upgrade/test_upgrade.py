"""What the last release stored, and the keepers that it started, work with this build.

The file `release` names that commit, and `make fixtures` builds it from the history.
"""

import contextlib
import os
import shutil
import signal
import urllib.request
from pathlib import Path

import pytest

from harness import as_identity, wait_until
from harness.projects import Project, apply, changes
from harness.registry import Registry
from harness.session import FIXTURES
from harness.terminal import shell

pytestmark = [pytest.mark.images(), as_identity("root", "user")]

COMMIT = Path(__file__).with_name("release").read_text().strip()
FILES = {"kept": "kept\n", "edited": "old\n", "removed": "old\n", "both": "old\n", ".env": "secret"}
EDITS = "echo new >edited; echo ours >both; rm removed; echo new >added"
CHANGES = {"added": "added", "both": "modified", "edited": "modified", "removed": "deleted"}


@pytest.fixture(scope="session")
def release(session):
    """The release's cowfold, beside its helpers, where every identity can run it."""
    built = FIXTURES / f"release-{COMMIT}"
    if not built.exists():
        pytest.skip(f"{built} is missing: run `make fixtures` in a clone with its whole history")
    return shutil.copytree(built, session.dir / "release", dirs_exist_ok=True) / "cowfold"


@pytest.fixture
def before_upgrade(cowfold, session, release):
    """Within `with before_upgrade:`, `cowfold` is the release, which has imported busybox."""
    @contextlib.contextmanager
    def using_release():
        current, cowfold.binary = cowfold.binary, release
        try:
            cowfold("image", "import", session.archive("busybox"), "busybox")
            yield
        finally:
            cowfold.binary = current

    if cowfold.identity.uid:
        cowfold.delegate_cgroups()
    return using_release()


@pytest.fixture
def project(cowfold):
    return Project(cowfold, FILES)


@pytest.fixture
def old_keeper(cowfold, machine, project, release, before_upgrade):
    """Has the release start "dev". Returns a check that the very same keeper still serves it."""
    def keepers():
        return [(each.pid, os.readlink(f"/proc/{each.pid}/exe"))
                for each in machine.processes("cowfold-keeper")]

    with before_upgrade:
        cowfold.create("--name", "dev", "--project", project, "-e", "KEPT=yes", "-m", "128m")
    ((pid, program),) = keepers()
    assert program == str(release)
    return lambda: keepers() == [(pid, program)]


def assert_holds(new, old):
    """Output may gain keys in an upgrade, but what it said before it must still say."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        assert len(new) == len(old), (new, old)
        for pair in zip(new, old):
            assert_holds(*pair)
    else:
        assert new == old


def descriptions(cowfold):
    return [cowfold(*command, "--json").json() for command in [
        ["image", "ls"], ["image", "inspect", "busybox"], ["snapshot", "ls"], ["ls"],
        ["inspect", "dev"]]]


def test_a_store_opens_whole(cowfold, machine, project, before_upgrade):
    cache = ["--cache", "packages:/cache"]
    with before_upgrade:
        cowfold.create("--name", "dev", "--label", "team=a", "--project", project, *cache,
                       "-e", "KEPT=yes", "-m", "32m")
        cowfold.exec("dev", "echo first >edited; echo tool >/etc/tool; chown 7:8 /etc/tool;"
                            "rm /bin/vi; echo cached >/cache/file")
        cowfold("snapshot", "create", "dev", "first")
        cowfold.exec("dev", EDITS)
        cowfold("stop", "dev")
        wait_until(lambda: cowfold("snapshot", "ls", "--json").json()[0]["durable"], "it is synced")
        described = descriptions(cowfold)
    wait_until(lambda: not machine.processes(), "the release has ended")
    project.write({"both": "theirs\n"})

    # Whatever the new build took for rubbish would go here.
    assert cowfold("gc").stdout == ""
    cowfold("image", "prune")
    assert_holds(descriptions(cowfold), described)

    assert cowfold.sh("cat /cache/file", *cache) == "cached\n"
    look = "test ! -L /bin/vi && test ! -s .env && stat -c %u:%g /etc/tool && echo $KEPT $(cat *)"
    assert cowfold.sh(look, image="snapshot:first") == "7:8\nyes theirs first kept old\n"
    assert cowfold.exec("dev", look) == "7:8\nyes new ours new kept\n"
    assert cowfold.exec("dev", "cat /cache/file") == "cached\n"
    cowfold.exec("dev", "dd if=/dev/zero of=/dev/null bs=64M count=1", expect=137)

    # Only the release's note of the project as it was can show this conflict.
    assert changes(cowfold, "dev") == {**CHANGES, "both": "modified!"}
    applied, refused = apply(cowfold, "dev", expect=1)
    assert (applied, set(refused)) == ({"added", "edited", "removed"}, {"both"})
    assert project.sh("cat *") == "new\ntheirs\nnew\nkept\n"

    cowfold("snapshot", "restore", "dev", "first")
    assert cowfold.exec("dev", "cat edited") == "first\n"


def test_an_image_of_the_release_exports_and_pushes(cowfold, machine, before_upgrade):
    with before_upgrade:
        listing = cowfold.sh("ls /bin")
    with Registry(machine) as registry:
        cowfold("tag", "busybox", f"{registry.address}/old")
        cowfold("push", f"{registry.address}/old")
        cowfold("image", "export", "busybox", "old.tar")
        cowfold("rmi", "busybox", f"{registry.address}/old")
        for image in f"{registry.address}/old", "oci-archive:old.tar":
            assert cowfold.sh("ls /bin", image=image) == listing


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_stored_work_merges_where_its_base_can_still_be_had(cowfold, machine, before_upgrade, mode):
    lines = "1\n2\n3\n"
    project = Project(cowfold, dict.fromkeys(["early", "late", "applied"], lines))
    with before_upgrade:
        cowfold.create("--name", "dev", "--project", project, "--project-mode", mode)
        cowfold.exec("dev", "echo inside | tee -a early applied")
        cowfold("snapshot", "create", "dev", "first")
        cowfold.exec("dev", "echo inside >>late")
        apply(cowfold, "dev", "applied")
        cowfold("stop", "dev")
    wait_until(lambda: not machine.processes(), "the release has ended")
    project.write({"early": "host\n" + lines})
    cowfold.exec("dev", "true")
    project.sh("sed -i '1i host' late applied")

    # The release kept no original, and the host changed "early" before this build could.
    conflicted = ["early"] if mode == "overlay" else []
    assert changes(cowfold, "dev") == {"early": "modified" + "!" * len(conflicted),
                                       "late": "modified"}
    assert cowfold("sync", "--json", "dev").json()["conflicted"] == conflicted
    cowfold.exec("dev", "sed -i '/^[<=>]/d' early")
    apply(cowfold, "dev")
    assert project.sh("cat *") == cowfold.exec("dev", "cat *") == f"host\n{lines}inside\n" * 3


def test_a_live_keeper_that_cannot_sync_says_what_to_do(cowfold, project, old_keeper):
    cowfold.exec("dev", EDITS)
    project.write({"both": "theirs\n"})
    assert "which the patch would undo" in cowfold("diff", "--patch", "dev").stderr
    assert "Stop the sandbox" in cowfold.refuse("sync", "dev")
    cowfold("stop", "dev")
    assert cowfold("sync", "dev").stdout == "conflicted both\n"


def test_a_live_keeper_runs_commands(cowfold, machine, old_keeper):
    result = cowfold("exec", "-i", "-e", "A=b", "-w", "/tmp", "-u", "7:8", "dev", "sh", "-c",
                     "echo $KEPT $A $PWD $(id -u); cat >&2; exit 3", input="typed", expect=3)
    assert (result.stdout, result.stderr) == ("yes b /tmp 7\n", "typed")
    assert "absent" in cowfold.refuse("exec", "dev", "absent", expect=127)
    cowfold.exec("dev", "sleep 600", "--timeout", "50ms", expect=124)

    command = cowfold.spawn("exec", "dev", "sh", "-c",
                            "trap 'kill $!; exit 7' TERM; sleep 601 & wait")
    wait_until(lambda: machine.running("sleep", "601"), "it runs")
    command.send_signal(signal.SIGTERM)
    assert command.wait(20) == 7

    terminal = shell(cowfold, "exec", "dev")
    terminal.type("stty size; sleep 602\r")
    terminal.expect("30 100\r\n")
    wait_until(lambda: machine.running("sleep", "602"), "it runs")
    terminal.resize(40, 120)
    terminal.type("\x03")
    terminal.expect("ready> ")
    terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.01; done; exit 5\r")
    assert terminal.wait() == 5
    assert old_keeper()


def test_a_live_keeper_serves_the_command_line(cowfold, machine, project, old_keeper):
    assert [(row["name"], row["status"]) for row in cowfold("ls", "--json").json()] == [
        ("dev", "running")]
    assert cowfold("inspect", "dev").json()["enforced"]["memory"] is True
    cowfold.exec("dev", "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=8")
    assert cowfold("stats", "--json", "dev").json()[0]["memoryBytes"] >= 8 << 20

    cowfold("snapshot", "create", "dev", "clean")
    cowfold.exec("dev", EDITS)
    assert changes(cowfold, "dev") == CHANGES
    assert "-old\n+new\n" in cowfold("diff", "--patch", "dev", "edited").stdout
    cowfold("cp", "dev:added", "copied")
    cowfold("cp", "copied", "dev:/tmp/back")
    assert cowfold.exec("dev", "cat /tmp/back") == "new\n"
    assert apply(cowfold, "dev", "added") == ({"added"}, {})
    assert project.sh("cat added edited") == "new\nold\n"
    cowfold("snapshot", "restore", "dev", "clean")
    assert cowfold.exec("dev", "cat edited removed") == "old\nold\n"

    assert old_keeper()
    cowfold("stop", "dev")
    wait_until(lambda: not machine.processes(), "the release's keeper has ended")
    assert cowfold.exec("dev", "echo $KEPT") == "yes\n"


def test_a_sandbox_of_the_release_is_updated_once_stopped(cowfold, old_keeper):
    update = ["update", "dev", "-m", "256m", "--allow", "a.test"]
    assert "Stop the sandbox" in cowfold.refuse(*update)
    assert old_keeper() and cowfold("inspect", "dev").json()["memoryLimitMb"] == 128
    cowfold("stop", "dev")
    cowfold(*update)
    assert cowfold.exec("dev", "echo $KEPT") == "yes\n"
    assert cowfold("inspect", "dev").json()["memoryLimitMb"] == 256


def test_a_live_keeper_serves_the_tools(cowfold, machine, project, old_keeper):
    server = cowfold.mcp("--default-image", "busybox", "--project", project, "--allow-apply")
    assert server.call("create_sandbox", name="dev")["reused"]
    server.call("snapshot_sandbox", name="clean")

    result = server.call("execute_command", command=f"{EDITS}; echo $KEPT", reportChanges=True)
    assert (result["exitCode"], result["stdout"]) == (0, "yes\n")
    assert {change["path"]: change["kind"] for change in result["changes"]} == CHANGES
    listed = server.call("list_changes")["changes"]
    assert {change["path"]: change["kind"] for change in listed} == CHANGES
    server.call("write_file", path="index.html", content="ser")
    server.call("write_file", path="index.html", content="ving", append=True)
    server.call("edit_file", path="index.html", find="ing", replace="ed")
    assert server.call("read_file", path="index.html")["content"] == "served"

    url = server.call("start_process", name="web", port=8000,
                      command="echo starting; exec httpd -f -p 127.0.0.1:8000")["url"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as page:
        assert page.read() == b"served"
    logs = server.call("process_logs", name="web")
    assert (logs["output"], logs["running"]) == ("starting\n", True)
    assert cowfold("logs", "dev", "web").stdout == "starting\n"
    assert server.call("stop_process", name="web")["exitCode"] == 143

    assert server.call("apply_changes", paths=["added"])["applied"] == ["added"]
    assert project.sh("cat added edited") == "new\nold\n"
    server.call("restore_sandbox", snapshot="clean")
    assert server.sh("cat edited removed") == "old\nold\n"

    assert old_keeper()
    server.call("destroy_sandbox", sandboxId="dev")
    server.close()
    cowfold.wait_until_clean()


def test_a_job_that_spans_the_upgrade_ends_well(cowfold, machine, project, before_upgrade):
    """Only `run` asks a keeper to kill everything, and only its own: here both are the release."""
    with before_upgrade:
        job = cowfold.spawn("run", "--name", "job", "--project", project, "--apply", "added",
                            "busybox", "sh", "-c",
                            "sleep 600 & until [ -e added ]; do sleep 0.01; done")
    wait_until(lambda: machine.running("sleep", "600"), "the job runs")
    assert cowfold("gc").stdout == ""
    cowfold("image", "prune", "--all")
    assert cowfold.exec("job", "cat kept") == "kept\n"
    # The job's end may cut this command short.
    cowfold.spawn("exec", "job", "sh", "-c", "echo new >draft; mv draft added")
    assert job.wait(30) == 0
    assert (project / "added").read_text() == "new\n"
