"""A project sandbox that ends with unapplied changes keeps its files, within bounds."""

import json
import os
import signal
import time

import pytest

from harness import as_identity, wait_until
from harness.projects import Project, apply, changes
from harness.terminal import Terminal

both = as_identity("root", "user")
DAY = 86400_000


@pytest.fixture
def project(cowfold):
    return Project(cowfold, {"a": "old\n"})


@pytest.fixture
def serve(cowfold, project):
    return lambda *options: cowfold.mcp("--default-image", "busybox", "--project", project,
                                        *options)


def statuses(cowfold):
    return {row["sandboxId"]: row["status"] for row in cowfold("ls", "--json").json()}


def leave_work(cowfold, server, script="echo work >> a"):
    """Returns the id of the sandbox that the server leaves when its client goes."""
    server.sh(script)
    (sandbox,) = [row["sandboxId"] for row in server.call("list_sandboxes")["activeSandboxes"]]
    assert server.close() == 0
    wait_until(lambda: statuses(cowfold).get(sandbox) == "kept", "the sandbox is kept")
    return sandbox


def edit_record(cowfold, sandbox, **values):
    path = cowfold.store / "sandboxes" / sandbox / "record"
    path.write_text(json.dumps({**json.loads(path.read_text()), **values}))


def kill_with_keepers(machine, server):
    keepers = machine.processes("cowfold-keeper")
    for keeper in keepers:
        os.kill(keeper.pid, signal.SIGSTOP)
    server.process.kill()
    for keeper in keepers:
        os.kill(keeper.pid, signal.SIGKILL)
    wait_until(lambda: not machine.processes(), "all have died")


@both
@pytest.mark.parametrize("ending", ["close", "kill", "kill keeper"])
def test_processes_end_and_the_next_server_resumes_the_files(cowfold, machine, project, serve,
                                                             ending):
    first = serve()
    first.sh("echo work >> a; echo tool > /installed; sleep 987 >/dev/null 2>&1 &")
    (sandbox,) = statuses(cowfold)
    {"close": first.close, "kill": first.process.kill,
     "kill keeper": lambda: kill_with_keepers(machine, first)}[ending]()
    first.process.wait()
    second = serve("--resume")
    result = second.call("execute_command", command="cat a /installed; echo more >> a")
    assert result["stdout"] == "old\nwork\ntool\n"
    assert f"resumed sandbox {sandbox}" in result["warnings"][-1]
    assert not machine.running("sleep", "987")
    # It is now the second server's, and ends with that one.
    assert leave_work(cowfold, second, "sleep 987 >/dev/null 2>&1 &") == sandbox
    wait_until(lambda: not machine.processes(), "no process is left")
    assert apply(cowfold, sandbox) == ({"a"}, {})
    assert (project / "a").read_text() == "old\nwork\nmore\n"
    cowfold("stop", sandbox)
    assert statuses(cowfold) == {}


@both
def test_without_resume_the_model_is_told_once_and_may_name_it(cowfold, project, serve):
    sandbox = leave_work(cowfold, serve())
    listing = cowfold("ls")
    assert "kept" in listing.stdout and f"for its changes to '{project}'" in listing.stderr
    assert changes(cowfold, sandbox) == {"a": "modified"}
    server = serve()
    result = server.call("execute_command", command="cat a")
    warning = result["warnings"][-1]
    assert result["stdout"] == "old\n" and sandbox in warning and "Pass that sandboxId" in warning
    assert "warnings" not in server.call("execute_command", command="true")
    assert server.sh("cat a", sandboxId=sandbox) == "old\nwork\n"
    server.call("destroy_sandbox", sandboxId=sandbox)
    assert sandbox not in statuses(cowfold)
    other = cowfold.mcp("--default-image", "busybox", "--project", Project(cowfold, name="other"))
    leave_work(cowfold, server)
    assert "warnings" not in other.call("list_sandboxes")


