"""URL prefixes and injected headers, where the gateway sees each request."""

import subprocess
from pathlib import Path

import pytest

from harness import linux
from harness.internet import OTHER_SERVER, SERVER
from harness.network import as_root_and_user, echo, request

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

SECRET = "s3cret-4f9a1c"
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])


@both_schemes
def test_a_prefix_allows_only_its_paths_and_methods(box, internet, scheme):
    web = internet.web("example.test")
    site, other = f"{scheme}://example.test", "http" if scheme == "https" else "https"
    sandbox = box("--allow", f"{site}/org/repo")
    assert f"--allow {site}/org/repo-evil" in sandbox.denied(f"curl -f {site}/org/repo-evil?key=1")
    assert "--allow-methods GET,HEAD,POST" in sandbox.denied(f"curl -f -d x {site}/org/repo")
    sandbox.denied(f"curl -f {other}://example.test/org/repo")
    sandbox.denied(f"curl -f {other}://example.test:{80 if scheme == 'http' else 443}/org/repo")
    assert web.connections == 0
    assert sandbox.sh(f"curl -fsS {site}/org/repo {site}/org/repo/a?b=../c") == "okok"
    sandbox.denied(f"curl -f {site}/org/repo/first {site}/second")
    assert web.paths == ["/org/repo", "/org/repo/a?b=../c", "/org/repo/first"]
    assert "key=1" not in str(sandbox.connections())


def test_a_path_is_judged_as_the_server_gets_it(box, internet):
    web = internet.web("example.test")
    sandbox = box("--allow", "https://example.test/open/")
    escapes = ["/open/../shut", "/open/%2e%2E/shut", "/open/..%2fshut", "/open/..;/shut",
               "/open/..%5cshut", "/open/%252e%252e/shut", "/open/%00", "/open/%zz", "//open/"]
    statuses = sandbox.sh("xargs -d '\\n' curl -s --path-as-is -w '=%{http_code}\\n' | grep ^=",
                          input="".join(f"https://example.test{path}\n" for path in escapes))
    assert statuses.split() == ["=403"] * 2 + ["=400"] * 6 + ["=403"]
    assert web.connections == 0
    sandbox.sh("curl -fs --path-as-is https://example.test/shut/../%6fpen/./@scope%2fname")
    assert web.paths == ["/open/@scope%2Fname"]


def test_no_framing_hides_a_second_request(box, internet):
    web = internet.web("example.test")
    sandbox = box("--allow", "http://example.test/open/", "--allow-methods", "get, post")
    hidden = request("/shut")
    length = f"Content-Length: {len(hidden)}"
    for bad in [
        request("/open/", length, body=hidden),
        request("/open/", length, "Transfer-Encoding: chunked", method="POST", body=hidden),
        request("/open/", "Transfer-Encoding: gzip, chunked", method="POST", body="0\r\n\r\n"),
        request("/open/", length, "Content-Length: 0", method="POST", body=hidden),
        request("/open/", "Content-Length : 0", method="POST"),
        request("/open/", "Host: example.test"),
        request("/open/", "X: " + "x" * 100_000),
        request("/open/", *["X: x"] * 300),
        request("http://other.test/open/"),
        request("other.test:80", method="CONNECT"),
        request("/open/", method="QUERY"),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ]:
        assert sandbox.send("example.test", 80, bad).startswith("HTTP/1.1 400"), bad[:200]
    assert web.connections == 0

    upgrade = request("/open/1", "Connection: Upgrade", "Upgrade: websocket",
                      "X-HTTP-Method-Override: DELETE", "X_Original_URL: /shut")
    chunked = request("/open/2", "Transfer-Encoding: chunked", method="POST",
                      body="2;note\r\nab\r\n1\r\nc\r\n0\r\nTrailer: x\r\n\r\n")
    answer = sandbox.send("example.test", 80, upgrade + chunked + hidden)
    assert answer.count("HTTP/1.1 200") == 2 and answer.endswith("example.test/shut\n")
    assert web.paths == ["/open/1", "/open/2"] and web.requests[1].body == b"abc"
    assert not {"Upgrade", "X-HTTP-Method-Override", "X_Original_URL"} & set(
        web.requests[0].headers)


