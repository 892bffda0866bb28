"""What the sandbox's name server answers, and where a connection to an answer leads."""

import struct

import pytest

from harness.internet import HOST, OTHER_SERVER, SERVER, SERVER_V6
from harness.network import resolve

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

A, NS, CNAME, SOA, PTR, MX, TXT, SRV, NAPTR, CAA = 1, 2, 5, 6, 12, 15, 16, 33, 35, 257
ASKED = b"\xc0\x0c"  # a pointer to the name in the question


def strings(*texts):
    return b"".join(bytes([len(text)]) + text.encode() for text in texts)


def is_placeholder(answer):
    return len(answer) == 1 and answer[0].startswith("198.18.")


@pytest.mark.parametrize("options", [[], ["--allow=example.test", "--allow=*.example.test"]])
def test_the_common_records_of_an_allowed_name_are_relayed(box, internet, options):
    internet.names["example.test"] = [SERVER]
    # Each name points into the record before it, which the sandbox does not get.
    alias, in_alias = (CNAME, strings("mail", "test", "")), b"\xc0\x2a"
    internet.records = {
        ("example.test", MX): [alias, (MX, b"\0\x0a\x02mx" + in_alias), (A, bytes([10, 0, 0, 1]))],
        ("example.test", TXT): [(TXT, strings("a=1", "b")), (TXT, strings("c"))],
        ("example.test", NS): [(NS, b"\x02ns" + ASKED)],
        ("example.test", SOA): [alias, (SOA, in_alias + b"\x02me" + ASKED + bytes(19) + b"\x05")],
        ("example.test", CAA): [(CAA, b"\0\x05issueca.test")],
        ("example.test", NAPTR): [(NAPTR, b"\0\1\0\2" + strings("s", "SIP", "", "sip", ""))],
        ("www.example.test", CNAME): [alias],
        ("_db._tcp.example.test", SRV): [(SRV, struct.pack("!3H", 1, 2, 5000) + b"\xc0\x15")],
    }
    mx, txt, ns, soa, caa, naptr, cname, srv, absent, missing = resolve(
        box(*options), *(("example.test", kind) for kind in "MX TXT NS SOA CAA NAPTR".split()),
        ("www.example.test", "CNAME"), ("_db._tcp.example.test", "SRV"), ("example.test", "SRV"),
        ("missing.example.test", "TXT"))
    assert [(each["priority"], each["exchange"]) for each in mx] == [(10, "mx.mail.test")]
    assert (txt, ns, cname) == ([["a=1", "b"], ["c"]], ["ns.example.test"], ["mail.test"])
    assert (soa["nsname"], soa["hostmaster"], soa["minttl"]) == ("mail.test", "me.example.test", 5)
    assert (caa[0]["issue"], naptr[0]["replacement"]) == ("ca.test", "sip")
    assert [(each["name"], each["port"]) for each in srv] == [("example.test", 5000)]
    assert (absent, missing) == ("ENODATA", "ENOTFOUND")


def test_a_long_answer_comes_over_tcp_and_a_malformed_one_is_a_failure(box, internet):
    texts = [f"{number:0200}" for number in range(100)]
    internet.records = {
        ("long.test", TXT): [(TXT, strings(text)) for text in texts],
        ("loop.test", MX): [(MX, b"\0\0\xc0\x29")],
        ("short.test", SRV): [(SRV, b"\0\0")],
        ("swells.test", NS): [(TXT, strings(*["a" * 60] * 4, "")), *[(NS, b"\xc0\x29")] * 300],
    }
    assert resolve(box(), ("long.test", "TXT"), ("loop.test", "MX"), ("short.test", "SRV"),
                   ("swells.test", "NS")) == [[[text] for text in texts], *["ESERVFAIL"] * 3]


def test_a_denied_name_reaches_no_resolver_whatever_the_type(box, internet):
    sandbox = box("--allow", "example.test")
    assert sandbox.python("""
import socket, struct
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.connect(("198.18.0.1", 53))
    def ask(name, kind):
        udp.send(struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack("!BHH", 0, kind, 1))
        return struct.unpack("!xxxBxxH", udp.recv(512)[:8])
    print({ask(b"\\4leak\\4test", kind) for kind in range(300)})
    print({ask(b"\\7example\\4test", kind) for kind in (28, 64, 65, 252, 255)})
""").split("\n")[:2] == ["{(131, 0)}", "{(128, 0)}"]
    assert resolve(sandbox, ("_db._tcp.example.test", "SRV"), ("_http._tcp.example.test", "SRV"),
                   ("10.113.0.203.in-addr.arpa", "PTR")) == ["ENOTFOUND"] * 3
    assert internet.queries == []
    assert [each["rule"] for each in sandbox.connections()] == [
        "leak.test", "_db._tcp.example.test"]


