"""`cowfold update` changes a sandbox at once and as a whole, and what it cannot do it refuses."""

import os
import signal

import pytest

from harness import as_identity, wait_until
from harness.cgroups import limits_on
from harness.internet import SERVER
from harness.network import as_root_and_user, echo
from harness.runtime import OWN_MIB
from harness.workloads import allocate

pytest_plugins = ["harness.network"]

MIB = 1 << 20
LIMITS = ["-m", "32m", "--cpus", "0.5", "--pids-limit", "20", "--disk", "8m"]


def reached(cowfold, *urls):
    return cowfold.exec("dev", f"for url in {' '.join(urls)}; do wget -qO /dev/null http://$url && "
                               "echo $url; done; true").split()


def recorded(cowfold):
    seen = cowfold("inspect", "dev").json()
    return [seen[key] for key in ["memoryLimitMb", "cpuLimit", "pidsLimit", "diskLimitMb"]] + [
        seen["networkPolicy"].get("allow")]


def start_sleeper(cowfold):
    """Returns a probe of the limits on a new process, which fails once that has gone."""
    cowfold.exec("dev", "sleep 600 >/dev/null 2>&1 &")
    (process,) = wait_until(lambda: cowfold.machine.running("sleep", "600"), "it runs")
    return lambda: limits_on(process.pid)


@as_root_and_user
def test_a_rule_holds_at_once_and_a_connection_lives_on(cowfold, internet):
    internet.web("a.test", "b.test", "c.test")
    internet.tcp(echo, 7000)
    cowfold.create("--name", "dev", "--allow", "a.test:7000")
    cowfold.exec("dev", "mkfifo in; touch out; nc a.test 7000 <>in >out 2>&1 & echo one >in;"
                        "until grep -q one out; do sleep 0.01; done")
    assert reached(cowfold, "b.test") == []
    cowfold("update", "dev", "--allow", "b.test")
    assert reached(cowfold, "a.test", "b.test", "c.test") == ["b.test"]
    cowfold("update", "dev", "--allow", "http://c.test/in/", "--allow", "b.test")
    urls = ["b.test", "c.test/in/x", "c.test/out"]
    assert reached(cowfold, *urls) == urls[:2]
    cowfold.exec("dev", "echo two >in; until grep -q two out; do sleep 0.01; done")

    cowfold("stop", "dev")
    assert reached(cowfold, *urls) == urls[:2]
    assert recorded(cowfold)[-1] == ["a.test:7000", "b.test", "http://c.test/in/"]


def test_a_gateway_that_has_yet_to_start_gets_the_rule(cowfold, machine, internet):
    internet.web("a.test")
    cowfold.create("--name", "dev", "--network", "allowlist")
    cowfold("update", "dev", "--allow", "a.test")
    assert not machine.processes("cowfold-gateway")
    assert reached(cowfold, "a.test", SERVER) == ["a.test"]


def test_an_https_prefix_needs_the_authority_from_the_start(cowfold, internet, box):
    internet.web("example.test")
    sandbox = box("--network", "allowlist")
    update = ["update", sandbox.id, "--allow"]
    assert "cowfold stop" in cowfold.refuse(*update, "https://example.test/in/")
    assert "IPv6" in cowfold.refuse(*update, "[2001:db8::1]:80")
    cowfold("stop", sandbox.id)
    cowfold(*update, "https://example.test/in/")
    sandbox.sh("curl -f https://example.test/in/x")
    sandbox.denied("curl -f https://example.test/more/x")
    cowfold(*update, "https://example.test/more/")
    sandbox.sh("curl -f https://example.test/more/x")


@as_root_and_user
def test_limits_rise_and_fall_on_running_processes(cowfold):
    if cowfold.identity.uid:
        cowfold.delegate_cgroups()
    cowfold.create("--name", "dev", *LIMITS)
    limits = start_sleeper(cowfold)
    cowfold.exec("dev", allocate(48), expect=137)
    cowfold("update", "dev", "-m", "256m", "--cpus", "1", "--pids-limit", "50", "--disk", "1g")
    assert limits() == {"memory": 256 * MIB, "swap": 0, "cpus": 1, "pids": 50}
    cowfold.exec("dev", f"{allocate(48)} && head -c 30m /dev/zero >cached && sync cached")
    cowfold("update", "dev", "-m", "24m", "--cpus", "0.75")
    lowered = {"memory": 24 * MIB, "swap": 0, "cpus": 0.75, "pids": 50}
    assert limits() == lowered
    assert recorded(cowfold)[:4] == [24, 0.75, 50, 1024]
    cowfold("stop", "dev")
    assert start_sleeper(cowfold)() == lowered


