"""cowfold on another machine, through a real OpenSSH. `make test-fleet` runs these."""

import json

import pytest

from harness import as_identity, wait_until
from harness.fleet import Ssh
from harness.manual import examples
from harness.sdk import SdkClient, every_sdk

pytestmark = as_identity("user")


@pytest.fixture
def ssh(machine, identity):
    with Ssh(machine, identity) as fleet:
        yield fleet


def busy_server(ssh):
    """Returns a server that is in the middle of a call, with a detached process beside it."""
    server = ssh.remote().mcp("--default-image", "host")
    server.sh("setsid sleep 601 >/dev/null 2>&1 &")
    server.begin("execute_command", command="sleep 602", timeoutMs=600_000)
    wait_until(lambda: ssh.machine.running("sleep", "602"), "the call runs")
    assert ssh.node.sandbox_dirs()
    return server


@every_sdk
def test_the_manuals_entry_serves_a_real_client(ssh, sdk):
    (entry,) = examples("cowfold-fleet.7", "json", "SSH")
    with SdkClient(ssh.client_entry(json.loads(entry)), sdk) as client:
        text = "".join(f"line {number} é\n" for number in range(100_000))
        client.call("write_file", path="large", content=text)
        assert client.sh("wc -c <large") == f"{len(text.encode())}\n"
        assert len(ssh.node("ls", "--json").json()) == 1
    ssh.wait_until_clean()


def test_a_killed_client_leaves_nothing(ssh):
    busy_server(ssh).process.kill()
    ssh.wait_until_clean()


def test_a_connection_that_goes_silent_leaves_nothing(ssh):
    server = busy_server(ssh)
    ssh.unplug()
    ssh.wait_until_clean()
    assert "Timeout, client not responding" in ssh.log()
    server.process.kill()


def test_a_named_sandbox_waits_for_the_next_connection(ssh):
    remote = ssh.remote()
    first = remote.mcp("--default-image", "host")
    first.sh("echo kept >note", sandboxId=first.create(name="work"))
    assert first.close() == 0, "its keeper must not hold the connection open"
    second = remote.mcp("--default-image", "host")
    assert second.call("create_sandbox", name="work")["reused"]
    assert second.sh("cat note", sandboxId="work") == "kept\n"
    assert remote("exec", "work", "sh", "-c", "cat note; exit 7", expect=7).stdout == "kept\n"
    remote("rm", "work")
    second.close()
    ssh.wait_until_clean()


def test_a_run_with_a_terminal_ends_with_its_connection(ssh):
    client = ssh.remote("-tt").spawn("run", "host", "sleep", "600")
    wait_until(lambda: ssh.machine.running("sleep", "600"), "the command runs")
    client.kill()
    ssh.wait_until_clean()


def test_a_forced_command_fixes_the_policy(ssh):
    (line,) = examples("cowfold-fleet.7", "", "SSH")
    key = (ssh.home / ".ssh/id_ed25519.pub").read_text()
    (ssh.home / ".ssh/authorized_keys").write_text(line[:line.index("ssh-ed25519")] + key)
    server = ssh.remote().mcp("--network", "public")
    assert server.call("create_sandbox")["network"] == "none"
    server.refuse("create_sandbox", network="public")


def test_a_shared_home_is_refused_as_a_store_until_the_configuration_moves_it(ssh):
    remote = ssh.remote()
    ssh.machine.write_etc("cowfold/config.json", "{}")
    archive = ssh.machine.session.archive("busybox")
    for said in (remote.refuse("run", "host", "true", expect=125),
                 remote.refuse("image", "import", archive), remote("doctor", expect=1).stdout,
                 str(remote.mcp("--default-image", "host").refuse("create_sandbox"))):
        assert "cannot hold overlay layers" in said and "--store" in said
    assert not list((ssh.home / ".local/share/cowfold").iterdir())

    (config,) = examples("cowfold-fleet.7", "json", "A STORE ON EACH MACHINE")
    ssh.sh("mkdir -p .config/cowfold; cat >.config/cowfold/config.json",
           input=config.replace("/var/tmp/cowfold-alice", f"{ssh.local}/store"))
    assert remote.sh("echo moved", image="host") == "moved\n"
