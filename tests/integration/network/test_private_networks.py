"""Members of a private network reach each other, and nobody else gains or sees anything."""

import json
import os
import signal
import subprocess

import pytest

from harness import as_identity, every_identity, wait_until

pytest_plugins = ["harness.network"]


def member(cowfold, name, *options, network="ci", says=None):
    """A sandbox that answers on port 80 with its name."""
    sandbox = cowfold.create("--name", name, "--network", network, *options)
    cowfold.exec(name, f"echo {says or name} >/tmp/index.html; httpd -h /tmp")
    return sandbox


def fetch(*hosts):
    return f"for host in {' '.join(hosts)}; do wget -qO- http://$host/ || echo -; done"


def addresses(cowfold, network="ci"):
    members = cowfold("network", "inspect", network).json()["members"]
    return {each["names"][0]: each["address"] for each in members}


def keeper_of(cowfold, sandbox):
    directory = str(cowfold.store / "sandboxes" / sandbox)
    (pid,) = [each.pid for each in cowfold.machine.processes("cowfold-keeper")
              if any(os.path.realpath(f"/proc/{each.pid}/fd/{fd}") == directory
                     for fd in os.listdir(f"/proc/{each.pid}/fd"))]
    return pid


def python(cowfold, code, *options):
    return cowfold("run", "-i", "--network", "ci", *options, "host", "python3", input=code).stdout


@pytest.fixture
def ci(cowfold):
    assert cowfold("network", "create", "ci").stdout == "ci\n"


@every_identity
def test_members_reach_each_other_by_every_name(cowfold, ci):
    links = subprocess.check_output(["ip", "-o", "link"])
    early = member(cowfold, "early")
    assert cowfold.exec(early, fetch("db")) == "-\n"
    db = member(cowfold, "My_DB", "--network-alias", "db", "--network-alias", "db.test", "-h", "pg")
    names = ["my_db", "DB", "db.test", "pg", db[:12], addresses(cowfold)["my_db"]]
    assert cowfold.exec(early, fetch(*names)) == "My_DB\n" * len(names)
    assert cowfold.exec(db, fetch("early", "db", "d", "test")) == "early\nMy_DB\n-\n-\n"
    assert cowfold.exec(db, "hostname -i") == f"{names[-1]}\n"
    assert subprocess.check_output(["ip", "-o", "link"]) == links
    assert not subprocess.check_output(["ss", "-Hltun"])


@as_identity("user")
def test_udp_passes_and_a_closed_port_refuses_at_connect(cowfold, ci):
    cowfold.create("--name", "echo", "--network", "ci", image="host")
    cowfold.exec("echo", "python3", "-i", input="""
import os, socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 65535))
if not os.fork():
    os.closerange(0, 3)
    udp.sendto(*udp.recvfrom(60000))
""")
    assert python(cowfold, """
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(b"x" * 50000, ("echo", 65535))
print(len(udp.recv(60000)))
for port in 53, 80, 5432:
    print(socket.socket().connect_ex(("echo", port)))
""").split() == ["50000", "111", "111", "111"]


@as_identity("root", "user")
def test_other_networks_and_outsiders_see_nothing(cowfold, ci):
    cowfold("network", "create", "other")
    member(cowfold, "one", "--network-alias", "db", "-p", "80")
    member(cowfold, "only")
    member(cowfold, "two", "--network-alias", "db", network="other")
    hosts = fetch("db", "one", "only")
    assert cowfold.sh(hosts, "--network", "ci") == "one\none\nonly\n"
    assert cowfold.sh(hosts, "--network", "other") == "two\n-\n-\n"
    one, only = addresses(cowfold).values()
    assert cowfold.sh(fetch(one, only), "--network", "other") == "two\n-\n"
    assert cowfold.sh(fetch("db", one), "--network", "allowlist") == "-\n-\n"
    assert "reserved" in cowfold("run", "busybox", "sh", "-c", fetch(one)).stderr


@as_identity("root", "user")
def test_each_member_keeps_its_own_way_out(cowfold, ci, internet):
    internet.web("a.test", "b.test")
    member(cowfold, "open")
    member(cowfold, "listed", "--allow", "a.test")
    member(cowfold, "closed", "--network", "allowlist")
    member(cowfold, "none", "--network", "none")
    for name, outside in [("open", "okok"), ("listed", "ok-\n"), ("closed", "-\n-\n"),
                          ("none", "-\n-\n")]:
        assert cowfold.exec(name, fetch("open", "a.test", "b.test")) == f"open\n{outside}"
    assert "No running member" in cowfold("exec", "closed", "sh", "-c", fetch("db")).stderr


