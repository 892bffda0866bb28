"""Cgroup v2 under systemd. Only `make test-vm` runs these: they reload and rearrange the machine.

pytest shares its cgroup with whatever it starts, so root must ask systemd for a scope, as a login
must. tests/vm/suite.sh holds a real login open, and the identity "login" starts inside that.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import as_identity, linux, wait_until
from harness.cgroups import ROOT, UnifiedCgroups, cgroups_of, limits_on
from harness.identity import IDENTITIES, Identity
from harness.runner import Cowfold
from harness.workloads import allocate, cpu_share, spin
from test_limits import (ENFORCED, KILLED, MIB, LimitsBite, assert_shares_divide_a_processor,
                         enforced, run, serve, sleeper)

pytestmark = pytest.mark.guest

LOGIN = Identity("login", "user", 1000, range(100000, 165536))
CLIENT_VARIABLES = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"]
IDLE = ["/bin/sleep", "700"]
root_and_login = as_identity("root", "login")


class Placed(UnifiedCgroups):
    """Starts every command in one existing cgroup."""

    def __init__(self, cgroup):
        self.cgroup = cgroup

    def command(self, argv):
        return ["/bin/sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', str(self.cgroup), *argv]


@pytest.fixture
def identity(request):
    return {**IDENTITIES, "login": LOGIN}[getattr(request, "param", "root")]


@pytest.fixture
def cowfold(machine, identity):
    with Cowfold(machine, identity) as runner:
        if identity is LOGIN:
            machine.cgroups = Placed(cgroup_of(os.environ["COWFOLD_LOGIN_PID"]))
            assert machine.cgroups.cgroup.name.startswith("session-")
            for name in ("subuid", "subgid"):
                machine.write_etc(name, f"user:{LOGIN.subids.start}:{len(LOGIN.subids)}\n")
            runner.env = {name: runner.env[name] for name in CLIENT_VARIABLES}
            runner.store = machine.mkdir("home/user/.local/share", LOGIN.uid) / "cowfold"
        runner.load_images("busybox")
        yield runner


@pytest.fixture
def limited(cowfold):
    return cowfold


def cgroup_of(pid):
    return cgroups_of(pid)[0]


def scope_of(pid):
    cgroup = cgroup_of(pid)
    return next(path for path in [cgroup, *cgroup.parents] if path.suffix == ".scope")


def systemctl(identity, *args):
    subprocess.run(identity.command("systemctl", *["--user"] * bool(identity.uid), *args),
                   env={"XDG_RUNTIME_DIR": f"/run/user/{identity.uid}"}, check=True)


@as_identity("login")
class TestLoggedIn(LimitsBite):
    pass


def test_a_fresh_login_gets_limits_with_a_clients_environment(machine):
    machine.write_etc("subuid", "")
    stripped = "env -i " + " ".join(f'{name}="${name}"' for name in CLIENT_VARIABLES)
    image = f"oci-archive:{machine.session.archive('busybox')}"
    command = f"{stripped} {machine.session.bin}/cowfold run -m 32m {image} {allocate(64)}"
    assert subprocess.run(["runuser", "-l", "user", "-c", command]).returncode == KILLED


@root_and_login
def test_one_scope_is_asked_for_and_only_when_a_limit_needs_it(cowfold, machine):
    plain = cowfold.spawn("run", "busybox", "sleep", "600")
    start = cgroup_of(sleeper(machine))
    assert "cowfold" not in str(start)
    plain.terminate()
    wait_until(lambda: not machine.processes(), "the plain run is gone")

    server = serve(cowfold)
    server.call("list_sandboxes")
    assert {cgroup_of(process.pid) for process in machine.processes()} == {start}
    for _ in range(2):
        server.sh("sleep 600 &", sandboxId=server.create())
    wait_until(lambda: len(machine.running("sleep", "600")) == 2, "both sleepers run")
    (scope,) = {scope_of(process.pid) for process in machine.running("sleep", "600")}
    assert scope != start
    assert ("user@1000.service" in scope.parts) == (cowfold.identity is LOGIN)


@root_and_login
@pytest.mark.parametrize("ending", ["EOF", "SIGKILL"])
def test_a_server_leaves_no_cgroup_or_scope(cowfold, machine, ending):
    server = serve(cowfold)
    server.sh("setsid sleep 600 &")
    scope = scope_of(sleeper(machine))
    if ending == "EOF":
        server.close()
    else:
        server.process.send_signal(signal.SIGKILL)
    wait_until(lambda: not cowfold.leftovers(), "the sandbox is gone")
    wait_until(lambda: not scope.exists(), "systemd has removed the scope")


def start_sleeper(cowfold, seconds, *options):
    """Returns a run with a limit, and its command's pid."""
    front = cowfold.spawn("run", "-m", "32m", *options, "busybox", "sleep", seconds)
    found = wait_until(lambda: cowfold.machine.running("sleep", seconds), "the command runs")
    return front, found[0].pid