@both
def test_only_what_the_host_lacks_is_kept(cowfold, machine, project, serve):
    for script in "cat a; touch /elsewhere", "touch a; echo > b; rm b":
        server = serve()
        server.sh(script)
        server.close()
        cowfold.wait_until_clean()
    server = serve("--allow-apply")
    server.sh("echo work >> a")
    server.call("apply_changes")
    server.close()
    cowfold.wait_until_clean()
    server = serve()
    server.sh("touch a")
    kill_with_keepers(machine, server)
    assert "warnings" not in serve().call("list_sandboxes")
    assert statuses(cowfold) == {}


@both
def test_following_the_host_is_no_work(cowfold, project, serve):
    server = serve()
    server.sh("sleep 987 >/dev/null 2>&1 &")
    project.save("a", "host\n")
    wait_until(lambda: server.sh("cat a") == "host\n", "the edit shows")
    server.close()
    project.save("a", "later\n")
    cowfold.wait_until_clean()


@both
@pytest.mark.parametrize("with_keeper", [False, True])
def test_kept_work_merges_with_what_the_host_did_since(cowfold, machine, project, serve,
                                                       with_keeper):
    project.write({"a": "1\n2\n3\n"})
    server = serve()
    sandbox = server.create()
    server.sh("echo work >> a")
    kill_with_keepers(machine, server) if with_keeper else server.process.kill()
    wait_until(lambda: not machine.processes(), "all have ended")
    project.save("a", "host\n1\n2\n3\n")
    assert serve("--resume", "--allow-apply").call("apply_changes")["applied"] == ["a"]
    assert (project / "a").read_text() == "host\n1\n2\n3\nwork\n"
    assert list(statuses(cowfold)) == [sandbox]


@both
@pytest.mark.parametrize("name", ["project", "linked"])
def test_commits_are_kept(cowfold, project, name):
    project.commit().sh("git worktree add -q ../linked")
    options = ["--default-image", "host", "--project", cowfold.home / name]
    server = cowfold.mcp(*options)
    server.sh("git status; git log")
    server.close()
    cowfold.wait_until_clean()
    leave_work(cowfold, cowfold.mcp(*options),
               "git -c user.name=T -c user.email=t@example.com commit -qm inside --allow-empty")
    assert cowfold.mcp(*options, "--resume").sh("git log -1 --format=%s") == "inside\n"


@both
def test_two_servers_never_resume_the_same_one(cowfold, serve):
    sandbox = leave_work(cowfold, serve())
    servers = [serve("--resume") for _ in range(3)]
    calls = [server.begin("execute_command", command="cat a") for server in servers]
    outputs = [server.result(call)["stdout"] for server, call in zip(servers, calls)]
    assert sorted(outputs) == ["old\n", "old\n", "old\nwork\n"]
    owner, loser = servers[outputs.index("old\nwork\n")], servers[outputs.index("old\n")]
    assert "no sandbox" in loser.refuse("execute_command", command="ls",
                                        sandboxId=sandbox)["message"]
    # A person's stop takes it from its owner, which then has no more right to it than another.
    cowfold("stop", sandbox)
    assert loser.sh("cat a", sandboxId=sandbox) == "old\nwork\n"
    owner.refuse("execute_command", command="ls", sandboxId=sandbox)
    assert owner.sh("cat a") == "old\n"


def test_a_server_resumes_nothing_beyond_its_policy(cowfold, serve):
    sandbox = leave_work(cowfold, serve("--no-default-hide"))
    server = serve("--resume")
    result = server.call("execute_command", command="cat a")
    assert result["stdout"] == "old\n" and "do not allow it" in result["warnings"][-1]
    server.refuse("execute_command", command="cat a", sandboxId=sandbox)
    assert statuses(cowfold)[sandbox] == "kept"


@pytest.mark.parametrize("shaped", [False, True])
def test_it_takes_the_new_options_unless_a_call_chose_its_own(cowfold, serve, shaped):
    first = serve("-e", "TOKEN=first", "--network", "none")
    first.create(**({"env": {"OWN": "call"}} if shaped else {}))
    sandbox = leave_work(cowfold, first)
    second = serve("--resume", "-e", "NEW=second", "--allow", "example.test")
    assert second.sh("echo $TOKEN $NEW $OWN") == ("second call\n" if shaped else "second\n")
    assert cowfold("inspect", sandbox).json()["network"] == ("none" if shaped else "allowlist")


