"""Each limit bites, and what a host cannot enforce is refused or reported, never dropped."""

import os
import re
from pathlib import Path

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until
from harness.cgroups import cgroups_of, limits_on
from harness.runtime import GVISOR, OWN_MIB, own_limits
from harness.workloads import allocate, cpu_share, fork, forks_made, spin

MIB, GIB = 1 << 20, 1 << 30
KILLED = 128 + 9
SPIN_SECONDS = 1 if SLOWDOWN == 1 else 3
ENFORCED = {"memory": True, "cpu": True, "pids": True}
ASKED_BY_FLAG = [("--memory", "64m", "memory"), ("--cpus", "1", "cpu"),
                 ("--cpu-shares", "512", "cpu"), ("--pids-limit", "50", "pids|process"),
                 ("--size", "small", "memory|cpu")]


@pytest.fixture
def limited(cowfold):
    """A cowfold that can enforce limits: root's, or a user's with delegated cgroups."""
    if cowfold.identity.uid:
        cowfold.delegate_cgroups()
    return cowfold


def serve(cowfold, *options):
    return cowfold.mcp("--default-image", "busybox", *options)


def run(cowfold, script, *options, expect=None):
    return cowfold("run", *options, "busybox", "sh", "-c", script, expect=expect)


def sleeper(machine):
    """Returns the host's pid of the one `sleep 600` in the test's sandboxes."""
    (process,) = wait_until(lambda: machine.running("sleep", "600"), "the workload runs")
    return process.pid


def enforced(created):
    return {limit: created["enforced"][limit] for limit in ENFORCED}


def assert_held_to_a_fifth(stdout):
    # The slack is one period's quota at either end of the run.
    assert 0.02 < cpu_share(stdout) < 0.2 + 0.07, stdout


def assert_shares_divide_a_processor(cowfold):
    pin = ["taskset", "-c", min(os.sched_getaffinity(0))]
    loops = {shares: ["sh", "-c", "while :; do :; done", shares] for shares in ("256", "2048")}
    for shares, loop in loops.items():
        cowfold.spawn("run", "--timeout", 20 * SLOWDOWN, "--cpu-shares", shares, "busybox",
                      *pin, *loop)
    pids = [wait_until(lambda: cowfold.machine.running(*loop), "the loop runs")[0].pid
            for loop in loops.values()]

    def ticks():
        stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in pids]
        return [int(stat[13]) + int(stat[14]) for stat in stats]

    before = ticks()
    wait_until(lambda: sum(ticks()) - sum(before) >= 60, "the loops have had some time")
    light, heavy = (now - then for now, then in zip(ticks(), before))
    assert heavy > 2.5 * light


class LimitsBite:
    """What must hold however cowfold came by its cgroups. guest_cgroups.py adds a login."""

    def test_run_is_killed_past_its_memory(self, limited):
        script = f"{allocate(8)} && echo fits && {allocate(64 + OWN_MIB)}"
        result = run(limited, script, "-m", "32m")
        assert (result.code, result.stdout) == (KILLED, "fits\n")
        assert re.search(r"^cowfold: .*memory", result.stderr, re.M), result.stderr

    def test_run_is_refused_forks(self, limited):
        result = run(limited, fork(60), "--pids-limit", "20")
        assert "can't fork" in result.stderr
        assert forks_made(result.stdout) == 19

    def test_run_is_held_to_its_cpu_share(self, limited):
        assert_held_to_a_fifth(limited.sh(spin(SPIN_SECONDS), "--cpus", "0.2"))

    def test_server_reports_an_oom_kill_and_the_sandbox_lives(self, limited):
        server = serve(limited)
        assert enforced(server.call("create_sandbox", memoryLimitMb=128)) == ENFORCED
        server.sh("echo kept >file; sleep 600 &")
        killed = server.call("execute_command", command=allocate(200))
        assert (killed["exitCode"], killed["oomKilled"]) == (KILLED, True)

        # Neither that kill nor an ordinary SIGKILL is blamed on a later command.
        sleeps = "! pidof sleep" if GVISOR else "pidof sleep"
        later = server.call("execute_command", command=f"cat file; {sleeps} && kill -9 $$")
        assert later["stdout"].startswith("kept\n")
        assert (later["exitCode"], later["oomKilled"]) == (KILLED, False)

    def test_server_answers_when_the_pids_are_used_up(self, limited):
        server = serve(limited)
        server.create(pidsLimit=20)
        flood = server.call("execute_command", command=fork(60))
        assert "can't fork" in flood["stderr"]
        assert forks_made(flood["stdout"]) == 19
        server.call("write_file", path="note", content="still here")
        assert server.call("read_file", path="note")["content"] == "still here"
        server.sh("kill -9 -1")
        wait_until(lambda: not limited.machine.running("sleep", "600"), "the sleepers are gone")
        assert server.sh("cat note | cat") == "still here"

    def test_server_holds_a_command_to_its_cpu_share(self, limited):
        server = serve(limited)
        server.create(cpuLimit=0.2)
        assert_held_to_a_fifth(server.sh(spin(SPIN_SECONDS)))