@contextlib.contextmanager
def started(argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture
def terminal(machine, identity):
    """Starts commands beneath the user's manager, as a desktop's terminal does."""
    cgroup = ROOT / "user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope"
    argv = identity.command("systemd-run", "--user", "--quiet", "--scope", "--unit=terminal", *IDLE)
    with started(argv, env={"XDG_RUNTIME_DIR": f"/run/user/{identity.uid}"}):
        wait_until(lambda: machine.running(*IDLE), "the terminal is open")
        with machine.sparing():
            yield Placed(cgroup)


def assert_runs_share_a_scope(cowfold, machine):
    first, pid = start_sleeper(cowfold, "601")
    scope = scope_of(pid)
    second, pid = start_sleeper(cowfold, "602", "--pids-limit", "20")
    assert scope_of(pid) == scope
    first.kill()
    wait_until(lambda: len(list(scope.glob("cowfold-*"))) == 1, "the first run is gone")
    systemctl(cowfold.identity, "daemon-reload")
    # The one that asked for the scope has gone, and yet a third finds it.
    third, other = start_sleeper(cowfold, "603")
    assert scope_of(other) == scope
    run(cowfold, allocate(64), "-m", "32m", expect=KILLED)
    third.kill()
    wait_until(lambda: len(list(scope.glob("cowfold-*"))) == 1, "only the second is left")
    assert second.poll() is None
    assert limits_on(pid) == {"memory": 32 * MIB, "swap": 0, "cpus": None, "pids": 20}
    second.kill()
    cowfold.wait_until_clean()
    wait_until(lambda: not scope.exists(), "systemd has removed the scope")


@root_and_login
def test_runs_share_a_scope_that_goes_with_the_last(cowfold, machine):
    assert_runs_share_a_scope(cowfold, machine)


@as_identity("login")
def test_runs_in_a_terminal_share_a_scope(cowfold, machine, terminal):
    machine.cgroups = terminal
    assert_runs_share_a_scope(cowfold, machine)


def test_a_shared_scope_is_not_for_every_run(cowfold, machine):
    first, pid = start_sleeper(cowfold, "601")
    scope = scope_of(pid)
    assert scope_of(start_sleeper(cowfold, "602", "--cpu-shares", "256")[1]) != scope
    cowfold.delegate_cgroups()
    assert not scope_of(start_sleeper(cowfold, "603")[1]).name.startswith("cowfold")
    machine.cgroups.owner = None
    # A caller from whom systemd is hidden could never leave its cgroup.
    linux.mount("tmpfs", "/run/systemd", "tmpfs")
    os.mkdir("/run/systemd/system")
    assert "systemd" in cowfold.refuse("run", "-m", "32m", "busybox", "true", expect=125)


def test_a_run_does_not_stay_in_a_scope_that_emptied_as_it_entered(cowfold, machine):
    first, pid = start_sleeper(cowfold, "601")
    scope = scope_of(pid)
    log = cowfold.home / "calls"
    late = ["strace", "-o", log, "-e", "pipe2", "-e", "inject=pipe2:signal=STOP:when=1",
            *cowfold.argv("run", "-m", "32m", "busybox", "sleep", "602")]
    # A process with no seat keeps the directory there, as a slow systemd would.
    with started(Placed(scope / "cowfold.front").command(IDLE)), started(late, env=cowfold.env):
        wait_until(lambda: machine.running(*IDLE), "the stranger is in")
        wait_until(lambda: log.exists() and "stopped by" in log.read_text(), "it is about to enter")
        first.kill()
        first.wait()
        (front,) = machine.processes("cowfold")
        os.kill(front.pid, signal.SIGCONT)
        (command,) = wait_until(lambda: machine.running("sleep", "602"), "its command runs")
        chosen = scope_of(command.pid)
        os.kill(front.pid, signal.SIGKILL)
    assert chosen != scope


@root_and_login
def test_limits_survive_the_front_and_a_reload_of_systemd(cowfold, machine):
    sandbox = cowfold.create("-m", "32m", "--cpus", "0.2", "--pids-limit", "20")
    cowfold.exec(sandbox, "sleep 600 >/dev/null 2>&1 &")
    for manager in {IDENTITIES["root"], cowfold.identity}:
        systemctl(manager, "daemon-reload")
    assert limits_on(sleeper(machine)) == {"memory": 32 * MIB, "swap": 0, "cpus": 0.2, "pids": 20}
    cowfold.exec(sandbox, allocate(64), expect=KILLED)
    assert cpu_share(cowfold.exec(sandbox, spin(2))) < 0.27


@as_identity("root", "user")
def test_a_front_alone_in_a_delegated_cgroup_nests_beneath_it(cowfold, machine):
    cowfold.delegate_cgroups()
    server = serve(cowfold)
    delegated = cgroup_of(server.process.pid)
    for _ in range(2):
        created = server.call("create_sandbox", memoryLimitMb=128)
        assert enforced(created) == ENFORCED
    server.sh("sleep 600 &", sandboxId=created["sandboxId"])
    assert delegated in cgroup_of(sleeper(machine)).parents
    result = server.call("execute_command", sandboxId=created["sandboxId"], command=allocate(200))
    assert result["oomKilled"]


@as_identity("login")
def test_doctor_finds_no_gap_in_an_ordinary_login(cowfold):
    findings = cowfold("doctor", "--json").json()
    assert [each for each in findings if each["status"] != "ok"] == []
    assert [each["detail"] for each in findings if "limit" in each["check"]] == ["cgroup v2"] * 3


def test_a_shared_cgroup_is_left_as_it_was(cowfold):
    shared = cgroup_of("self")
    run(cowfold, allocate(64), "-m", "32m", expect=KILLED)
    assert cgroup_of("self") == shared
    assert not any(path.is_dir() for path in shared.iterdir())
    assert not (shared / "cgroup.subtree_control").read_text()


def test_root_enforces_limits_where_no_systemd_runs(cowfold, machine):
    linux.mount("tmpfs", "/run", "tmpfs")
    sandbox = cowfold.create("-m", "32m")
    cowfold.exec(sandbox, allocate(64), expect=KILLED)
    assert (ROOT / f"cowfold-{sandbox}").is_dir()
    cowfold("rm", sandbox)
    wait_until(lambda: not any(ROOT.glob("cowfold*")), "the top of the hierarchy is as it was")


def test_cpu_shares_divide_a_processor_where_no_systemd_runs(cowfold):
    linux.mount("tmpfs", "/run", "tmpfs")
    assert_shares_divide_a_processor(cowfold)


@as_identity("login")
def test_a_login_with_no_manager_is_refused_or_warned(cowfold):
    linux.mount("tmpfs", Path("/run/user"), "tmpfs")
    assert "systemd" in cowfold.refuse("run", "-m", "32m", "busybox", "true", expect=125)
    result = run(cowfold, allocate(64), "-m", "32m", "--limits", "best-effort", expect=0)
    assert "cowfold: warning: " in result.stderr
    assert "memory" in serve(cowfold, "--limits", "strict").refuse("create_sandbox")["message"]
    created = serve(cowfold).call("create_sandbox")
    assert not created["enforced"]["memory"] and created["warnings"]
