"""Pulls from a real registry: names, indexes, digests, limits, mirrors and proxies."""

import json
import os
import pty
import select
import socket
import ssl
import subprocess
import time

import pytest

from harness import SLOWDOWN, every_identity
from harness.archives import ARCHITECTURE, busybox_layer, digest, file, layer
from harness.pulling import (NOISE, PUBLIC, basic, blob_of, log_in, names, refused, stored,
                             top_layer, write_json)
from harness.registry import Registry, Reply, make_certificate

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()


def on(architecture, descriptor, system="linux", **variant):
    return {**descriptor, "platform": {"os": system, "architecture": architecture, **variant}}


@every_identity
def test_run_pulls_once_and_then_needs_no_network(cowfold, site):
    site.registry.push("team/tool:latest", [busybox_layer(), layer(file("motd", "hello"))],
                       config={"Cmd": ["cat", "/motd"]})
    image = f"{site.front.address}/team/tool"
    first = cowfold("run", image)
    assert first.stdout == "hello" and f"Pulling {image}:latest" in first.stderr
    assert "\x1b" not in first.stderr
    assert all(r.headers["User-Agent"].startswith("cowfold/") for r in site.front.requests)
    site.front.requests.clear()
    again = cowfold("run", image)
    assert (again.stdout, again.stderr, site.front.requests) == ("hello", "", [])


def test_pull_policies(cowfold, site):
    image = f"{site.front.address}/tool:1"
    site.registry.push("tool:1", [busybox_layer(), layer(file("v", "old"))])
    assert "--pull never" in cowfold.refuse("run", "--pull", "never", image, "true", expect=125)
    assert not site.front.requests
    assert cowfold.sh("cat /v", image=image) == "old"
    site.registry.push("tool:1", [busybox_layer(), layer(file("v", "new"))])
    assert cowfold.sh("cat /v", image=image) == "old"
    assert cowfold.sh("cat /v", "--pull", "always", image=image) == "new"
    assert len(site.front.asked(blob_of(busybox_layer()))) == 1


@pytest.mark.parametrize("form", ["v2s2", "oci"])
def test_what_skopeo_pushed(cowfold, site, session, form):
    image = f"{site.registry.address}/real:1"
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false",
                    "--format", form, f"oci-archive:{session.archive('busybox')}",
                    f"docker://{image}"], check=True)
    assert cowfold.sh("echo $((6*7))", image=image) == "42\n"


def test_hub_names_and_an_ipv6_registry(cowfold, site):
    hub = site.serve_public(site.forward, "registry-1.docker.io")
    site.registry.push("library/python:latest", [NOISE])
    for name in ("python", "index.docker.io/python", "docker.io/library/python:latest"):
        cowfold("image", "pull", *hub.trust, name)
    assert len(hub.asked("/v2/library/python/manifests/latest")) == 3
    six = site.serve(site.forward, "::1")
    cowfold("image", "pull", f"{six.address}/app:1")
    assert names(cowfold) == [f"{six.address}/app:1", "docker.io/library/python:latest"]


def test_a_digest_beats_a_tag(cowfold, site):
    pinned = site.registry.push("app:2", [layer(file("which", "two"))])["digest"]
    cowfold("image", "pull", f"{site.app}@{pinned}")
    assert (top_layer(cowfold, f"{site.front.address}/app@{pinned}") / "which").exists()
    cowfold("image", "pull", site.app)
    by_digest = f"{site.front.address}/app@{site.descriptor['digest']}"
    assert (top_layer(cowfold, by_digest) / "noise").exists()


def test_indexes_nest_and_hold_attestations(cowfold, site):
    def image(architecture, text, **variant):
        return on(architecture, site.registry.push(
            "app:part", [layer(file("which", text))], architecture=architecture), **variant)

    attestation = on("unknown", site.descriptor, "unknown")
    inner = site.registry.put_index(
        "app:inner", attestation, on(ARCHITECTURE, site.descriptor, "windows"),
        image("arm", "armv6", variant="v6"), image(ARCHITECTURE, "native"),
        image("arm64", "native" if ARCHITECTURE == "arm64" else "arm64", variant="v8"))
    site.registry.put_index("app:1", attestation, inner)
    for options, which in [([], "native"), (["--platform", "linux/arm"], "armv6"),
                           (["--platform", "Linux/AArch64"], "arm64")]:
        cowfold("image", "pull", *options, site.app)
        assert (top_layer(cowfold, site.app) / "which").read_text() in (
            which, "native" if which == ARCHITECTURE else which)
    stderr = refused(cowfold, "image", "pull", "--platform", "linux/s390x", site.app)
    assert "no image for linux/s390x" in stderr and "linux/arm/v6" in stderr
    assert "unknown" not in stderr