def test_a_members_gateway_is_not_reached_over_the_bridge(cowfold, ci, internet):
    """A sandbox has no power to route this way, so the test does it for one."""
    web = internet.web("a.test")
    member(cowfold, "open")
    member(cowfold, "closed", "--network", "allowlist")
    cowfold.exec("closed", "sleep 600 >/dev/null 2>&1 &")
    (inside,) = wait_until(lambda: cowfold.machine.running("sleep", "600"), "it runs")
    server = cowfold.exec("open", "nslookup -type=a a.test").split("Address: ")[-1].strip()
    subprocess.run(["nsenter", f"--net=/proc/{inside.pid}/ns/net", "ip", "route", "add", server,
                    "via", addresses(cowfold)["open"], "table", "local"], check=True)
    assert cowfold.exec("closed", f"timeout 1 wget -qO- http://{server}/; {fetch('open')}") \
        == "open\n"
    assert web.connections == 0
    assert "eth0" not in cowfold.exec("closed", "cat /proc/net/if_inet6; true")


def test_an_internal_network_has_no_way_out(cowfold, internet):
    internet.web("a.test")
    cowfold("network", "create", "ci")
    member(cowfold, "earlier")
    cowfold("stop", "earlier")
    cowfold("network", "rm", "ci")
    assert "network create ci" in cowfold.refuse("exec", "earlier", "true", expect=125)
    cowfold("network", "create", "--internal", "-d", "bridge", "ci")
    assert "is internal" in cowfold.refuse("exec", "earlier", "true", expect=125)

    member(cowfold, "db")
    result = cowfold("run", "--network", "ci", "--network", "public", "--allow", "a.test",
                     "busybox", "sh", "-c", fetch("db", "a.test"))
    assert result.stdout == "db\n-\n" and "no effect" in result.stderr
    assert "reaches only its private network" in result.stderr
    cowfold.refuse("update", "db", "--allow", "a.test")


def test_a_networks_name_leaves_a_configured_mode_alone(cowfold, ci, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"network": "allowlist"}))
    sandbox = cowfold.create("--config", tmp_path / "config.json", "--network", "ci")
    policy = cowfold("inspect", sandbox).json()["networkPolicy"]
    assert (policy["mode"], policy["privateNetwork"]) == ("allowlist", "ci")
    cowfold.sh("true", "--network", "ci", "--report", "report.json")
    assert json.loads((cowfold.home / "report.json").read_text())["privateNetwork"] == "ci"


@as_identity("root", "user")
def test_it_survives_the_death_of_any_member(cowfold, ci):
    first, second = member(cowfold, "first"), member(cowfold, "second")
    os.kill(keeper_of(cowfold, first), signal.SIGKILL)
    suspended = keeper_of(cowfold, second)
    os.kill(suspended, signal.SIGSTOP)
    try:
        member(cowfold, "third")
        assert cowfold.exec("third", fetch("second", "first")) == "second\n-\n"
    finally:
        os.kill(suspended, signal.SIGCONT)
    cowfold.exec("first", "echo again >/tmp/index.html; httpd -h /tmp")
    assert cowfold.exec("second", fetch("first", "third")) == "again\nthird\n"

    cowfold("snapshot", "create", "third", "saved")
    cowfold("snapshot", "restore", "third", "saved")
    assert cowfold.exec("third", fetch("first")) == "again\n"
    assert cowfold.sh(fetch("first"), "--network", "allowlist", image="snapshot:saved") == "-\n"
    cowfold("rm", "first", "second", "third")
    cowfold.wait_until_clean()
    member(cowfold, "fourth")
    assert cowfold.sh(fetch("fourth"), "--network", "ci") == "fourth\n"


@as_identity("user")
def test_members_that_start_together_share_one_bridge(cowfold, ci):
    names = [f"m{number}" for number in range(8)]
    starts = [cowfold.spawn("create", "--name", name, "--network", "ci", "--network-alias", "all",
                            "busybox") for name in names]
    assert [start.wait(60) for start in starts] == [0] * len(names)
    for name in names:
        cowfold.exec(name, f"echo {name} >/tmp/index.html; httpd -h /tmp")
    for _ in range(5):
        assert cowfold.sh(fetch(*names), "--network", "ci").split() == names
    answer = cowfold.exec("m0", "nslookup -type=a all")
    assert all(f"{address}\n" in answer for address in addresses(cowfold).values())


