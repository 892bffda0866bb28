"""Fixtures and checks for the tests of images. A plugin, for the `site` fixture."""

import base64
import contextlib
import json
import random

import pytest

from .archives import digest, file, layer
from .registry import GZIP, Registry, Server, make_certificate
from .waiting import settled

PUBLIC = "203.0.113.10"
NOISE = layer(file("noise", random.Random(0).randbytes(600_000)))


def blob_of(data):
    """Returns the digest under which Registry.push stores a layer."""
    return digest(GZIP[1](data))


def names(cowfold):
    return [image["name"] for image in cowfold("image", "ls", "--json").json()]


def stored(cowfold):
    """Returns what the store holds of images, whole or not."""
    return sorted(str(path.relative_to(cowfold.store))
                  for part in ("blobs", "images", "layers", "tmp", "trash")
                  for path in cowfold.store.glob(f"{part}/*"))


def top_layer(cowfold, image):
    return cowfold.store / cowfold("image", "inspect", image).json()["layers"][-1]


def refused(cowfold, *args, **options):
    """Runs a command that must fail and leave the store as it was, and returns its stderr."""
    # The keeper of an earlier run may still be deleting its files.
    settled(lambda: [*cowfold.store.glob("sandboxes/.*"), *cowfold.store.glob("trash/*")])
    before = stored(cowfold)
    stderr = cowfold.refuse(*args, **options)
    assert stored(cowfold) == before
    return stderr


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def log_in(cowfold, key, user="me", password="s3cret"):
    write_json(cowfold.home / ".docker/config.json",
               {"auths": {key: {"auth": basic(user, password)}}})


class Site(contextlib.ExitStack):
    """A registry that holds app:1, with the layer NOISE, and a `front` that forwards to it."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.registry = self.enter_context(Registry(machine))
        self.descriptor = self.registry.push("app:1", [NOISE])
        self.forward = self.registry.forward
        self.front = self.serve(self.forward)
        self.app = f"{self.front.address}/app:1"

    def serve(self, answer, *args, **options):
        return self.enter_context(Server(answer, *args, **options))

    def serve_public(self, answer, *hosts, address=PUBLIC):
        """Serves HTTPS under these names. Pass `trust` for its certificate to be accepted."""
        self.machine.add_address(address, *hosts)
        tls = make_certificate(self.machine.dir / "certs" / hosts[0], *hosts)
        server = self.serve(answer, address, 443, tls)
        server.trust = ["--certs-dir", tls[0].parent]
        return server

    def on_layer(self, answer, data=NOISE):
        """Has the front answer for that layer with answer(request)."""
        self.front.answer = lambda request: (
            answer if blob_of(data) in request.path else self.forward)(request)


@pytest.fixture
def site(machine):
    with Site(machine) as value:
        yield value