def test_only_a_public_address_is_looked_up_in_reverse(box, internet):
    names = ["10.113.0.203.in-addr.arpa", "1.0.0.10.in-addr.arpa", "0.10.in-addr.arpa",
             "d.f.ip6.arpa"]
    internet.records = {(name, PTR): [(PTR, strings("a", "test", ""))] for name in names}
    assert resolve(box(), *((name, "PTR") for name in names)) == [["a.test"], *["ENODATA"] * 3]
    assert internet.queries == names[:1]


def test_public_gives_a_public_name_its_real_addresses_and_logs_the_name(box, internet):
    web = internet.web()
    internet.names.update({"example.test": [OTHER_SERVER, SERVER, SERVER_V6],
                           "mixed.test": [SERVER, "10.0.0.1"], "own.test": [HOST]})
    sandbox = box()
    real, *others = resolve(sandbox, *((name, "A") for name in internet.names))
    assert real == [OTHER_SERVER, SERVER] and all(map(is_placeholder, others))
    # The first address refuses.
    assert sandbox.sh("curl -fsS https://example.test/") == "ok" and web.connections == 1
    assert [each["destination"] for each in sandbox.connections()] == ["example.test:443"]


def test_the_address_that_was_given_is_the_one_dialled(box, internet):
    first, second = internet.web(), internet.web(address=OTHER_SERVER)
    internet.names["example.test"] = [SERVER, OTHER_SERVER]
    sandbox = box()
    resolve(sandbox, ("example.test", "A"))
    internet.names["example.test"] = ["127.0.0.1"]
    asked = len(internet.queries)
    sandbox.sh(f"curl -fsS {OTHER_SERVER}/2 {SERVER}/1")
    assert (first.paths, second.paths, len(internet.queries)) == (["/1"], ["/2"], asked)


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_that_shares_an_address_cannot_draw_off_another_s_connections(box, internet, order):
    thief = internet.web(address=OTHER_SERVER)
    internet.names.update({"down.test": [SERVER], "thief.test": [SERVER, OTHER_SERVER]})
    sandbox = box()
    sandbox.sh(f"getent ahostsv4 {' '.join(list(internet.names)[::order])}")
    assert sandbox.run(f"curl {SERVER}", expect=None).code != 0 and thief.connections == 0


def test_an_address_that_has_become_the_host_s_is_denied(box, internet, machine):
    internet.names["example.test"] = ["203.0.113.99", SERVER]
    sandbox = box()
    assert resolve(sandbox, ("example.test", "A")) == [internet.names["example.test"]]
    machine.add_address("203.0.113.99")
    local = internet.web(address="203.0.113.99")
    assert "an address of the host" in sandbox.denied("curl 203.0.113.99")
    # Nor is it tried in place of the other, which refuses.
    assert sandbox.run(f"curl {SERVER}", expect=None).code != 0 and local.connections == 0


def test_a_name_keeps_a_placeholder_where_a_header_depends_on_it(box, internet):
    web = internet.web("example.test", "a.example.test")
    other = internet.web("b.example.test", address=OTHER_SERVER)
    sandbox = box("--inject-header", "http://example.test/ X-Key: 1",
                  "--inject-header", f"http://{OTHER_SERVER}/ X-Key: 2")
    answers = resolve(sandbox, *((name, "A") for name in internet.names))
    assert list(map(is_placeholder, answers)) == [True, False, True]
    sandbox.sh(f"curl -fsS {' '.join(internet.names)}")
    assert [each.headers["X-Key"] for each in web.requests + other.requests] == ["1", None, None]


def test_an_agent_s_own_list_still_works_by_name_on_a_public_server(cowfold, internet):
    internet.web("example.test")
    server = cowfold.mcp("--default-image", "host")
    sandbox = server.create(allow=["example.test"])
    assert server.sh("curl -fsS example.test", sandboxId=sandbox) == "ok"
