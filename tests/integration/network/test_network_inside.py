"""The network as programs in the sandbox find it: its interfaces, and what any user may do."""

import json

import pytest

from harness import as_identity
from harness.internet import SERVER
from harness.network import as_root_and_user
from harness.runtime import GVISOR

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

PING = """
import socket
def ping(address):
    family, protocol, kind = (10, 58, 128) if ":" in address else (2, 1, 8)
    with socket.socket(family, socket.SOCK_DGRAM, protocol) as icmp:
        icmp.settimeout(0.3)
        icmp.sendto(bytes([kind]) + bytes(7) + b"hello", (address, 0))
        try:
            return icmp.recv(64).endswith(b"hello")
        except OSError:
            return False
"""


@as_root_and_user
def test_with_a_network_there_is_an_interface_besides_loopback(cowfold):
    # With a carrier from the first moment.
    link = cowfold("run", "host", "ip", "link", "show", "eth0").stdout
    assert (",UP" if GVISOR else "state UP") in link
    address, route, *others = cowfold.sh("hostname -I; ip route", image="host").splitlines()
    assert address.split() == ["198.18.0.1"]
    assert route.startswith("default via 198.18.0.2 dev eth0") and (GVISOR or not others)
    assert cowfold.sh("ip -o link | cut -d' ' -f2", "--network", "none", image="host") == "lo:\n"


def test_node_finds_an_outward_address_at_which_a_server_can_be_reached(box):
    sandbox = box("--network", "allowlist")
    (found,) = json.loads(sandbox.sh("node -p 'JSON.stringify(os.networkInterfaces().eth0)'"))
    assert not found["internal"]
    assert sandbox.python(f"""
import socket
with socket.create_server(({found["address"]!r}, 0)) as server:
    socket.create_connection(server.getsockname()).sendall(b"own")
    print(server.accept()[0].recv(3).decode())""") == "own\n"


def test_the_interface_leads_nowhere(box, internet):
    web = internet.web()
    box("--network", "allowlist").sh(f"! curl -m 0.3 --interface eth0 {SERVER}")
    assert web.connections == 0


@as_root_and_user
@pytest.mark.parametrize("user, mode", [("0", "public"), ("1000:1000", "public"),
                                        ("65534:65534", "none")])
def test_every_user_can_ping_loopback_and_bind_a_low_port(cowfold, user, mode):
    code = PING + "socket.create_server(('', 80)); print(ping('127.0.0.1'), ping('::1'))"
    assert cowfold("run", "-u", user, "--network", mode, "host", "python3", "-c",
                   code).stdout == "True True\n"


@as_identity("single")
def test_ping_works_with_one_id(cowfold):
    assert cowfold("run", "host", "python3", "-c",
                   PING + "print(ping('127.0.0.1'))").stdout == "True\n"


@as_identity("user")
def test_ping_works_when_subordinate_ids_lie_below_the_user_s_own(cowfold, machine):
    machine.write_etc("subgid", "ranged:2000:3000\n")
    for user in ("0:0", "0:1", "0:3000"):
        assert cowfold("run", "-u", user, "host", "python3", "-c",
                       PING + "print(ping('127.0.0.1'))").stdout == "True\n"


def test_no_ping_of_another_machine_seems_to_succeed(box, internet):
    assert box().python(PING + f"print(ping('{SERVER}'), ping('198.18.0.2'))") == "False False\n"
