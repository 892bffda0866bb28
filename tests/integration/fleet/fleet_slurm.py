"""cowfold under a real Slurm with two nodes. `make test-fleet` runs these."""

import json
import signal

import pytest

from harness import as_identity, wait_until
from harness.fleet import Slurm
from harness.manual import examples
from harness.pulling import NOISE, Site
from harness.sdk import SdkClient

pytestmark = as_identity("user")


@pytest.fixture
def slurm(machine, identity):
    with Slurm(machine, identity) as fleet:
        yield fleet


def report(slurm, name):
    return json.loads((slurm.home / name).read_text())


def test_the_manuals_entry_serves_a_client_from_each_node(slurm):
    (entry,) = examples("cowfold-fleet.7", "json", "SLURM")
    started = slurm.client_entry(json.loads(entry))
    with SdkClient(started, "1.x") as first, SdkClient(started, "2.x") as second:
        text = "".join(f"line {number} é\n" for number in range(20_000))
        for client in (first, second):
            client.call("write_file", path="large", content=text)
            assert client.sh("wc -c <large") == f"{len(text.encode())}\n"
            assert text.startswith(client.call("read_file", path="large")["content"])
        assert [len(node("ls", "--json").json()) for node in slurm.nodes.values()] == [1, 1]
    slurm.wait_until_clean()


def test_the_manuals_job_array_spreads_over_both_nodes(slurm):
    (script,) = examples("cowfold-fleet.7", "sh", "SLURM")
    slurm.sh("cat >job.sh; sbatch job.sh", input=script)
    slurm.wait_for_jobs()
    reports = [report(slurm, f"task-{task}.json") for task in range(1, 5)]
    assert [each["exitCode"] for each in reports] == [0] * 4
    assert {each["labels"]["node"] for each in reports} == set(slurm.nodes)
    for task in range(1, 5):
        assert (slurm.home / f"task-{task}.log").read_text() == f"shard {task}\n"
    slurm.wait_until_clean()


def test_scancel_ends_a_server_and_its_sandboxes(slurm):
    server = slurm.remote().mcp("--default-image", "host")
    server.sh("trap '' TERM; setsid sleep 601 >/dev/null 2>&1 &")
    server.begin("execute_command", command="sleep 602", timeoutMs=600_000)
    wait_until(lambda: slurm.machine.running("sleep", "602"), "the call runs")
    slurm.sh("scancel --me")
    slurm.wait_until_clean()
    server.process.kill()


def test_a_killed_srun_leaves_no_process_and_gc_takes_the_files(slurm):
    """Slurm answers with SIGKILL to the whole step, keepers and all."""
    server = slurm.remote("--nodelist=n2").mcp("--default-image", "host")
    server.sh("setsid sleep 600 >/dev/null 2>&1 &")
    server.process.kill()
    slurm.wait_for_jobs()
    wait_until(lambda: not slurm.processes(), "the sandbox is dead")
    slurm.sh("srun --nodelist=n2 cowfold gc")
    slurm.wait_until_clean()


def test_scancel_ends_a_job_which_still_writes_its_report(slurm):
    slurm.sh("sbatch --wrap 'exec cowfold run --report report.json host sleep 600'")
    wait_until(lambda: slurm.machine.running("sleep", "600"), "the job runs", 30)
    slurm.sh("scancel --me")
    slurm.wait_for_jobs()
    slurm.wait_until_clean()
    assert report(slurm, "report.json")["exitCode"] in (128 + signal.SIGTERM, 128 + signal.SIGKILL)


def test_nodes_share_a_layout_in_the_home(slurm):
    layout = examples("cowfold-fleet.7", "sh", "SHARING IMAGES")[0]
    slurm.sh(f"cowfold image import {slurm.machine.session.archive('busybox')} tools:1")
    assert slurm.sh(layout) == "ready\n" * 2
    assert all(any(node.store.glob("layers/*")) for node in slurm.nodes.values())
    server = slurm.remote().mcp("--default-image", "oci:images/tools")
    assert "BusyBox" in server.sh("busybox")


def test_nodes_pull_from_the_mirror_and_spare_the_registry(slurm, machine):
    (config,) = examples("cowfold-fleet.7", "json", "SHARING IMAGES")
    slurm.sh("mkdir -p .config/cowfold; cat >.config/cowfold/config.json", input=config)
    with Site(machine) as site:
        mirror = site.serve_public(site.forward, "mirror.example.com")
        origin = site.serve_public(site.forward, "registry-1.docker.io", address="203.0.113.11")
        site.registry.push("team/app:1", [NOISE])
        slurm.sh(f"srun --nodes=2 cowfold image pull --certs-dir {mirror.trust[1]} team/app:1")
    assert len(mirror.asked("/team/app/manifests/1")) == 2 and not origin.requests
    for node in slurm.nodes.values():
        assert node("image", "inspect", "team/app:1").json()