@pytest.mark.guest
class TestAsRoot(LimitsBite):
    pass


@as_identity("user")
class TestWithDelegatedCgroups(LimitsBite):
    pass


@every_identity
def test_limits_outlive_create_and_bind_every_exec(limited):
    sandbox = limited.create("-m", "32m", "--pids-limit", "10")
    limited.exec(sandbox, allocate(64 + OWN_MIB), expect=KILLED)
    assert forks_made(limited.exec(sandbox, fork(30), expect=None)) == 9


@pytest.mark.guest
def test_a_sandbox_with_no_pid_to_spare_can_be_used_and_freed(server, machine):
    server.create(pidsLimit=10)
    server.call("execute_command", command=fork(30))
    server.begin("execute_command", command="exec sleep 600")
    wait_until(lambda: len(machine.running("sleep", "600")) == 10, "every pid is taken")

    server.call("write_file", path="note", content="hello")
    assert server.call("read_file", path="note")["content"] == "hello"
    assert "can't fork" in server.call("execute_command", command="true & wait")["stderr"]
    assert server.sh("echo builtin; kill -9 -1") == "builtin\n"
    wait_until(lambda: not machine.running("sleep", "600"), "the sleepers are gone")


@pytest.mark.guest
def test_a_timeout_kills_a_command_that_took_every_pid(server, machine):
    server.create(pidsLimit=10)
    result = server.call("execute_command", timeoutMs=int(300 * SLOWDOWN),
                         command="(setsid sh -c '" + fork(30) + "' &); exec sleep 600")
    assert result["timedOut"] and "can't fork" in result["stderr"]
    wait_until(lambda: not machine.running("sleep", "600"), "the sleepers are gone")
    assert server.sh("echo alive | cat") == "alive\n"


