"""Modes and rules: what a sandbox reaches, and that a server sees nothing of a denial."""

import hashlib
import json
import random
import re
import time
from pathlib import Path

import pytest

from harness import as_identity, every_identity, wait_until
from harness.internet import HOST, OTHER_SERVER, SERVER, SERVER_V6
from harness.network import as_root_and_user, echo, request

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()


@every_identity
def test_public_is_the_default_and_needs_no_proxy_variables(box, internet):
    web = internet.web("example.test")
    sandbox = box()
    assert sandbox.sh(f"curl -fsS http://example.test/a https://example.test/b {SERVER}/c; "
                      "env | grep -ic proxy || true") == "okokok0\n"
    assert web.paths == ["/a", "/b", "/c"]


def test_none_has_only_its_own_loopback(box, internet, machine):
    web = internet.web("example.test")
    sandbox = box("--network", "none")
    assert sandbox.sh(f"curl -s example.test || echo $?; curl -s {SERVER} || echo $?") == "6\n7\n"
    assert (web.connections, internet.queries) == (0, [])
    assert not machine.processes("cowfold-gateway")


@as_root_and_user
def test_a_denied_name_reaches_neither_resolver_nor_server(box, internet):
    web = internet.web("example.test", "other.test")
    sandbox = box("--allow", "example.test")
    explanation = sandbox.denied("curl -sS http://other.test/")
    assert "other.test" in explanation and "--allow other.test" in explanation
    assert f"--allow {SERVER}:80" in sandbox.denied(f"curl -sS http://{SERVER}/")
    assert (web.connections, internet.queries) == (0, [])
    allowed = sandbox.run("curl -fsS https://example.test/")
    assert (allowed.stdout, allowed.stderr) == ("ok", "")


def test_a_rule_matches_whole_labels_in_any_case(box, internet):
    inside = ["example.test", "EXAMPLE.test.", "a.wild.test", "a.b.wild.test"]
    outside = ["a.example.test", "notexample.test", "example.test.evil.test", "wild.test",
               "notwild.test"]
    internet.web(*(name.lower().rstrip(".") for name in inside + outside))
    sandbox = box("--allow", " Example.Test.\r", "--allow", "*.wild.test")
    reached = sandbox.sh(f"for name in {' '.join(inside + outside)}; do "
                         "curl -fs -o /dev/null $name && echo $name; done; true")
    assert reached.split() == inside
    assert not set(outside) & set(internet.queries)


def test_no_kind_of_query_carries_a_name_out(box, internet):
    internet.web("example.test")
    assert box("--allow", "example.test").python(f"""
import socket, struct
def query(name, kind):
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"|"))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.sendto(query(b"leak|test", 1), ("{SERVER}", 53))
    udp.connect(("198.18.0.1", 53))
    for name, kind in [(b"leak|test", 16), (b"leak|test", 28), (b"example|test", 16),
                       (b"example|test\\0|leak", 1), (b"example.test", 1)]:
        udp.send(query(name, kind))
        print(*struct.unpack("!xxxBxxH", udp.recv(512)[:8]))
print("then")
with socket.create_connection(("198.18.0.1", 53)) as tcp:
    asked = query(b"example|test", 1)
    tcp.sendall(struct.pack("!H", len(asked)) + asked)
    print(socket.inet_ntoa(tcp.recv(512)[-4:]))
""").splitlines() == ["131 0", "131 0", "128 0", "131 0", "131 0", "then", "198.18.0.3"]
    assert set(internet.queries) == {"example.test"}


def test_a_name_that_does_not_exist_fails_to_resolve_and_is_no_denial(box, internet):
    result = box().run("curl -s missing.test", expect=6)
    assert result.stderr == "" and "missing.test" in internet.queries


