"""Fixtures and helpers for the network tests, which name this module in `pytest_plugins`."""

import json

import pytest

from .internet import Internet


@pytest.fixture
def internet(machine):
    with Internet(machine) as value:
        yield value


class Box:
    """A live sandbox on the host image, which trusts the test's web servers."""

    def __init__(self, cowfold, internet, options, env, image):
        self.cowfold = cowfold
        self.env = {"SSL_CERT_FILE": str(internet.certificate), **(env or {})}
        self.id = cowfold("create", *options, image, env=self.env).stdout.strip()
        # With an authority of its own, the sandbox must trust it untold.
        self.sh("cat > /tmp/internet.pem", input=internet.certificate.read_bytes())

    def run(self, script, **call):
        trust = "export CURL_CA_BUNDLE=${CURL_CA_BUNDLE:-/tmp/internet.pem}; "
        return self.cowfold("exec", "-i", self.id, "--", "/bin/sh", "-ec", trust + script,
                            **{"env": self.env, **call})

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
    return lambda *options, env=None, image="host": Box(cowfold, internet, options, env, image)


def echo(client):
    while data := client.recv(65536):
        client.sendall(data)


def request(path, *headers, host="example.test", method="GET", body=""):
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {host}", *headers, "", body])