def test_only_the_operator_joins_a_sandbox(cowfold, ci):
    member(cowfold, "postgres", "--network-alias", "db")
    outside = cowfold.mcp("--default-image", "busybox")
    outside.refuse("create_sandbox", network="ci")
    outside.refuse("execute_command", sandboxId="postgres", command="true")

    inside = cowfold.mcp("--default-image", "busybox", "--network", "ci", "--network", "allowlist")
    assert inside.sh(fetch("db")) == "postgres\n"
    assert inside.sh(fetch("db"), sandboxId=inside.create(network="none")) == "-\n"
    inside.create(name="db")
    members = cowfold("network", "inspect", "ci").json()["members"]
    assert ["db" in each["names"] for each in members] == [True, False, False]


def test_networks_are_listed_and_removed(cowfold):
    assert cowfold("network", "ls", "--json").json() == []
    for name in "ci", "a.json":
        cowfold("network", "create", name)
    assert "already exists" in cowfold.refuse("network", "create", "ci")
    db = member(cowfold, "db")
    assert [(each["name"], each["running"]) for each in cowfold("network", "ls", "--json").json()] \
        == [("a.json", 0), ("ci", 1)]
    assert db in cowfold.refuse("network", "rm", "ci")
    cowfold("rm", "db")
    cowfold.sh("true", "--network", "ci")
    cowfold("network", "rm", "ci")
    assert "no network" in cowfold.refuse("network", "rm", "ci")
    (cowfold.store / "networks/a.json.json").write_text("")
    assert "damaged" in cowfold.refuse("run", "--network", "a.json", "busybox", "true", expect=125)
    cowfold("network", "rm", "-f", "ci", "a.json")
    assert not list(cowfold.store.glob("networks/*"))


def test_networks_are_chosen_and_pruned_as_in_docker(cowfold):
    for name, job in [("a", "1"), ("b", "1"), ("c", "2")]:
        cowfold("network", "create", "--label", "job=0", "--label", f"job={job}", name)
    cowfold("stop", cowfold.create("--net", "b", "--net-alias", "db"))
    assert cowfold("network", "ls", "-q", "-f", "label=job=1").stdout == "a\nb\n"
    assert cowfold("network", "ls", "--filter=name=^c$",
                   '--format={{.Name}} {{.Driver}} {{.Label "job"}}').stdout == "c bridge 2\n"
    assert cowfold("network", "inspect", "-f", "{{.Internal}}", "a").stdout == "false\n"
    assert cowfold("network", "prune", "-f", "--filter", "label=job=1").stdout == "a\n"
    assert cowfold("network", "prune").stdout == "c\n"
    assert cowfold("network", "ls", "-q").stdout == "b\n" and cowfold("images", "-q").stdout
    assert "--network NAME" in cowfold.refuse("network", "connect", "b", "box", expect=2)
    assert "64 KiB" in cowfold.refuse("network", "create", "--label", "a=" + "b" * 70000, "big")


def test_a_template_lists_the_members(cowfold, ci):
    def shown(template):
        return cowfold("network", "inspect", "-f", template, "ci").stdout

    assert shown("{{len .Containers}}") == "0\n"
    member(cowfold, "db", "--network-alias", "other")
    (seat,) = cowfold("network", "inspect", "ci").json()["members"]
    assert shown("{{range $id, $c := .Containers}}{{$id}} {{.Name}} {{$c.IPv4Address}}{{end}}") == (
        f"{seat['sandboxId']} db {seat['address']}/16\n")
    assert "-labels" not in cowfold.refuse("network", "inspect", "-f", "{{.Nothing}}", "ci")


def test_bad_names_are_refused(cowfold, ci):
    for name in "../x", "", "None", "public", "host", "a" * 64:
        cowfold.refuse("network", "create", name)
    cowfold.refuse("network", "rm", "../format")
    many = [f"--network-alias={'a' * 61}{number}" for number in range(10, 27)]
    for options, cause in [(["--network", "publik"], "no network 'publik'"),
                           (["--network", "host"], "--host-port"),
                           (["--network", "container:db"], "network create"),
                           (["--network", "ci", "--network", "other"], "only one"),
                           (["--network-alias", "db"], "needs a private network"),
                           (["--network", "ci", "--network-alias", "a b"], "not a valid alias"),
                           (["--network", "ci", "--network-alias", "localhost"], "no lookup"),
                           (["--network", "ci", "--network-alias", "1.2.3.4"], "no lookup"),
                           (["--network", "ci", *many], "at most 16")]:
        assert cause in cowfold.refuse("create", *options, "busybox", expect=2)
    member(cowfold, "n" * 63, "-h", "h" * 63, *many[1:], says="long")
    assert cowfold.sh(fetch("a" * 61 + "26"), "--network", "ci") == "long\n"