def test_ports_addresses_and_ranges(box, internet):
    web = internet.web("example.test", http=8080)
    other = internet.web(address=OTHER_SERVER, http=8080)
    by_name = box("--allow", "example.test:8080")
    assert "--allow example.test" in by_name.denied("curl https://example.test/")
    assert "--allow example.test:8080" in box("--allow", "example.test").denied(
        "curl example.test:8080")
    by_range = box("--allow", "203.0.113.8/30", "--allow", f"{OTHER_SERVER}:443")
    assert f"--allow {OTHER_SERVER}:8080" in by_range.denied(f"curl {OTHER_SERVER}:8080")
    assert (web.connections, other.connections) == (0, 0)
    assert by_name.sh("curl -fsS example.test:8080") == "ok"
    assert by_range.sh(f"curl -fsSk {SERVER}:8080 https://{OTHER_SERVER}") == "okok"


def test_ipv6_servers_are_reached_by_name_and_by_rule(box, internet):
    internet.web("example.test", address=SERVER_V6)
    internet.names["both.example.test"] = [OTHER_SERVER, SERVER_V6]  # the first refuses
    assert box().sh("curl -fsS https://example.test/ both.example.test") == "okok"
    sandbox = box("--allow", f"[{SERVER_V6}]:80")
    assert sandbox.sh(f"curl -fsS 'http://[{SERVER_V6}]/'") == "ok"
    assert f"--allow [{SERVER_V6}]:443" in sandbox.denied(f"curl -k 'https://[{SERVER_V6}]/'")


@as_identity("root", "user")
def test_public_never_reaches_the_host(box, internet, machine):
    machine.add_address("203.0.113.99")
    servers = [internet.web("own.test", address=HOST),
               internet.web("alias.test", address="203.0.113.99"),
               internet.web("loop.test", address="127.0.0.1")]
    sandbox = box()
    for host in (HOST, "own.test", "alias.test"):
        assert "an address of the host" in sandbox.denied(f"curl {host}")
    assert "a loopback address" in sandbox.denied("curl loop.test")
    assert "--host-port 80" in sandbox.denied("curl host.cowfold.internal")
    sandbox.sh("curl -s localhost", expect=7)
    assert [server.connections for server in servers] == [0, 0, 0]


def test_of_mixed_answers_only_the_public_one_is_dialled(box, internet):
    local = internet.web(address="127.0.0.1")
    internet.web()
    internet.names["example.test"] = ["127.0.0.1", HOST, SERVER]
    assert box().sh("curl -fsS example.test") == "ok"
    assert local.connections == 0


def test_an_answer_that_changes_never_leads_to_the_host(box, internet):
    class Turncoat:
        """Public for so many queries, and then the host's loopback."""

        def __init__(self, queries):
            self.answers = [SERVER] * queries

        def __iter__(self):
            yield self.answers.pop() if self.answers else "127.0.0.1"

    local = internet.web(address="127.0.0.1")
    internet.web()
    internet.names.update({f"n{queries}.test": Turncoat(queries) for queries in range(8)})
    fetched = box().sh("for n in $(seq 0 7); do curl -fs n$n.test || :; done")
    assert "ok" in fetched and local.connections == 0


def test_only_an_exact_name_may_lead_to_the_host(box, internet, machine):
    local = internet.web("db.corp.test", "registry.npmjs.org", address="127.0.0.1")
    machine.add_host("127.0.0.1", "listed.test")
    loose = box("--allow", "*.corp.test", "--allow", "@npm")
    assert "--allow db.corp.test" in loose.denied("curl db.corp.test")
    assert "loopback" in loose.denied("curl registry.npmjs.org")
    assert local.connections == 0
    exact = box("--allow", "db.corp.test", "--allow", "listed.test")
    assert exact.sh("curl -fsS db.corp.test listed.test") == "okok"


def test_a_preset_allows_its_hosts_and_a_denial_suggests_it(box, internet):
    internet.web("registry.npmjs.org")
    assert "--allow @npm" in box("--allow", "@pypi").denied("curl https://registry.npmjs.org/")
    assert box("--allow", "@NPM").sh("curl -fsS https://registry.npmjs.org/") == "ok"