def test_a_foreign_image_is_pulled_only_on_request_and_never_run(cowfold, site):
    site.registry.push("app:1", [NOISE], architecture="mips64")
    assert "linux/mips64, a foreign architecture" in refused(cowfold, "image", "pull", site.app)
    assert not site.front.asked(blob_of(NOISE))
    cowfold("image", "pull", "--platform", "linux/mips64", site.app)
    assert "foreign architecture" in cowfold.refuse("run", site.app, "true", expect=125)


def test_manifests_are_hashed_raw_and_need_no_media_type(cowfold, site):
    def answer(request):
        reply = site.forward(request)
        return Reply(body=text) if "/manifests/" in request.path else reply

    manifest = json.loads(site.registry.request(
        "GET", "/v2/app/manifests/1", None, {"Accept": site.descriptor["mediaType"]}).body)
    del manifest["mediaType"]
    text = json.dumps(manifest, indent=3).encode()
    site.front.answer = answer
    cowfold("image", "pull", f"{site.front.address}/app@{digest(text)}")
    accept = site.front.requests[0].headers["Accept"]
    assert all(kind in accept for kind in ("oci.image.index", "oci.image.manifest",
                                           "manifest.list.v2", "distribution.manifest.v2"))


def test_bad_answers_each_get_their_message(cowfold, site):
    def change(part, edit):
        def answer(request):
            reply = site.forward(request)
            if part in request.path:
                reply.body = edit(reply.body)
                reply.headers["Content-Length"] = len(reply.body)
            return reply
        return answer

    def manifest(**fields):
        return lambda request: Reply(body=json.dumps(fields).encode())

    pinned = f"{site.front.address}/app@{site.descriptor['digest']}"
    layer_blob, config = blob_of(NOISE), {"digest": digest(b""), "size": 0}
    for answer, image, message in [
        (change(layer_blob, lambda b: b[:9] + b"\x07" + b[10:]), site.app, "wrong digest"),
        (change(layer_blob, lambda b: b[:999] + b"x" * 9 + b[1008:]), site.app, "wrong digest"),
        (change(layer_blob, lambda b: b + b"\0"), site.app, "wrong size"),
        (change(layer_blob, lambda b: b[:-9]), site.app, "wrong size"),
        (change("/blobs/", bytes.upper), site.app, "configuration has the wrong digest"),
        (change("/manifests/", lambda b: b + b" "), site.app, "manifest has the wrong digest"),
        (manifest(), pinned, "manifest has the wrong digest"),
        (manifest(pad="x" * (5 << 20)), site.app, "limit of 4 MiB"),
        (manifest(schemaVersion=1), site.app, "schema 1"),
        (manifest(config={**config, "mediaType": "application/vnd.cncf.helm.config.v1+json"}),
         site.app, "not an image"),
        (manifest(config=config, layers=[config] * 481), site.app, "limit of 480"),
        (manifest(config={**config, "digest": "sha256:../../x"}), site.app, "not a sha256 digest"),
        (lambda request: Reply(body=b"<html>"), site.app, "not valid JSON"),
        (lambda request: Reply(302, headers={"Location": request.path}), site.app, "more than 10"),
        (lambda request: Reply(302, headers={"Location": "ftp://127.0.0.1/x"}), site.app,
         "cannot be used"),
        (site.forward, f"{site.front.address}/app:2", "no such repository or tag"),
        (site.forward, "127.0.0.1:1/app", "cannot reach 127.0.0.1:1"),
        (site.forward, "https://127.0.0.1/app", "it is a URL"),
    ]:
        site.front.answer = answer
        assert message in refused(cowfold, "image", "pull", image), message
    assert "size limit" in refused(cowfold, "image", "pull", "--max-image-size", "1k", site.app)
    assert stored(cowfold) == []


