"""The file tools lose nobody's write: a person's, a command's or another call's."""

import fcntl
import os
import signal

import pytest

from harness import as_identity, wait_until
from harness.projects import Link, Project, apply

both = as_identity("root", "user")
writable_modes = pytest.mark.parametrize("mode", ["overlay", "copy", "rw"])


@pytest.fixture
def project(cowfold):
    return Project(cowfold, {"a": "one\n", "link": Link("a")})


@pytest.fixture
def serve(cowfold, project):
    return lambda mode="rw": cowfold.mcp("--default-image", "busybox", "--project", project,
                                         "--project-mode", mode, "--allow-apply")


def read(server, path="a", **arguments):
    return server.call("read_file", path=path, **arguments)["content"]


@both
@writable_modes
def test_a_write_from_an_old_read_is_refused_until_the_next_read(project, serve, mode):
    server = serve(mode)
    read(server, "link")
    project.save("a", "one\nhost\n")
    # None of these shows the model the host's line.
    server.sh("true")
    server.call("edit_file", path="a", find="one", replace="two")
    server.call("write_file", path="a", content="tail\n", append=True)
    for path in "a", "link":
        assert "read it again" in server.refuse("write_file", path=path, content="x")["message"]
    assert read(server) == ("two\ntail\n" if mode == "copy" else "two\nhost\ntail\n")
    server.call("write_file", path="a", content="x")


@writable_modes
def test_what_is_no_edit_by_the_host_refuses_nothing(project, serve, mode):
    server = serve(mode)
    project.save("a", "never read\n")
    server.call("write_file", path="a", content="1\n")
    read(server)
    project.save("a", (project / "a").read_text())
    server.call("write_file", path="a", content="2\n")
    server.call("write_file", path="a", content="3\n", append=True)
    server.call("write_file", path="a", content="4\n")
    server.sh("echo 5 >> a")
    server.call("write_file", path="a", content="6\n")
    (project / "a").unlink()
    server.call("write_file", path="a", content="7\n")


def test_an_apply_is_no_edit_by_the_host(cowfold, project, serve):
    server = serve("overlay")
    sandbox = server.create()
    read(server)
    server.sh("echo command >> a")
    assert server.call("apply_changes")["applied"] == ["a"]
    server.call("write_file", path="a", content="tool\n")
    assert apply(cowfold, sandbox) == ({"a"}, {})
    server.call("write_file", path="a", content="again\n")
    project.write({"a": "host\n"})
    server.refuse("write_file", path="a", content="x")


@both
@pytest.mark.parametrize("name", ["shared", None])
def test_parallel_calls_from_two_servers_take_effect_or_fail(project, serve, name):
    project.write({"a": "".join(f"<{n}>\n" for n in range(60)) + "." * 200_000})
    servers = [serve(), serve()]
    for server in servers:
        server.create(**({"name": name} if name else {}))
    calls = [(n, server, server.begin("write_file", path="a", content=f"[{n}]", append=True)
              if n % 3 == 0 else server.begin("edit_file", path="a", find=f"<{n}>",
                                              replace=f"[{n}]"))
             for n in range(60) for server in [servers[n % 2]]]
    done = {n for n, server, call in calls if "error" not in server.result(call)}
    text = (project / "a").read_text()
    assert {n for n in range(60) if f"[{n}]" in text} == done > set(range(0, 60, 3))


def test_parallel_calls_from_one_server_all_take_effect(server):
    server.call("write_file", path="a", content="".join(f"<{n}>" for n in range(20)))
    calls = [call for n in range(20) for call in (
        server.begin("edit_file", path="a", find=f"<{n}>", replace=""),
        server.begin("write_file", path="a", content="+", append=True))]
    assert not any("error" in server.result(call) for call in calls)
    assert read(server) == "+" * 20


def begin_held_edit(project, server, **arguments):
    """Returns an edit's call once it has read its file and waits for the caller's lock on it."""
    call = server.begin("edit_file", path="a", find="one", replace="two", **arguments)
    wait_until(lambda: list(project.path.glob(".cowfold-*")), "the edit is drafted")
    return call


@both
def test_an_edit_fails_if_a_command_changes_the_file_meanwhile(project, serve):
    server = serve()
    with open(project / "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        call = begin_held_edit(project, server)
        server.sh("echo command >> a")
    assert "changed during the edit" in server.result(call)["message"]
    assert project.sh("cat a; ls -A") == "one\ncommand\na\nlink\n"


def test_one_sandbox_does_not_wait_for_anothers_edit(machine, serve):
    server = serve("overlay")
    stuck = server.create()
    (keeper,) = machine.processes("cowfold-keeper")
    other = server.create()
    os.kill(keeper.pid, signal.SIGSTOP)
    edit = dict(path="a", find="one", replace="two")
    waiting = server.begin("edit_file", sandboxId=stuck, **edit)
    server.call("edit_file", sandboxId=other, **edit)
    os.kill(keeper.pid, signal.SIGCONT)
    assert server.result(waiting)["replacements"] == 1


@both
def test_a_cancelled_append_leaves_no_tail(cowfold, project, serve):
    server, size = serve(), 32 << 20
    sandbox = server.create(name="box")
    for _ in range(3):
        project.write({"a": "one\n"})
        call = server.begin("write_file", path="a", content="x" * size, append=True)
        wait_until(lambda: (project / "a").stat().st_size > 4 or server.inbox, "it has begun")
        server.cancel(call)
        wait_until(lambda: cowfold("inspect", sandbox).json()["idleMs"] >= 0, "the helper is done")
        assert (project / "a").stat().st_size in (4, 4 + size)


@both
@writable_modes
def test_an_edit_keeps_hard_links(serve, mode):
    server = serve(mode)
    server.sh("echo alpha beta > first; ln first second")
    server.call("edit_file", path="first", find="alpha ", replace="")
    assert read(server, "second") == "beta\n"
    server.call("edit_file", path="second", find="beta\n", replace="a longer text")
    assert server.sh("cat first; stat -c ' %h' first") == "a longer text 2\n"