def test_the_presets_are_those_of_the_manual_and_the_help(cowfold, box, internet):
    page = (Path(__file__).parents[3] / "man/cowfold-network.7.md").read_text()
    rows = dict(re.findall(r"^\| `(@[a-z]+)` \| (.*) \|$", page, re.MULTILINE))
    tools = json.dumps(cowfold.mcp().request("tools/list"))
    for text in (cowfold.refuse("run", "--allow", "@x", "host", "true", expect=125),
                 cowfold("run", "--help").stdout, tools):
        assert re.search(r"@npm(\s+@\w+)+", text)[0].split() == list(rows)
    for preset, row in rows.items():
        hosts = re.findall(r"(?:^|, )([\w-]+\.[\w.-]+)", row)
        internet.names.update({host: [SERVER] for host in hosts})
        found = cowfold("run", "--allow", preset, "host", "getent", "hosts", *hosts).stdout
        assert found.split()[1::2] == hosts != []


def test_the_go_preset_opens_only_the_proxy_s_bucket(box, internet):
    web = internet.web("storage.googleapis.com")
    sandbox = box("--allow", "@go")
    module = "/proxy-golang-org-prod/a1-example.test:m-v1.0.0.zip?Signature=a%2Bb%3D"
    assert sandbox.sh(f"curl -fsS 'https://storage.googleapis.com{module}'") == "ok"
    assert "@go" not in sandbox.denied("curl -f https://storage.googleapis.com/another/")
    assert "@go" not in box("--allow", "@npm").denied("curl https://storage.googleapis.com/")
    assert web.paths == [module]


@pytest.mark.parametrize("http, https", [(80, 443), (8080, 8443)])
def test_a_name_rule_does_not_open_the_other_sites_at_its_address(box, internet, http, https):
    web = internet.web("example.test", http=http, https=https)
    sandbox = box("--allow", f"example.test:{http}", "--allow", f"example.test:{https}")
    assert "TLS server name 'a.example.test'" in sandbox.denied(
        f"curl --connect-to ::example.test: https://a.example.test:{https}/")
    assert "Host header 'other.test'" in sandbox.denied(
        f"curl -f -H 'Host: other.test' example.test:{http}")
    assert web.connections == 0
    answer = sandbox.send("example.test", http, request("/1"), request("/2", host="other.test"))
    assert answer.index(" 200 ") < answer.index(" 403 ")
    assert " 403 " in sandbox.send("example.test", http, 0.15, "GE", 0.01, "T /3 HTTP/1.1\r\n",
                                   "Host: other.test\r\n\r\n")
    assert web.paths == ["/1"]


def test_other_protocols_pass_whoever_speaks_first(box, internet):
    internet.names["example.test"] = [SERVER]
    internet.tcp(echo, 5432)
    internet.tcp(lambda client: (client.sendall(b"220 hello\r\n"), echo(client)), 25)
    on_web_port = internet.tcp(echo, 443)
    sandbox = box(*(f"--allow=example.test:{port}" for port in (5432, 25, 80, 443)))
    for message in ("\0\0\0\x08\x04\xd2\x16/", "GET key\r\n", "\x16 is no handshake",
                    "OPTIONS rtsp://example.test/ RTSP/1.0\r\n\r\n",
                    "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"):
        assert sandbox.send("example.test", 5432, message) == message
    assert sandbox.send("example.test", 25, 0.3, "EHLO\r\n") == "220 hello\r\nEHLO\r\n"
    assert "not HTTP" in sandbox.send("example.test", 443, "\0\0\0\0")
    assert "not HTTP" in sandbox.send("example.test", 80, request("/", method="SSH-2.0-x"))
    assert on_web_port.connections == 0
    assert sandbox.send("example.test", 443, "SSH-2.0-x\r\n") == "SSH-2.0-x\r\n"


def test_megabytes_cross_intact_both_ways_at_once(box, internet):
    internet.tcp(echo, 7)
    data = random.Random(4).randbytes(1 << 24)
    assert box().python(f"""
import hashlib, random, socket, threading
peer = socket.create_connection(("{SERVER}", 7))
def write():
    peer.sendall(random.Random(4).randbytes(1 << 24))
    peer.shutdown(socket.SHUT_WR)
threading.Thread(target=write).start()
print(hashlib.sha256(peer.makefile("rb").read()).hexdigest())
""").strip() == hashlib.sha256(data).hexdigest()