def test_no_name_or_no_route_fails_at_once(cowfold):
    start = time.monotonic()
    assert "cannot reach registry-1.docker.io" in refused(cowfold, "image", "pull", "node:20")
    assert f"cannot reach {PUBLIC}" in refused(cowfold, "image", "pull", f"{PUBLIC}/app")
    assert time.monotonic() - start < 3 * SLOWDOWN


def test_tls_with_a_password(cowfold, site, machine, tmp_path):
    host = "registry.example.com:5443"
    machine.add_address(PUBLIC, "registry.example.com")
    tls = make_certificate(tmp_path / "tls", "registry.example.com")
    subprocess.run(["htpasswd", "-BbcC4", tmp_path / "users", "me", "pass:word"], check=True,
                   capture_output=True)
    site.enter_context(Registry(machine, f"{PUBLIC}:5443", tls, auth={
        "htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}))
    pull = "image", "pull", f"{host}/app:1"
    assert "is not trusted" in refused(cowfold, *pull)
    assert "needs a login" in refused(cowfold, *pull, "--insecure-registry", host)
    certs = cowfold.home / ".config/containers/certs.d" / host
    certs.mkdir(parents=True)
    (certs / "ca.crt").write_bytes(b"\xef\xbb\xbf" + tls[0].read_bytes().replace(b"\n", b"\r\n"))
    log_in(cowfold, host, password="wrong-one")
    stderr = refused(cowfold, *pull)
    assert "rejects the user name or password" in stderr and "wrong-one" not in stderr
    log_in(cowfold, host, password="pass:word")
    cowfold(*pull)
    machine.add_host(PUBLIC, "other.example.com")
    assert "is not trusted" in refused(cowfold, "image", "pull", "--certs-dir", certs,
                                       "other.example.com:5443/app:1")


def test_a_private_ca_adds_to_the_system_roots(cowfold, site, machine):
    server = site.serve_public(site.forward, "registry.example.com")
    machine.write_etc("ssl/certs/ca-certificates.crt", (server.trust[1] / "ca.crt").read_text())
    other = make_certificate(machine.dir / "other", "other.example.com")[0].parent
    cowfold("image", "pull", "--certs-dir", other, "registry.example.com/app:1")


def test_a_client_certificate(cowfold, site, machine, tmp_path):
    machine.add_address(PUBLIC, "registry.example.com")
    authority, key = tls = make_certificate(tmp_path / "tls", "registry.example.com")
    registry = Registry(machine, f"{PUBLIC}:443", tls)
    registry.config["http"]["tls"]["clientcas"] = [str(authority)]
    site.enter_context(registry)
    (authority.parent / "me.cert").write_bytes(authority.read_bytes())
    (authority.parent / "me.key").write_bytes(key.read_bytes())
    cowfold("image", "pull", "--certs-dir", authority.parent, "registry.example.com/app:1")


def test_a_client_certificate_follows_no_redirect(cowfold, site, machine, tmp_path):
    machine.add_address(PUBLIC, "registry.example.com")
    tls = make_certificate(tmp_path / "tls", "registry.example.com")
    for name, place in (("shared", tls[0].parent), ("own", tls[0].parent / "registry.example.com")):
        certificate, key = make_certificate(tmp_path / name, name)
        place.mkdir(exist_ok=True)
        (place / "me.cert").write_bytes(certificate.read_bytes())
        (place / "me.key").write_bytes(key.read_bytes())
    seen = set()

    def serve(port, answer):
        def note(request):
            subject = (request.connection.getpeercert() or {}).get("subject")
            seen.add((port, subject and subject[0][0][1]))
            return answer(request)

        context = site.serve(note, PUBLIC, port, tls).socket.context
        context.verify_mode = ssl.CERT_OPTIONAL
        for name in ("shared", "own"):
            context.load_verify_locations(tmp_path / name / "ca.crt")

    challenge = {"WWW-Authenticate": 'Bearer realm="https://registry.example.com:444"'}
    serve(443, lambda request: (
        Reply(307, headers={"Location": f"https://registry.example.com:445{request.path}"})
        if request.headers["Authorization"] else Reply(401, headers=challenge)))
    serve(444, lambda request: Reply(body=b'{"token": "t"}'))
    serve(445, site.forward)
    cowfold("image", "pull", "--certs-dir", tmp_path / "tls", "registry.example.com/app:1")
    assert seen == {(443, "own"), (444, "own"), (445, None)}


def test_the_headers_of_an_answer_are_bounded(cowfold, site):
    site.on_layer(lambda request: Reply(headers={"X-Filler": ["x" * 8000] * 20}))
    assert "limit of 128 KiB" in refused(cowfold, "image", "pull", site.app)


def test_plain_http_needs_asking_for(cowfold, site, machine):
    machine.add_address(PUBLIC, "plain.example.com")
    server = site.serve(site.forward, PUBLIC, 5000)
    image = "plain.example.com:5000/app:1"
    assert "--insecure-registry" in refused(cowfold, "image", "pull", image)
    assert not server.requests
    cowfold("image", "pull", "--insecure-registry", "plain.example.com:5000", image)


def test_mirrors_come_first_and_get_no_credentials_of_the_registry(cowfold, site):
    site.registry.push("library/app:1", [NOISE])
    site.registry.push("cache/team/app:1", [layer(file("mirrored"))])
    log_in(cowfold, "https://index.docker.io/v1/")
    nosy = site.serve(lambda request: Reply(401, headers={"WWW-Authenticate": "Basic realm=x"}))
    write_json(cowfold.home / ".config/cowfold/config.json", {"registry-mirror": [
        f"http://{nosy.address}", f"http://{site.front.address}/",
        f"ghcr.io=http://{site.front.address}/cache"]})
    assert "a mirror failed" in cowfold("image", "pull", "app:1").stderr
    assert [request.headers["Authorization"] for request in nosy.requests] == [None]
    cowfold("image", "pull", "ghcr.io/team/app:1")
    assert names(cowfold) == ["docker.io/library/app:1", "ghcr.io/team/app:1"]
    assert "cannot reach registry-1.docker.io" in refused(cowfold, "image", "pull", "absent")


def test_a_layer_that_a_mirror_spoiled_is_fetched_again(cowfold, site):
    evil = layer(file("evil"))
    site.registry.push("app:evil", [evil])

    def lie(request):
        reply = site.forward(request)
        if "/manifests/" not in request.path:
            return reply
        manifest = json.loads(reply.body)
        manifest["layers"] = [{"digest": blob_of(evil), "size": len(site.registry.request(
            "GET", f"/v2/app/blobs/{blob_of(evil)}", None, {}).body)}]
        return Reply(body=json.dumps(manifest).encode())

    mirror = f"{site.front.address}=http://{site.serve(lie).address}"
    assert "wrong digest" in cowfold("image", "pull", "--registry-mirror", mirror, site.app).stderr
    assert os.listdir(top_layer(cowfold, site.app)) == ["noise"]


def test_proxies(cowfold, site):
    def relay(request):
        if request.method != "CONNECT":
            return site.forward(request)
        with socket.create_connection((PUBLIC, 443)) as far:
            request.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                source = select.select([far, request.connection], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return None
                (far if source is not far else request.connection).sendall(data)

    server = site.serve_public(site.forward, "registry.example.com")
    proxy = site.serve(relay)
    url, image = f"http://pat:pr0xy@{proxy.address}", "registry.example.com/app:1"

    def proxied(*args, **env):
        proxy.requests.clear()
        cowfold("image", "pull", *server.trust, *args, env=env)
        return {request.method for request in proxy.requests}

    assert proxied(image, HTTPS_PROXY=url) == {"CONNECT"}
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic " + basic("pat", "pr0xy")
    assert proxied("--proxy", url, "--no-proxy", "ample.com", image) == {"CONNECT"}
    assert proxied(image, https_proxy=url, NO_PROXY="x, .example.com") == set()
    assert proxied(site.app, HTTP_PROXY=url, HTTPS_PROXY=url) == set()
    assert proxied("--insecure-registry", "far.test", "far.test/app:1", HTTP_PROXY=url) == {"GET"}
    assert "pr0xy" not in refused(cowfold, "image", "pull", "--proxy", "http://a:pr0xy@[", image)


def test_a_terminal_gets_bars(cowfold, site):
    ours, theirs = pty.openpty()
    cowfold("image", "pull", site.app, stderr=theirs, env={"TERM": "xterm"})
    shown = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert b"fetched  [" in shown and b"unpacked [" in shown and shown.endswith(b"\x1b[J")