def test_memory_is_one_budget_for_all_commands_and_shared_memory(cowfold):
    sandbox = cowfold.create("-m", "64m")
    cowfold.exec(sandbox, allocate(40))
    cowfold.exec(sandbox, "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=40")
    cowfold.exec(sandbox, allocate(40 + OWN_MIB // 2), expect=KILLED)
    cowfold.exec(sandbox, f"rm {'-f ' * GVISOR}/dev/shm/ballast && {allocate(40)}")


def test_one_sandbox_running_out_leaves_another_alone(server):
    greedy, modest = server.create(memoryLimitMb=128), server.create(memoryLimitMb=128)
    server.sh("sleep 600 &", sandboxId=modest)
    assert server.call("execute_command", sandboxId=greedy, command=allocate(200))["oomKilled"]
    result = server.call("execute_command", sandboxId=modest, command="pidof sleep")
    assert (result["exitCode"], result["oomKilled"]) == (0, False)


@pytest.mark.guest
@as_identity("root", "user")
def test_a_workload_cannot_lift_its_limits(limited):
    lift = """for file in $(find /sys/fs/cgroup -name '*.max' -o -name '*limit_in_bytes'); do
            { echo max >$file || echo -1 >$file; } 2>&1 && echo lifted $file
        done
        echo -1000 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj; """
    result = run(limited, lift + allocate(64 + OWN_MIB), "-m", "32m", "--pids-limit", "50",
                 expect=KILLED)
    *attempts, adjustment = result.stdout.splitlines()
    assert [line for line in attempts if not line.endswith(": Read-only file system")] == []
    assert re.search(r"/memory\.(max|limit_in_bytes):", result.stdout)
    assert "/pids.max:" in result.stdout
    assert int(adjustment) >= 0 and "lack of memory" in result.stderr


@pytest.mark.guest
def test_cpu_shares_divide_a_contended_processor(cowfold):
    assert_shares_divide_a_processor(cowfold)


def test_the_callers_own_tighter_limit_still_holds(cowfold, machine):
    cowfold.delegate_cgroups()
    machine.cgroups.limit_cpu(percent=20)
    assert_held_to_a_fifth(cowfold.sh(spin(SPIN_SECONDS), "--cpus", "1"))


@pytest.mark.parametrize("options, memory, cpus", [
    (["--size", "small"], GIB, 1),
    (["--size", "medium"], 4 * GIB, 2),
    (["--size", "large"], 8 * GIB, 4),
    (["--size", "medium", "-m", "100M"], 100 * MIB, 2),
    (["--cpus", "0.5", "--size", "small"], GIB, 0.5),
    (["-m", "1GiB"], GIB, None),
    (["--cpus", "1.5"], None, 1.5),
])
def test_flags_reach_the_kernel(cowfold, machine, options, memory, cpus):
    cowfold.spawn("run", *options, "busybox", "sleep", "600")
    limits = limits_on(sleeper(machine))
    assert (limits["memory"], limits["cpus"]) == (own_limits(memory)[0], cpus)


@pytest.mark.parametrize("options, arguments, memory, cpus, pids", [
    pytest.param([], {}, 512 * MIB, 1, 256, marks=pytest.mark.guest),
    ([], {"size": "medium"}, 4 * GIB, 2, 256),
    ([], {"memoryLimitMb": 8192, "cpuLimit": 4, "pidsLimit": 64}, 8 * GIB, 4, 64),
    (["-m", "256m", "--cpus", "0.5", "--pids-limit", "99"], {}, 256 * MIB, 0.5, 99),
    (["--max-memory", "200m", "--max-cpus", "0.5"], {}, 200 * MIB, 0.5, 256),
    (["--max-memory", "16g"], {"memoryLimitMb": 16384}, 16 * GIB, 1, 256),
])
def test_a_call_gets_what_it_is_told(cowfold, machine, options, arguments, memory, cpus, pids):
    server = serve(cowfold, *options)
    created = server.call("create_sandbox", **arguments)
    assert (created["memoryLimitMb"], enforced(created)) == (memory // MIB, ENFORCED)
    server.sh("sleep 600 &")
    limits = limits_on(sleeper(machine))
    assert (limits["memory"], limits["pids"]) == own_limits(memory, pids)
    assert limits["cpus"] == cpus
    assert limits["swap"] == 0, "the memory limit must include swap"


@pytest.mark.parametrize("options, arguments, remedy", [
    ([], {"memoryLimitMb": 8193}, "--max-memory"),
    ([], {"cpuLimit": 4.5}, "--max-cpus"),
    (["--max-memory", "1g"], {"memoryLimitMb": 1025}, "--max-memory"),
    (["--max-memory", "1g"], {"size": "medium"}, "--max-memory"),
    (["--max-cpus", "1"], {"size": "medium"}, "--max-cpus"),
    (["--pids-limit", "50"], {"pidsLimit": 51}, "--pids-limit"),
])
def test_a_call_cannot_pass_the_operators_ceiling(cowfold, options, arguments, remedy):
    refusal = serve(cowfold, *options).refuse("create_sandbox", **arguments)
    assert remedy in refusal["message"] + refusal["hint"]
    assert not cowfold.sandbox_dirs()


@every_identity
def test_a_plain_run_has_4096_processes_and_needs_no_cgroup(cowfold, machine):
    process = cowfold.spawn("run", "busybox", "sleep", "600")
    pid = sleeper(machine)
    with open(f"/proc/{pid}/limits") as limits:
        assert re.search(r"Max processes +4096 +4096 ", limits.read())
    assert cgroups_of(pid) == cgroups_of(process.pid)
    process.terminate()
    assert b"warning" not in process.stderr.read()


def test_the_default_process_limit_binds_a_sandbox_of_root(cowfold):
    # The kernel exempts the real root from RLIMIT_NPROC. A lower one shows that it counts here.
    result = run(cowfold, "ulimit -u 4097 && exit; ulimit -u 30; " + fork(60))
    assert "can't fork" in result.stderr
    assert 20 < forks_made(result.stdout) < 30


@as_identity("user")
class TestWithNoCgroupToWriteTo:
    """The user has no delegated cgroup, and no systemd manager to ask for one."""

    @pytest.mark.parametrize("flag, value, limit", ASKED_BY_FLAG)
    @pytest.mark.parametrize("rule", [[], ["--limits", "strict"]])
    def test_a_flag_is_refused(self, cowfold, rule, flag, value, limit):
        stderr = cowfold.refuse("run", *rule, flag, value, "busybox", "true", expect=125)
        assert re.search(limit, stderr, re.I) and "best-effort" in stderr

    @pytest.mark.parametrize("flag, value, limit", ASKED_BY_FLAG)
    def test_best_effort_warns_of_a_flag(self, cowfold, flag, value, limit):
        result = run(cowfold, "echo ran", "--limits", "best-effort", flag, value, expect=0)
        assert result.stdout == "ran\n"
        assert re.search(f"^cowfold: warning: .*({limit})", result.stderr, re.M | re.I)

    def test_strict_has_nothing_to_refuse_in_a_plain_run(self, cowfold):
        assert run(cowfold, "true", "--limits", "strict", expect=0).stderr == ""

    @pytest.mark.guest
    def test_auto_warns_of_defaults_and_refuses_what_a_call_asks(self, server):
        for asked in ({"memoryLimitMb": 512}, {"cpuLimit": 1}, {"pidsLimit": 9}, {"size": "small"}):
            assert "best-effort" in server.refuse("create_sandbox", **asked)["hint"]
        created = server.call("create_sandbox")
        assert not created["enforced"]["memory"] and not created["enforced"]["cpu"]
        assert re.search("memory", " ".join(created["warnings"]), re.I)
        assert server.sh("echo ran") == "ran\n"

    def test_auto_refuses_what_the_operator_asks(self, cowfold):
        assert "memory" in serve(cowfold, "-m", "256m").refuse("create_sandbox")["message"]

    def test_strict_refuses_defaults(self, cowfold):
        server = serve(cowfold, "--limits", "strict")
        assert "memory" in server.refuse("create_sandbox")["message"]
        assert "memory" in server.refuse("execute_command", command="true")["message"]
        assert not cowfold.sandbox_dirs()

    def test_best_effort_reports_what_it_could_not_do(self, cowfold):
        server = serve(cowfold, "--limits", "best-effort")
        created = server.call("create_sandbox", memoryLimitMb=128, pidsLimit=20)
        assert not created["enforced"]["memory"]
        assert re.search("memory", " ".join(created["warnings"]), re.I)
        assert server.call("execute_command", command=allocate(200))["exitCode"] == 0
        refused = "can't fork" in server.call("execute_command", command=fork(40))["stderr"]
        assert refused or not created["enforced"]["pids"]