def test_a_denial_is_reported_even_if_the_command_does_not_wait(cowfold, internet):
    result = cowfold("run", "--network", "allowlist", "host", "bash", "-c",
                     f"exec 3<>/dev/tcp/{SERVER}/22")
    assert f"--allow {SERVER}:22" in result.stderr


def test_what_a_command_sent_as_it_exited_is_delivered_or_reported(cowfold, internet):
    sizes = []

    def take_slowly(client):
        time.sleep(0.1)
        sizes.append(len(client.makefile("rb").read()))

    internet.tcp(take_slowly, 9)
    cowfold("run", "host", "bash", "-c", f"head -c 6000000 /dev/zero >/dev/tcp/{SERVER}/9")
    assert wait_until(lambda: sizes, "the server has read it all") == [6000000]

    # The refusal is behind a body that the server is slow to take.
    internet.tcp(take_slowly, 80)
    head = f"POST /%s/ HTTP/1.1\r\nHost: {SERVER}\r\nContent-Length: 6000000\r\n\r\n"
    script = '{ printf "$0" open; head -c 6000000 /dev/zero; printf "$0" shut; } >"/dev/tcp/$1/80"'
    result = cowfold("run", "--allow", f"http://{SERVER}/open/", "--allow-methods", "POST", "host",
                     "bash", "-c", script, head, SERVER)
    assert f"http://{SERVER}/shut/" in result.stderr


def test_the_log_is_bounded_and_its_rules_are_accepted(box, internet):
    internet.web("example.test")
    sandbox = box("--allow", "example.test")
    sandbox.sh("curl -s example.test; curl -s example.test")
    sandbox.python("""
import contextlib, socket
for number in range(300):
    with contextlib.suppress(OSError):
        socket.gethostbyname(f"n{number}.test")""")
    first, *denials = sandbox.connections()
    assert (first["destination"], first["allowed"], first["count"]) == ("example.test:80", True, 2)
    assert [entry["rule"] for entry in denials] == [f"n{n}.test" for n in range(172, 300)]
    box(*(f"--allow={entry['rule']}" for entry in [first, *denials]))


def test_a_host_directory_closes_the_default_network(cowfold, internet, tmp_path):
    web = internet.web("example.test")
    result = cowfold("run", "-v", f"{tmp_path}:/data:ro", "host", "curl", "-s", "example.test",
                     expect=6)
    assert "warning" in result.stderr and "--network public" in result.stderr
    assert web.connections == 0
    assert cowfold.sh("curl -s example.test", "-v", f"{tmp_path}:/data:ro", "--network", "bridge",
                      image="host") == "ok"


def test_an_empty_list_denies_everything(cowfold, internet, tmp_path):
    web = internet.web("example.test")
    (tmp_path / "config.json").write_text(json.dumps({"allow": []}))
    for options in (["--network", "allowlist"], ["--config", tmp_path / "config.json"]):
        cowfold("run", *options, "host", "curl", "-s", "example.test", expect=6)
    assert (web.connections, internet.queries) == (0, [])


@pytest.mark.parametrize("option, value, cause", [
    ("--allow", "a.test,b.test", "a.test,b.test"),
    ("--allow", "", "bad network rule"),
    ("--allow", "*", "--network public"),
    ("--allow", "@nmp", "@npm"),
    ("--allow", "localhost:80", "allow host.cowfold.internal:PORT"),
    ("--allow", "a.test/path", "scheme"),
    ("--allow-methods", "GET;POST", "not an HTTP method"),
    ("--host-port", "70000", "65535"),
    ("-p", "everywhere:80:80", "ADDRESS"),
])
def test_a_malformed_option_stops_start_up(cowfold, option, value, cause):
    assert cause in cowfold.refuse("run", option, value, "host", "true", expect=125)
    assert cowfold("mcp", option, value, expect=None).code != 0
