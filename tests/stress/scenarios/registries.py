"""Credential files, and a registry that wants a token for them."""

import itertools
import json
import os

from harness.archives import MEDIA, digest
from harness.pulling import basic
from harness.registry import Registry, Reply, Server

from .base import Scenario
from .images import Import, Pull

HOST = "127.0.0.1:5001"
AUTH = basic("me", "secret")
OTHERS = {"psFormat": "kept", "auths": {"other.test": {"auth": basic("a", "b")}}}
LOGGED_IN = {**OTHERS, "auths": {**OTHERS["auths"], HOST: {"auth": AUTH}}}


def front_of(registry: Registry) -> Server:
    """Trades the password for a token, and sends a client elsewhere for blobs."""
    def answer(request):
        sent = request.headers["Authorization"]
        if request.path == "/token":
            return Reply(200, b'{"token": "t"}') if sent == f"Basic {AUTH}" else Reply(401)
        if sent != "Bearer t":
            return Reply(401, headers={"WWW-Authenticate": f'Bearer realm="http://{HOST}/token"'})
        if request.method == "GET" and "/blobs/sha256" in request.path:
            return Reply(307, headers={"Location": f"http://{registry.address}{request.path}"})
        return registry.forward(request)

    return Server(answer, port=int(HOST.split(":")[1]))


def write_logins(cowfold, content):
    path = cowfold.home / ".docker/config.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content))
    path.chmod(0o600)
    for owned in path, path.parent:
        os.chown(owned, cowfold.identity.uid, cowfold.identity.uid)
    return path


class Login(Scenario):
    """The file is as it was or as it should be, and a logout leaves no copy of the password."""

    images = []
    before, after = OTHERS, LOGGED_IN

    def prepare(self):
        self.file = write_logins(self.cowfold, self.before)

    def command(self):
        return ["login", "-u", "me", "--password-stdin", HOST]

    def act(self):
        self.outcome = self.cowfold(*self.command(), input="secret\n", expect=None, timeout=20)

    def check(self):
        assert json.loads(self.file.read_text()) in [self.after, self.before][:2 - self.succeeded]
        assert self.file.stat().st_mode & 0o777 == 0o600
        self.cowfold("logout", HOST)
        assert list(self.file.parent.iterdir()) == [self.file]
        assert "secret" not in self.outcome.stdout + self.outcome.stderr


class Logout(Login):
    before, after = LOGGED_IN, OTHERS

    def command(self):
        return ["logout", HOST]


class PullPrivate(Pull):
    def prepare(self):
        write_logins(self.cowfold, LOGGED_IN)

    def command(self):
        return ["image", "pull", f"{HOST}/{self.NAME}"]


class Push(Import):
    """Each trial has a repository of its own, so that every blob is uploaded."""

    registry = None
    numbers = itertools.count()

    def prepare(self):
        super().prepare()
        write_logins(self.cowfold, LOGGED_IN)
        self.repository = f"pushed{next(self.numbers):06}"
        self.cowfold("image", "import", self.archive, f"{HOST}/{self.repository}:1")

    def command(self):
        return ["push", f"{HOST}/{self.repository}:1"]

    def check(self):
        if not self.succeeded:
            self.cowfold(*self.command())
        reply = self.registry.request("GET", f"/v2/{self.repository}/manifests/1", None,
                                      {"Accept": MEDIA + "manifest.v1+json"})
        assert reply.status == 200
        self.same("manifests", {"digest": digest(reply.body)})
        self.same("layers", self.layers())