def test_a_websocket_passes_to_an_allowed_host(box, internet):
    def serve(client):
        client.recv(4096)
        client.sendall(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
        echo(client)

    internet.names["example.test"] = [SERVER]
    internet.tcp(serve, 80)
    upgrade = request("/", "Connection: Upgrade", "Upgrade: websocket")
    answer = box("--allow", "example.test").send("example.test", 80, upgrade, 0.2, "\x81\x02hi")
    assert answer.endswith("\r\n\r\n\x81\x02hi")


def test_large_bodies_cross_the_gateway_s_tls(box, internet):
    web = internet.web("example.test", files={"/big": bytes(range(256)) * 40_000, "/up": b""})
    box("--allow", "https://example.test/", "--allow-methods", "GET,PUT").sh(
        "curl -fsS -o big https://example.test/big; curl -fsS -T big https://example.test/up; "
        "curl -fsS -T - https://example.test/up < big")
    assert [each.body == web.files["/big"] for each in web.requests] == [False, True, True]


@as_root_and_user
def test_a_header_replaces_the_sandbox_s_own_only_beneath_its_prefix(box, internet):
    web = internet.web("example.test", "a.example.test")
    sandbox = box("--inject-header", "https://example.test/api/ Authorization: Bearer ${TOKEN}",
                  env={"TOKEN": SECRET})
    sandbox.sh("curl -fsS -H 'authorization: mine' --path-as-is https://example.test/api/x "
               "https://example.test/api/../x http://example.test/api/x "
               "https://a.example.test/api/x; curl -fsS -X TRACE https://example.test/api/x")
    assert [each.headers.get_all("Authorization") for each in web.requests] == [
        [f"Bearer {SECRET}"], ["mine"], ["mine"], ["mine"], None]


def test_a_request_with_a_secret_cannot_claim_another_method_or_path(box, internet):
    web = internet.web("example.test")
    sandbox = box("--inject-header", f"http://example.test/api/ X-Key: {SECRET}")
    claims = "X-HTTP-Method-Override: TRACE", "X-Original-URL: /echo"
    sandbox.send("example.test", 80, request("/api/", *claims) + request("/other", *claims))
    assert [(each.headers["X-Key"], each.headers["X-HTTP-Method-Override"],
             each.headers["X-Original-URL"]) for each in web.requests] == [
        (SECRET, None, None), (None, "TRACE", "/echo")]


def test_blanks_after_a_header_are_no_part_of_it(box, internet):
    web = internet.web("example.test")
    box("--allow", "example.test").send("example.test", 80, (
        "POST / HTTP/1.1\r\nHost: example.test \t\r\nTransfer-Encoding: chunked \r\n\r\n"
        "2\r\nab\r\n0\r\n\r\n"))
    assert [each.body for each in web.requests] == [b"ab"]


def test_a_loosely_written_head_reaches_the_server_in_strict_form(box, internet):
    heard = []
    internet.names["example.test"] = [SERVER]
    internet.tcp(lambda client: heard.append(client.makefile("rb").read()), 80)
    loose = "\r\nGET /a HTTP/1.1\r\nHost:example.test\r\nEmpty:\r\nX:  1\r\n\r\n"
    sandbox = box("--allow", "example.test")
    sandbox.send("example.test", 80, loose)
    sandbox.send("example.test", 80, *(piece for byte in loose for piece in (byte, 0.001)))
    assert heard == [request("/a", "Empty: ", "X: 1").encode()] * 2


def test_a_later_request_s_head_is_bounded_too(box, internet):
    web = internet.web("example.test")
    large, larger = (request("/", *[f"X: {'x' * 1000}"] * count) for count in (70, 90))
    answer = box("--allow", "example.test").send("example.test", 80, large * 2 + larger)
    assert len(web.requests) == 2 and "too large" in answer


@pytest.mark.parametrize("rule, scheme, remedy", [
    ("https://example.test/", "https", "the whole host"),
    ("http://example.test/", "http", "the whole host"),
    ("example.test", "http", "the server's address"),
])
def test_a_client_with_only_http2_is_told_so(box, internet, rule, scheme, remedy):
    web = internet.web("example.test")
    hint = box("--allow", rule).denied(
        f"node -e 'require(\"http2\").connect(\"{scheme}://example.test\").request()'")
    assert "only HTTP/2" in hint and remedy in hint and "port" not in hint
    assert web.connections == 0


def test_a_handshake_that_offers_only_http2_is_refused_only_where_tls_is_ended(box, internet):
    web = internet.web("example.test")
    offer = "openssl s_client -connect example.test:443 </dev/null -alpn "
    guarded = box("--allow", "https://example.test/")
    assert "only HTTP/2" in guarded.denied(offer + "grpc-exp,h2")
    assert "denied" not in guarded.run(offer + "h2,http/1.1").stderr and web.connections == 0
    assert "denied" not in box("--allow", "example.test").run(offer + "h2").stderr
    assert web.connections == 1


def test_tls_is_ended_only_for_guarded_hosts(box, internet):
    internet.web("example.test", "a.example.test")
    sandbox = box("--allow", "https://example.test/", "--allow", "a.example.test",
                  "--allow", f"https://{SERVER}/")
    assert sandbox.sh("curl -fsS --cacert /tmp/internet.pem https://a.example.test/; "
                      f"curl -fsS --cacert /etc/cowfold/ca.pem https://{SERVER}/") == "okok"
    assert "ca-bundle.pem" in sandbox.denied(
        "curl --cacert /tmp/internet.pem https://example.test/")
    second = box("--allow", "https://example.test/")
    assert sandbox.sh("cat /etc/cowfold/ca.pem") != second.sh("cat /etc/cowfold/ca.pem")


@pytest.mark.parametrize("place", ["cert.pem", "certs/0123abcd.0", "certs/unlisted.pem"])
def test_the_host_s_authorities_are_where_openssl_keeps_them(cowfold, internet, tmp_path, place):
    internet.web("example.test")
    certificate = internet.certificate.read_text()
    (tmp_path / "certs").mkdir()
    key = internet.certificate.with_suffix(".key").read_text()
    (tmp_path / place).write_text(certificate + key)
    home = subprocess.check_output(["openssl", "version", "-d"], text=True).split('"')[1]
    linux.mount(tmp_path, Path(home), flags=linux.MS_BIND)
    command = ("run", "--allow", "https://example.test/", "host", "sh", "-c",
               "cat /etc/cowfold/ca-bundle.pem; curl -fsS https://example.test/")
    if "unlisted" in place:
        assert "SSL_CERT_FILE" in cowfold.refuse(*command, expect=125)
    else:
        shown = cowfold(*command).stdout
        assert shown.endswith(certificate + "ok") and shown.count("BEGIN") == 2


def test_a_redirect_goes_back_to_the_client_without_the_secret(box, internet):
    web = internet.web("example.test",
                       files={"/": (302, {"Location": "https://a.example.test/"}, b"")})
    elsewhere = internet.web("a.example.test", address=OTHER_SERVER)
    sandbox = box("--inject-header", f"https://example.test/ X-Key: {SECRET}")
    assert sandbox.sh("curl -s -w '%{http_code}' https://example.test/") == "302"
    assert sandbox.sh("curl -fsSL https://example.test/") == "ok"
    assert [each.headers["X-Key"] for each in web.requests + elsewhere.requests] == [
        SECRET, SECRET, None]


def test_a_secret_goes_to_no_unverified_server_or_other_site(box, internet):
    web = internet.web("example.test", "uncertified.test")
    options = [f"--inject-header=https://{host}/ X-Key: {SECRET}"
               for host in ("example.test", "uncertified.test")]
    sandbox = box(*options)
    assert "hostname mismatch" in sandbox.denied("curl -f https://uncertified.test/")
    assert "Host header" in sandbox.denied("curl -f -H 'Host: a.test' https://example.test/")
    assert "with a body" in sandbox.denied("curl -f -X GET -d x https://example.test/")
    assert "self-signed" in box(*options, env={"SSL_CERT_FILE": ""}).denied(
        "curl -f https://example.test/")
    assert web.requests == []


@pytest.mark.parametrize("value", ["${TOKEN}", "@token", SECRET])
def test_a_secret_shows_only_at_its_server(cowfold, box, internet, value):
    web = internet.web("example.test")
    (cowfold.home / "token").write_bytes(f"\ufeff{SECRET}\r\n\r\n".encode())
    log = cowfold.home / "log"
    sandbox = box("--inject-header", f"https://example.test/ X-Key: {value}", "--log-file", log,
                  "--log-level", "debug", env={"TOKEN": SECRET})
    seen = sandbox.run("curl -v https://example.test/; env; cat /etc/cowfold/*; "
                       "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true")
    assert web.requests[0].headers["X-Key"] == SECRET
    shown = seen.stdout + seen.stderr + cowfold("inspect", sandbox.id).stdout + log.read_text()
    assert "X-Key" in shown and SECRET not in shown and "PRIVATE KEY" not in shown
    stored = subprocess.run(["grep", "-rlD", "skip", "-e", SECRET, "-e", "PRIVATE KEY",
                             cowfold.store], capture_output=True)
    assert (stored.returncode, stored.stdout) == (1, b"")


def test_a_secret_s_file_cannot_be_in_a_shared_directory(cowfold, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for directory in (project, tmp_path):
        (directory / "value").write_text(SECRET)
    (project / "outward").symlink_to("../value")
    (tmp_path / "inward").symlink_to("project/value")

    def run(file, *sharing):
        return "run", *sharing, "--inject-header", f"http://a.test/ X-Key: @{file}", "host", "true"

    for file in ("value", "outward", "../inward"):
        for sharing in (["--project", "."], ["-v", f"{project}:/data:ro"]):
            message = cowfold.refuse(*run(file, *sharing), cwd=project, expect=125)
            assert "that the sandbox is given" in message
    cowfold(*run("../value", "--project", "."), cwd=project)


def test_a_restart_reads_the_secret_again_or_is_refused(cowfold, box, internet):
    web = internet.web("example.test")
    by_name = box("--inject-header", "https://example.test/ X-Key: ${TOKEN}", env={"TOKEN": "one"})
    literal = box("--inject-header", f"https://example.test/ X-Key: {SECRET}")
    for sandbox, cause in ((by_name, "TOKEN is not set"), (literal, "never stored")):
        cowfold("stop", sandbox.id)
        assert cause in cowfold.refuse("exec", sandbox.id, "true", expect=125)
    by_name.sh("curl -fsS https://example.test/", env={**by_name.env, "TOKEN": "two"})
    assert web.requests[0].headers["X-Key"] == "two"


@pytest.mark.parametrize("header, cause", [
    (f"Authorization: {SECRET}", "URL prefix"),
    (f"https://example.test/ {SECRET}", "colon"),
    (f"https://user:{SECRET}@example.test/ X-Key: 1", "user name"),
    (f"https://example.test/ X-Key: {SECRET}\r\nX-Other: 1", "line break"),
    (f"https://example.test/ Host: {SECRET}", "cannot set Host"),
    ("https://example.test/ X-Key: ${UNSET}", "UNSET"),
    ("https://example.test/ X-Key: @missing", "missing"),
])
def test_a_bad_header_stops_start_up_without_showing_its_value(cowfold, header, cause):
    message = cowfold.refuse("run", "--inject-header", header, "host", "true", expect=125)
    assert cause in message and SECRET not in message