def test_a_person_at_work_in_it_is_not_interrupted(cowfold, machine, serve):
    sandbox = leave_work(cowfold, serve())
    cowfold.exec(sandbox, "sleep 987 >/dev/null 2>&1 &")
    result = serve("--resume").call("execute_command", command="cat a")
    assert result["stdout"] == "old\n" and sandbox in result["warnings"][-1]
    assert machine.running("sleep", "987")


def test_a_crash_of_the_host_is_named(cowfold, machine, serve):
    server = serve()
    server.sh("echo work >> a")
    (sandbox,) = statuses(cowfold)
    kill_with_keepers(machine, server)
    edit_record(cowfold, sandbox, unsynced="an earlier boot")
    assert "the host went down" in cowfold("ls").stderr
    assert "host went down" in serve("--resume").call("read_file", path="a")["warnings"][-1]


def test_the_oldest_go_with_a_warning(cowfold, serve):
    server = serve()
    for _ in range(17):
        server.sh("echo work >> a", sandboxId=server.create())
    server.close()
    wait_until(lambda: not cowfold.machine.processes(), "all are set aside")
    assert "that project has 16 newer ones" in cowfold("gc").stderr
    young, old, *rest = statuses(cowfold)
    assert len(rest) == 14
    edit_record(cowfold, young, kept=int(time.time() * 1000) - 13 * DAY)
    edit_record(cowfold, old, kept=int(time.time() * 1000) - 14 * DAY)
    assert f"removing sandbox {old}" in cowfold("gc").stderr
    assert list(statuses(cowfold)) == [young, *rest]


@both
def test_run_keeps_its_sandbox_when_asked(cowfold, machine, project):
    result = cowfold("run", "--keep", "--project", project, "busybox", "sh", "-c",
                     "echo work >> a; sleep 987 >/dev/null 2>&1 & exit 3", expect=3)
    ((sandbox, status),) = statuses(cowfold).items()
    assert status == "stopped" and sandbox in result.stderr
    assert not machine.running("sleep", "987")
    assert changes(cowfold, sandbox) == {"a": "modified"}
    assert "--rm" in cowfold.refuse("run", "--keep", "--rm", "busybox", "true", expect=125)


@both
def test_run_keeps_what_it_could_not_apply_and_frees_the_name(cowfold, project):
    job = ["run", "--name", "job", "--project", project, "--apply", ".", "--report", "report.json",
           "busybox", "sh", "-c"]
    stderr = cowfold.refuse(*job, "echo work >> a; echo ls > .envrc", expect=125)
    ((sandbox, status),) = statuses(cowfold).items()
    assert status == "kept" and f"kept the sandbox {sandbox}" in stderr
    assert json.loads((cowfold.home / "report.json").read_text())["kept"] is True
    cowfold(*job, "echo again >> a")
    cowfold(*job, "echo failed >> a; exit 1", expect=1)
    assert list(statuses(cowfold)) == [sandbox]
    assert apply(cowfold, sandbox, "--allow-unsafe", ".envrc") == ({".envrc"}, {})


@pytest.mark.parametrize("script, told", [("echo work >> a", True), ("touch a", False)])
def test_run_says_on_a_terminal_that_it_discards_changes(cowfold, project, script, told):
    job = ["run", "--project", project, "busybox", "sh", "-c", script]
    assert "--keep" not in cowfold(*job).stderr
    terminal = Terminal(cowfold, *job)
    assert terminal.wait() == 0
    os.write(terminal.slave, b"the end")
    assert ("--keep" in terminal.expect("the end")) == told
    assert statuses(cowfold) == {}


def test_mcp_config_turns_resuming_on_for_a_project(cowfold, project):
    def arguments(*options):
        return cowfold("mcp-config", "cursor", *options).json()["mcpServers"]["cowfold"]["args"]

    assert "--resume" in arguments("--project", project)
    assert "--resume" not in arguments() + arguments("--project", project, "--resume=false")
