"""Fixtures and helpers for the network tests, which name this module in `pytest_plugins`."""

import json
import subprocess

import pytest

from .identity import as_identity
from .internet import Internet

# Emulation is slow, so the guest runs these only as the user.
as_root_and_user = as_identity("root", pytest.param("user", marks=pytest.mark.guest))


@pytest.fixture
def internet(machine):
    with Internet(machine) as value:
        yield value


class Box:
    """A live sandbox on the host image, which trusts the test's web servers."""

    def __init__(self, cowfold, internet, options, env, image, **call):
        self.cowfold = cowfold
        self.gateway_killed = False
        self.env = {"SSL_CERT_FILE": str(internet.certificate), **(env or {})}
        self.id = cowfold("create", *options, image, env=self.env, **call).stdout.strip()
        # With an authority of its own, the sandbox must trust it untold.
        self.sh("cat > /tmp/internet.pem", input=internet.certificate.read_bytes())

    def run(self, script, **call):
        trust = "export CURL_CA_BUNDLE=${CURL_CA_BUNDLE:-/tmp/internet.pem}; "
        result = self.cowfold("exec", "-i", self.id, "--", "/bin/sh", "-ec", trust + script,
                              **{"env": self.env, **call})
        # A confined gateway cannot write a sanitizer's report, and its crash denies everything.
        assert self.gateway_killed or "the gateway has ended" not in result.stderr
        return result

    def sh(self, script, **call):
        return self.run(script, **call).stdout

    def python(self, code, **call):
        return self.sh("python3 -", input=code, **call)

    def denied(self, script):
        """Runs a script that must fail, and returns cowfold's explanations."""
        result = self.run(script, expect=None)
        assert result.code != 0, result
        lines = [line for line in result.stderr.splitlines() if "denied a connection" in line]
        assert lines, result
        return "\n".join(lines)

    def send(self, host, port, *pieces):
        """Writes raw bytes to a server, and returns all that comes back."""
        return json.loads(self.python(f"""
import contextlib, json, socket, time
answer = b""
with socket.create_connection(({host!r}, {port})) as peer, contextlib.suppress(OSError):
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in {pieces!r}:
        time.sleep(piece) if isinstance(piece, float) else peer.sendall(piece.encode("latin-1"))
    peer.shutdown(socket.SHUT_WR)
    while data := peer.recv(65536):
        answer += data
print(json.dumps(answer.decode("latin-1")))"""))

    def connections(self):
        return self.cowfold("inspect", self.id).json()["connections"]


@pytest.fixture
def box(cowfold, internet):
    """`box("--allow", "example.test")` makes a Box."""
    return lambda *options, env=None, image="host", **call: Box(
        cowfold, internet, options, env, image, **call)


def echo(client):
    while data := client.recv(65536):
        client.sendall(data)


def resolve(sandbox, *questions):
    """Has Node ask each (name, type). Returns the records for each, or the error's code."""
    return json.loads(sandbox.sh("node", input=f"""
Promise.all({json.dumps(questions)}.map(
    question => require("dns").promises.resolve(...question).catch(error => error.code))
).then(all => console.log(JSON.stringify(all)))"""))


def request(path, *headers, host="example.test", method="GET", body=""):
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {host}", *headers, "", body])


def serve_repository(web, directory):
    """Makes `web` serve /repo.git, where `a` holds 2 on main and 1 on `old`. Returns its path."""
    subprocess.run(["sh", "-ec", """
        git init -q -b main repo.git; cd repo.git; git config user.name A; git config user.email a@b
        echo 1 > a; git add a; git commit -qm one; git branch old; echo 2 > a; git commit -qam two
        """], cwd=directory, check=True)

    def answer(request):
        path, _, query = request.path.partition("?")
        output = subprocess.run(["git", "http-backend"], input=request.body, env={
            "GIT_PROJECT_ROOT": directory, "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path,
            "QUERY_STRING": query, "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers["Content-Type"] or ""}, capture_output=True).stdout
        head, body = output.split(b"\r\n\r\n", 1)
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body

    web.answer = answer
    return directory / "repo.git"
