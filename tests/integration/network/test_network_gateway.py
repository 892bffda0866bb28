"""The gateway as a process: its life, its confinement, its bounds and the host's proxy."""

import base64
import ctypes
import errno
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import as_identity, linux, wait_until
from harness.internet import OTHER_SERVER, SERVER, SERVER_V6
from harness.network import as_root_and_user, echo, resolve

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

NETLINK_NETFILTER = 12
PR_SET_SECCOMP, SECCOMP_MODE_FILTER, RETURN_ERRNO, RETURN_ALLOW = 22, 2, 0x50000, 0x7fff0000


def status(path):
    return dict(line.split(":\t", 1) for line in Path(path, "status").read_text().splitlines())


@as_identity("root", "user")
def test_it_starts_at_the_first_use_confined_and_then_sleeps(box, internet, machine):
    internet.web("example.test")
    sandbox = box(env={"TOKEN": "of the host"})
    assert not machine.processes("cowfold-gateway")
    sandbox.sh("curl -fsS example.test")
    (gateway,) = machine.processes("cowfold-gateway")
    proc = Path(f"/proc/{gateway.pid}")
    for thread in proc.glob("task/*"):
        facts = status(thread)
        assert (facts["Seccomp"], facts["NoNewPrivs"], int(facts["CapPrm"], 16)) == ("2", "1", 0)
        assert "0" not in facts["Uid"].split() + facts["Gid"].split()
    assert (proc / "environ").read_bytes() == b""
    assert (proc / "mem").stat().st_uid == 0, "it is dumpable"

    def switches():
        return [status(thread)["voluntary_ctxt_switches"] for pid in (gateway.pid, gateway.parent)
                for thread in Path(f"/proc/{pid}/task").iterdir()]

    def sleeps():
        before = switches()
        time.sleep(0.3)
        return switches() == before

    wait_until(sleeps, "the gateway and its keeper stop waking")


def test_if_it_dies_the_network_is_closed(box, internet, machine):
    web = internet.web("example.test")
    sandbox = box("--network", "public", "--allow", f"[{SERVER_V6}]:80")
    # Its own server on the same port must not be mistaken for the world.
    sandbox.sh("python3 -m http.server -b :: 80 >/dev/null 2>&1 &"
               "until curl -so /dev/null localhost; do sleep 0.05; done; curl -fsS example.test")
    (gateway,) = machine.processes("cowfold-gateway")
    os.kill(gateway.pid, signal.SIGKILL)
    sandbox.gateway_killed = True
    for host in ("example.test", SERVER, f"{SERVER}:81", f"[{SERVER_V6}]"):
        assert "the gateway has ended" in sandbox.denied(f"curl '{host}'")
    assert web.connections == 1
    assert not machine.processes("cowfold-gateway") and not machine.zombies(gateway.parent)


def test_it_dies_with_its_keeper(box, machine):
    box().sh("getent hosts example.test || true")
    (gateway,) = machine.processes("cowfold-gateway")
    os.kill(gateway.parent, signal.SIGKILL)
    wait_until(lambda: not machine.processes("cowfold-gateway"), "the gateway is gone")


def test_connections_are_bounded_and_lookups_go_on(box, internet):
    held = internet.tcp(echo, 7)
    internet.names["example.test"] = [SERVER]
    result = box().run("python3 -", input=f"""
import socket
def echoes(peer):
    try:
        peer.connect(("{SERVER}", 7))
        peer.sendall(b"x")
        return peer.recv(1) == b"x"
    except OSError:
        return False
peers = [socket.socket() for _ in range(520)]
print(sum(map(echoes, peers)), socket.gethostbyname("example.test"))
for peer in peers:
    peer.close()
print(any(echoes(socket.socket()) for _ in range(500)))
""")
    assert result.stdout.split() == ["512", SERVER, "True"]
    assert "512 connections" in result.stderr and held.connections == 513


def test_it_survives_noise(box, internet):
    web = internet.web("example.test")
    sandbox = box("--allow", "https://example.test/open/", "--allow", "http://example.test/open/",
                  "--allow", "example.test:8443")
    sandbox.python(r"""
import contextlib, random, socket, ssl
chance = random.Random(7)
hello = ssl.MemoryBIO()
with contextlib.suppress(ssl.SSLWantReadError):
    ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, False, "a.test").do_handshake()
head = b"POST /shut/%2e./a?b HTTP/1.1\r\nHost: example.test\r\nTransfer-Encoding: chunked\r\n\r\n"
query = b"\0\7\1\0\0\1\0\0\0\0\0\0\4leak\4test\0\0\1\0\1"
def mutate(sample):
    data = bytearray(sample)
    for _ in range(chance.randrange(1, 4)):
        at = chance.randrange(len(data) + 1)
        data[at:at + chance.randrange(3)] = chance.choices(b"\0\r\n %:./\xc0\xff\x0c", k=2)
    return data[:chance.choice([None, None, chance.randrange(len(data))])]
samples = [hello.read(), head + b"1\r\na\r\n0\r\n\r\n"]
for _ in range(500):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(mutate(query), ("198.18.0.1", 53))
    with socket.socket() as tcp, contextlib.suppress(OSError):
        tcp.connect(("example.test", chance.choice([80, 443, 8443])))
        tcp.sendall(mutate(chance.choice(samples)))
        tcp.shutdown(socket.SHUT_WR)
        tcp.recv(1)
""")
    assert web.connections == 0 and set(internet.queries) == {"example.test"}
    assert sandbox.sh("curl -fsS https://example.test/open/") == "ok"