def test_cpus_can_rise_past_those_of_the_caller(cowfold):
    cowfold.machine.cgroups.limit_cpu(100)
    cowfold.create("--name", "dev", "--cpus", "0.5")
    limits = start_sleeper(cowfold)
    cowfold("update", "dev", "--cpus", "2")
    assert limits()["cpus"] in (None, 2)


def test_a_disk_limit_can_be_set_and_raised(cowfold):
    cowfold.create("--name", "dev")
    cowfold("update", "dev", "--disk", "2m")
    assert cowfold("inspect", "dev").json()["enforced"]["disk"]
    cowfold.exec("dev", "head -c 4m /dev/zero >big; sleep 20", expect=137)
    cowfold("update", "dev", "--disk", "100m")
    cowfold.exec("dev", "head -c 4m /dev/zero >bigger; sleep 0.3")


def test_one_refused_part_leaves_all_as_it_was(cowfold, internet):
    internet.web("a.test")
    cowfold.create("--name", "dev", "--network", "allowlist", *LIMITS)
    limits = start_sleeper(cowfold)
    cowfold.exec("dev", "head -c 12m /dev/zero >/dev/shm/held; head -c 2m /dev/zero >file;"
                        "sleep 601 >/dev/null 2>&1 &")
    before = limits(), recorded(cowfold)
    for part, cause in [(["-m", "8m"], "of memory"), (["--pids-limit", "1"], "2 processes"),
                        (["--disk", "1m"], "already written 2"), (["--allow", "a b"], "bad net"),
                        (["--allow", "https://a.test/x"], "authority")]:
        assert cause in cowfold.refuse("update", "dev", "--cpus", "1", "--allow", "a.test", *part)
        assert (limits(), recorded(cowfold)) == before
    assert reached(cowfold, "a.test") == []


def test_a_gateway_that_dies_meanwhile_undoes_the_limits(cowfold, machine, internet):
    cowfold.create("--name", "dev", "--network", "allowlist", *LIMITS)
    limits = start_sleeper(cowfold)
    assert reached(cowfold, "a.test") == []
    before = limits(), recorded(cowfold)
    (gateway,) = machine.processes("cowfold-gateway")
    os.kill(gateway.pid, signal.SIGSTOP)
    update = cowfold.spawn("update", "dev", "-m", "64m", "--allow", "a.test")
    wait_until(lambda: limits()["memory"] == (64 + OWN_MIB) * MIB, "the update is under way")
    os.kill(gateway.pid, signal.SIGKILL)
    assert update.wait(30) == 1
    assert (limits(), recorded(cowfold)) == before
    assert "the network is closed" in cowfold.refuse("update", "dev", "--allow", "a.test")


def test_a_limit_with_no_cgroup_is_added_while_stopped(cowfold):
    cowfold.create("--name", "dev")
    refusal = cowfold.refuse("update", "dev", "-m", "64m")
    assert "no cgroup" in refusal and "cowfold stop" in refusal
    cowfold("stop", "dev")
    cowfold("update", "dev", "-m", "64m")
    seen = cowfold("inspect", "dev").json()
    assert (seen["status"], seen["enforced"]["memory"]) == ("stopped", True)
    assert start_sleeper(cowfold)()["memory"] == (64 + OWN_MIB) * MIB


@as_identity("user")
def test_a_limit_that_the_host_cannot_enforce_is_refused(cowfold):
    cowfold.create("--name", "dev", "--limits", "best-effort", "-m", "64m")
    for _ in ["live", "stopped"]:
        assert "cannot enforce the memory limit" in cowfold.refuse("update", "dev", "-m", "1g")
        assert recorded(cowfold)[0] == 64
        cowfold("stop", "dev")


@pytest.mark.parametrize("stopped", [False, True])
def test_bad_requests_are_refused(cowfold, stopped):
    cowfold.create("--name", "dev", "--network", "none")
    if stopped:
        cowfold("stop", "dev")
    assert "network is none" in cowfold.refuse("update", "dev", "--allow", "a.test")
    assert "nothing to change" in cowfold.refuse("update", "dev")
    assert "no sandbox" in cowfold.refuse("update", "other", "--disk", "1g")
    assert "--memory" in cowfold.refuse("update", "dev", "-m", "1k", expect=2)
    assert "unknown option" in cowfold.refuse("update", "dev", "--trial", expect=2)
