"""The harness keeps its own promises, on which the safety of every other test rests."""

import errno
import socket
import subprocess
from pathlib import Path

import pytest

from harness import every_identity
from harness.machine import Machine


def test_network_has_only_loopback_and_private_names(machine):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with socket.socket() as probe:
        assert probe.connect_ex(("203.0.113.9", 80)) == errno.ENETUNREACH
    machine.add_address("203.0.113.9", "example.test")
    with socket.create_server(("203.0.113.9", 80)), socket.create_connection(("example.test", 80)):
        pass


@every_identity
def test_identities_have_accounts(machine, identity):
    command = machine.cgroups.command(identity.command("id", "-un"))
    assert subprocess.check_output(command, text=True) == identity.login + "\n"


def test_etc_files_vanish_with_the_test(session):
    with Machine(session) as inner:
        inner.write_etc("cowfold/harness-probe", "private")
        assert Path("/etc/cowfold/harness-probe").read_text() == "private"
        assert Path("/etc/subuid").read_text().startswith("ranged:")
    assert not Path("/etc/cowfold/harness-probe").exists()


def test_a_detached_process_is_reported_and_ended(session, machine, monkeypatch):
    monkeypatch.setattr("harness.waiting.SLOWDOWN", 0.05)
    with pytest.raises(AssertionError, match="processes were left.*sleep"), Machine(session):
        subprocess.run(["setsid", "--fork", "sleep", "60"], check=True)
    assert machine.processes() == []


def test_a_sanitizer_report_fails_the_test(session):
    with pytest.raises(AssertionError, match="use-after-free"), Machine(session) as inner:
        (inner.reports / "report.1").write_text("heap-use-after-free")
