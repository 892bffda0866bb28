"""--docker-fallback, against a real dockerd, and against a scripted one for what is rare."""

import base64
import json

import pytest

from harness.archives import ARCHITECTURE, busybox_layer, docker_archive, file, layer
from harness.engine import Engine
from harness.pulling import NOISE, log_in, names, refused
from harness.registry import Reply, make_certificate

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()


def test_a_real_engine(cowfold, site, machine, tmp_path):
    def only_docker(request):
        return site.forward(request) if "docker/" in request.headers["User-Agent"] else Reply(403)

    certs = tmp_path / "certs"
    authority, key = make_certificate(certs, "localhost")
    for name, source in [("ca.pem", authority), ("cert.pem", authority), ("key.pem", key)]:
        (certs / name).write_bytes(source.read_bytes())
    docker = site.enter_context(Engine(machine, {
        "hosts": [f"unix://{machine.dir}/docker/socket", "tcp://127.0.0.1:2376"], "bridge": "none",
        "tlsverify": True, "tlscacert": str(authority), "tlscert": str(authority),
        "tlskey": str(key)}))
    built = docker_archive(tmp_path / "a", [busybox_layer(), layer(file("v", "built"))],
                           name="built:1")
    docker.request("POST", "/images/load", built.read_bytes())
    unix = {"DOCKER_HOST": docker.host}
    tls = {"DOCKER_HOST": "tcp://localhost", "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": certs}

    refused(cowfold, "image", "pull", "built:1", env=unix)
    assert cowfold("run", "--docker-fallback", "built:1", "cat", "/v", env=unix).stdout == "built"

    site.registry.push("app:2", [layer(file("other"))])
    site.front.answer = only_docker
    cowfold("image", "pull", "--docker-fallback", site.app, env=tls)
    assert names(cowfold) == [site.app, "docker.io/library/built:1"]
    assert not site.front.asked("/manifests/2") and not site.front.asked("/tags/")
    stderr = refused(cowfold, "image", "pull", "--docker-fallback", site.app + "0", env=unix)
    assert "denies access" in stderr and "Docker fallback failed" in stderr
    (certs / "ca.pem").write_bytes(make_certificate(tmp_path, "localhost")[0].read_bytes())
    assert "not trusted" in refused(cowfold, "image", "pull", "--docker-fallback", site.app,
                                    env=tls)

    sandbox = cowfold.create("--network", "none", image="built:1")
    cowfold.exec(sandbox, "rm /v; echo 1 >/w")
    cowfold("snapshot", "create", sandbox, "ours")
    exported = cowfold("image", "export", "snapshot:ours", "-").raw
    assert b"cowfold-snapshot:ours" in docker.request("POST", "/images/load", exported)


def test_the_engine_is_touched_only_when_asked_and_needed(cowfold, site):
    engine = site.serve(lambda request: Reply(500))
    env = {"DOCKER_HOST": f"tcp://{engine.address}"}
    refused(cowfold, "image", "pull", site.app + "0", env=env)
    refused(cowfold, "image", "pull", "--docker-fallback", "--max-image-size", "1k", site.app,
            env=env)
    cowfold("image", "pull", "--docker-fallback", site.app, env=env)
    assert not engine.requests
    assert "DOCKER_HOST" in refused(cowfold, "image", "pull", "--docker-fallback", "--docker-host",
                                    f"unix://{cowfold.home}/absent", site.app + "0")


def test_the_engines_protocol(cowfold, site, tmp_path):
    def answer(request):
        pulled = engine.asked("/create")
        return {
            "/_ping": Reply(headers={"Api-Version": "1.99"}),
            "/v1.99/images/create": Reply(body=iter(stream)),
            f"/v1.99/images/{image}/json": Reply(200 if pulled and not stream else 404, json.dumps(
                {"Os": "linux", "Architecture": ARCHITECTURE}).encode()),
            f"/v1.99/images/{image}/get": Reply(
                body=docker_archive(tmp_path / "a", [NOISE]).read_bytes()),
        }.get(request.path, Reply(400))

    engine, image = site.serve(answer), "127.0.0.1:1/app:latest"
    pull = "image", "pull", "--docker-fallback", "--docker-host", engine.address, "127.0.0.1:1/app"
    log_in(cowfold, "127.0.0.1:1", password="???>>>~~~~")
    stream = [b'{"status":"Pulling"}\r\n{"errorDe', b'tail":{"message":"no space\\u001b"}}\r\n']
    assert "the engine cannot pull it: no space\\x1b" in refused(cowfold, *pull)
    (create,) = engine.asked("/create")
    assert create.fields == {"fromImage": "127.0.0.1:1/app", "tag": "latest"}
    header = create.headers["X-Registry-Auth"]
    assert header.endswith("=") and not set(header) & set("+/")
    assert json.loads(base64.urlsafe_b64decode(header))["password"] == "???>>>~~~~"
    stream = []
    engine.requests.clear()
    cowfold(*pull)
    assert names(cowfold) == [image]


def test_the_engine_pulls_from_no_registry_that_a_call_chose(cowfold, site):
    engine = site.serve(lambda request: Reply(headers={"Api-Version": "1.99"})
                        if request.path == "/_ping" else Reply(404))
    chosen = site.serve_public(lambda request: Reply(404), "registry.example.com")
    server = cowfold.mcp(*chosen.trust, "--docker-fallback", "--docker-host", engine.address)
    refusal = server.refuse("create_sandbox", image="registry.example.com/app:1")
    assert "--allow-image" in refusal["hint"]
    assert engine.asked("/json") and not engine.asked("/create")