def remove_call(name, arguments, error):
    """Makes a system call fail from now on, when {index: value} matches its arguments."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    wanted = {0: linux.syscall_numbers()[name], **{16 + 8 * i: arguments[i] for i in arguments}}
    steps = [(give, 0, 0, RETURN_ERRNO | error), (give, 0, 0, RETURN_ALLOW)]
    for offset, value in wanted.items():
        steps[:0] = [(load, 0, 0, offset), (jump_if_equal, 0, len(steps) - 1, value)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    linux.call("prctl", PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program)


def remove_nftables():
    remove_call("socket", {2: NETLINK_NETFILTER}, errno.EPROTONOSUPPORT)


def remove_tproxy():
    remove_call("setsockopt", {1: socket.SOL_IP, 2: socket.IP_TRANSPARENT}, errno.ENOPROTOOPT)


@as_root_and_user
@pytest.mark.parametrize("lack", [None, remove_tproxy])
def test_connections_are_tracked_only_on_a_host_without_tproxy(box, internet, machine, lack):
    internet.web("example.test")
    internet.web(address=SERVER_V6)
    denied = internet.web(address=OTHER_SERVER)
    sandbox = box("--allow", "example.test", "--allow", f"[{SERVER_V6}]:80", preexec_fn=lack)
    assert sandbox.sh(f"RES_OPTIONS=use-vc curl -fsS example.test '[{SERVER_V6}]'") == "okok"
    assert f"--allow {OTHER_SERVER}:80" in sandbox.denied(f"curl {OTHER_SERVER}")
    (init, *_) = machine.processes("cowfold-init")
    tracked = subprocess.check_output(["nsenter", "-n", "-t", str(init.pid), "sh", "-c",
                                       "cat /proc/sys/net/netfilter/nf_conntrack_count || echo 0"])
    assert (int(tracked) > 0) == bool(lack) and denied.connections == 0


def test_a_host_without_veth_has_the_address_on_loopback(box, internet):
    internet.web("example.test")
    size_of_the_request_for_a_pair = 176
    sandbox = box(preexec_fn=lambda: remove_call(
        "sendto", {2: size_of_the_request_for_a_pair}, errno.EOPNOTSUPP))
    assert sandbox.sh("ip -o link | cut -d' ' -f2; curl -fsS example.test") == "lo:\nok"


def test_a_host_without_nftables_is_told_so_and_none_still_works(cowfold):
    message = cowfold.refuse("run", "host", "true", expect=125, preexec_fn=remove_nftables)
    assert "nftables" in message and "--network none" in message
    cowfold("run", "--network", "none", "host", "true", preexec_fn=remove_nftables)
    assert "modprobe" in cowfold("doctor", preexec_fn=remove_nftables).stdout


@pytest.fixture
def proxy(internet):
    """A proxy on the host's loopback that takes every name for SERVER, and refuses blocked.test."""
    def pump(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    def serve(client):
        head = client.recv(65536)
        server.requests.append(head.decode())
        if b"blocked.test" in head:
            return client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        tunnel = head.startswith(b"CONNECT")
        with socket.create_connection((SERVER, 443 if tunnel else 80)) as far:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n") if tunnel else far.sendall(head)
            back = threading.Thread(target=pump, args=[far, client], daemon=True)
            back.start()
            pump(client, far)
            back.join()

    server = internet.tcp(serve, 3128, "127.0.0.1")
    return server


def test_connections_go_through_the_host_s_proxy(box, internet, proxy):
    web, direct = internet.web(), internet.web("a.direct.test", address=OTHER_SERVER)
    sandbox = box("--allow=*.test", "--inject-header", "https://a.example.test/ X-Key: 1", env={
        "HTTPS_PROXY": "http://me:p%40ss@localhost:3128/", "no_proxy": "localhost, .direct.test"})
    assert sandbox.sh("curl -fsS https://example.test/ example.test/plain https://a.example.test/ "
                      "a.direct.test") == "okokokok"
    assert [head.split(" HTTP")[0] for head in proxy.requests] == [
        "CONNECT example.test:443", "GET http://example.test/plain", "CONNECT a.example.test:443"]
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in proxy.requests)
    assert (web.requests[2].headers["X-Key"], direct.paths) == ("1", ["/"])
    assert set(internet.queries) == {"a.direct.test"}
    assert "proxy answered 403" in sandbox.denied("curl https://blocked.test/")
    sandbox.denied("curl https://other.example/")
    assert "TRACE" in sandbox.denied("curl -f -X TRACE example.test")
    assert proxy.connections == 4


def test_behind_a_proxy_a_name_stays_a_name_and_apt_s_probe_does_not_wait(box, internet, proxy):
    direct = internet.web("a.direct.test", "example.test")
    sandbox = box(env={"https_proxy": "http://localhost:3128", "no_proxy": ".direct.test"})
    assert sandbox.sh("curl -fsS a.direct.test https://example.test/") == "okok"
    assert [head.split()[1] for head in proxy.requests] == ["example.test:443"]
    assert resolve(sandbox, ("_http._tcp.example.test", "SRV")) == ["ENODATA"]
    assert set(internet.queries) == {"a.direct.test"} and len(direct.requests) == 2


def test_the_proxy_options_serve_where_a_client_strips_the_variables(box, internet, proxy):
    internet.web()
    assert box("--proxy", "http://127.0.0.1:3128").sh("curl -fsS https://example.test/") == "ok"


def test_a_proxy_that_cannot_be_used_is_not_bypassed(box, internet):
    web = internet.web("example.test")
    for url, cause in (("socks5://me:secret@127.0.0.1:1080", "plain HTTP proxy"),
                       ("127.0.0.1:3128", "cannot connect to the host's proxy")):
        explanation = box(env={"https_proxy": url}).denied(f"curl https://{SERVER}/")
        assert cause in explanation and "secret" not in explanation
    assert web.connections == 0
