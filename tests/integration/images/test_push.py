"""An image leaves, by push or export, with the digests that it came with."""

import io
import json
import random
import shutil
import subprocess
import tarfile
import urllib.parse

import pytest

from harness import as_identity
from harness.archives import (MEDIA, busybox_layer, digest, docker_archive, file, layer,
                              oci_archive)
from harness.pulling import NOISE, blob_of, names, refused
from harness.registry import GZIP, Reply

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()

SMALL = layer(file("small", "1"))


def pushed(site, name):
    """Returns the manifest that the registry has for REPOSITORY:TAG."""
    reply = site.registry.request("GET", "/v2/{}/manifests/{}".format(*name.split(":")), None,
                                  {"Accept": MEDIA + "manifest.v1+json"})
    assert reply.status == 200, reply.body
    return {**json.loads(reply.body), "digest": digest(reply.body)}


def exported(cowfold, image):
    """Returns an export's manifest, having checked every blob, and the warnings."""
    result = cowfold("save", image)
    with tarfile.open(fileobj=io.BytesIO(result.raw)) as tar:
        def read(blob):
            data = tar.extractfile("blobs/" + blob["digest"].replace(":", "/")).read()
            assert (digest(data), len(data)) == (blob["digest"], blob["size"])
            return data

        manifest = json.loads(read(json.load(tar.extractfile("index.json"))["manifests"][0]))
        for blob in manifest["config"], *manifest["layers"]:
            read(blob)
    return manifest, result.stderr


def digests(manifest):
    return [blob["digest"] for blob in manifest["layers"]]


def uploads(server):
    return [urllib.parse.unquote(request.target.rpartition("digest=")[2])
            for request in server.asked("/uploads/") if request.method == "PUT"]


def id_of(cowfold, image):
    return cowfold("image", "inspect", image).json()["id"]


def import_app(cowfold, name="mine"):
    cowfold("image", "import", oci_archive(cowfold.home / "a", [NOISE, SMALL], compress=GZIP), name)


def test_a_tag_is_another_name(cowfold):
    import_app(cowfold)
    cowfold("tag", "mine", "example.com/team/app:2")
    cowfold("image", "tag", id_of(cowfold, "mine")[7:19], "short")
    cowfold("rmi", "mine")
    assert names(cowfold) == ["docker.io/library/short:latest", "example.com/team/app:2"]
    assert digests(exported(cowfold, "short")[0]) == [blob_of(NOISE), blob_of(SMALL)]
    for source, name in [("absent", "a"), ("short", "Upper"), ("short", "host"), ("host", "a"),
                         ("short", "a@" + blob_of(SMALL)), ("snapshot:s", "a")]:
        refused(cowfold, "tag", source, name)


@as_identity("root", "user")
def test_a_registry_is_sent_only_what_is_new(cowfold, site):
    base, target = f"{site.front.address}/base:1", f"{site.front.address}/team/app:1"
    site.registry.push("base:1", [busybox_layer(), NOISE])
    sandbox = cowfold.create(image=base)
    cowfold.exec(sandbox, "echo new >/new")
    cowfold("snapshot", "create", sandbox, "s")
    site.front.requests.clear()
    result = cowfold("push", "snapshot:s", target)
    manifest = pushed(site, "team/app:1")
    assert result.stdout == f"{site.front.address}/team/app@{manifest['digest']}\n"
    assert digests(manifest)[:2] == [blob_of(busybox_layer()), blob_of(NOISE)]
    assert uploads(site.front) == [digests(manifest)[2], manifest["config"]["digest"]]
    assert result.stderr.count("mounted from base") == 2 and result.stderr.count(": sent ") == 2
    assert "GET" not in {request.method for request in site.front.requests}
    site.front.requests.clear()
    again = cowfold("image", "push", "-q", "snapshot:s", target)
    assert (again.stdout, again.stderr, site.front.asked("/uploads/")) == (result.stdout, "", [])
    assert cowfold.sh("cat /new", image=target) == "new\n"


def test_a_built_image_leaves_with_its_id_and_its_bases_digests(cowfold, site):
    site.registry.push("base:1", [busybox_layer()])
    context = cowfold.home / "context"
    context.mkdir()
    (context / "Dockerfile").write_text(
        f"FROM {site.front.address}/base:1\nRUN echo 1 >/é{'n' * 120}; rm /bin/vi\n")
    seen = set()
    for _ in range(2):
        cowfold("build", "--no-cache", "-t", site.app, context, env={"SOURCE_DATE_EPOCH": "1000"})
        seen.add(cowfold("push", site.app).stdout)
    manifest, warnings = exported(cowfold, site.app)
    assert len(seen) == 1 and digests(manifest) == digests(pushed(site, "app:1"))
    assert digests(manifest)[0] == blob_of(busybox_layer()) and "warning" not in warnings
    assert manifest["config"]["digest"] == id_of(cowfold, site.app)
    assert uploads(site.front) == [digests(manifest)[1], manifest["config"]["digest"]]
    assert cowfold("run", "--pull=always", site.app, "sh", "-c",
                   "test ! -L /bin/vi && stat -c %Y /é*").stdout == "1000\n"


def test_a_pulled_layer_is_fetched_when_it_is_needed_and_only_once(cowfold, site):
    def kept():
        return sum(path.stat().st_size for path in cowfold.store.glob("originals/*/*"))

    def counted():
        return next(row["size"] for row in cowfold("df", "--json").json()
                    if row["type"] == "images")

    cowfold("pull", site.app)
    before = counted()
    assert kept() < 1000
    for _ in range(2):
        manifest, warnings = exported(cowfold, site.app)
        assert digests(manifest) == [blob_of(NOISE)] and "warning" not in warnings
        assert manifest["config"]["digest"] == id_of(cowfold, site.app)
    assert len(site.front.asked(blob_of(NOISE))) == 2
    assert counted() - before >= 600_000
    cowfold("rmi", site.app)
    assert not any(cowfold.store.glob("originals/*"))


def test_a_push_to_another_registry_fetches_what_that_lacks(cowfold, site):
    other = site.serve(site.forward)
    cowfold("pull", site.app)
    cowfold("tag", site.app, f"{other.address}/copy:1")
    cowfold("push", f"{other.address}/copy:1")
    manifest = pushed(site, "copy:1")
    assert uploads(other) == [blob_of(NOISE), id_of(cowfold, site.app)]
    assert manifest["layers"][0]["mediaType"] == MEDIA + "layer.v1.tar+gzip"


@pytest.mark.parametrize("loss", ["gone", "changed", "never noted"])
def test_without_its_original_a_layer_is_packed_anew(cowfold, site, loss):
    other = site.serve(site.forward)
    cowfold("pull", site.app)
    if loss == "never noted":
        shutil.rmtree(cowfold.store / "originals")
    site.on_layer(lambda _: Reply(404) if loss == "gone" else Reply(200, GZIP[1](NOISE)[::-1]))
    manifest, warnings = exported(cowfold, site.app)
    assert "packed anew" in warnings and digests(manifest) != [blob_of(NOISE)]
    assert "packed anew" in cowfold("push", site.app, f"{other.address}/copy:1").stderr
    cowfold("rmi", site.app)
    cowfold("pull", f"{other.address}/copy:1")
    assert [path.stat().st_size for path in cowfold.store.glob("layers/*/noise")] == [600_000]


def test_a_push_notes_its_digest_under_that_name_only(cowfold, site):
    name, other = f"{site.front.address}/app:1", f"{site.front.address}/other:1"

    def noted(image):
        return cowfold("image", "inspect", "-f", "{{json .RepoDigests}}", image).json()

    import_app(cowfold, name)
    cowfold("image", "import", oci_archive(cowfold.home / "b", [SMALL]), other)
    cowfold("push", name, other)
    assert noted(name) == noted(other) == []
    pinned = cowfold("push", name).stdout.strip()
    assert noted(name) == [pinned] and id_of(cowfold, pinned) == id_of(cowfold, name)
    cowfold("tag", other, name)
    assert noted(name) == []


def test_a_manifest_cannot_claim_a_stored_layer_for_another_blob(cowfold, site):
    import_app(cowfold)
    site.registry.push("liar:1", [NOISE, SMALL], compress=("gzip", lambda data: data[:99]))
    cowfold("pull", f"{site.front.address}/liar:1")
    cowfold("push", "mine", f"{site.front.address}/mine:1")
    assert digests(pushed(site, "mine:1")) == [blob_of(NOISE), blob_of(SMALL)]


def test_an_import_keeps_its_blobs(cowfold):
    cowfold("image", "import", docker_archive(cowfold.home / "a", [SMALL, NOISE, SMALL]), "plain")
    manifest, warnings = exported(cowfold, "plain")
    assert digests(manifest) == [digest(SMALL), digest(NOISE), digest(SMALL)] and not warnings
    assert manifest["config"]["digest"] == id_of(cowfold, "plain")
    next(cowfold.store.glob(f"originals/*/{digest(NOISE)[7:]}")).write_bytes(b"cut")
    assert "is damaged" in cowfold.refuse("save", "-o", "out.tar", "plain")


@pytest.mark.parametrize("fault", ["busy", "cut", "lost answer", "forgotten"])
def test_an_upload_is_tried_again(cowfold, site, fault):
    failed = []

    def answer(request):
        if request.method != "PUT" or request.path.split("/")[3] in failed:
            return site.forward(request)
        if fault == "forgotten" and "manifests" in request.path:
            return site.forward(request)
        failed.append(request.path.split("/")[3])
        if fault == "lost answer":
            site.forward(request)
            return Reply(504)
        return {"busy": Reply(503), "cut": None, "forgotten": Reply(404)}[fault]

    import_app(cowfold)
    site.front.answer = answer
    cowfold("push", "mine", f"{site.front.address}/mine:1")
    assert digests(pushed(site, "mine:1")) == [blob_of(NOISE), blob_of(SMALL)]
    assert uploads(site.front).count(blob_of(NOISE)) == (1 if fault == "lost answer" else 2)


def test_a_mount_that_is_refused_becomes_an_upload(cowfold, site):
    def answer(request):
        request.target = request.target.partition("?mount=")[0]
        return site.forward(request)

    cowfold("pull", site.app)
    site.front.answer = answer
    cowfold("push", site.app, f"{site.front.address}/copy:1")
    assert uploads(site.front) == [blob_of(NOISE), id_of(cowfold, site.app)]
    assert sum(request.method == "POST" for request in site.front.requests) == 2


def test_a_refused_push_says_why(cowfold, site):
    import_app(cowfold)
    reason = json.dumps({"errors": [{"message": "the tag is \x1b[1mimmutable"}]}).encode()
    site.front.answer = lambda request: (
        Reply(400, reason) if "manifests" in request.path else site.forward(request))
    stderr = refused(cowfold, "push", "mine", site.app)
    assert "immutable" in stderr and "\x1b" not in stderr
    assert "no stored image" in refused(cowfold, "push", f"{site.front.address}/absent")
    cowfold("tag", "mine", site.app)
    cowfold("rmi", "mine")
    assert "REGISTRY/NAME" in refused(cowfold, "push", id_of(cowfold, site.app))


def test_a_slow_upload_shows_its_progress(cowfold, site):
    large = layer(file("large", random.Random(1).randbytes(1 << 20)))
    cowfold("image", "import", oci_archive(cowfold.home / "a", [large]), "large")
    busy = [Reply(503, headers={"Retry-After": 1})]
    site.front.answer = lambda request: (
        busy.pop() if busy and request.method == "POST" else site.forward(request))
    assert "of 1.0 MiB sent" in cowfold("push", "large", site.app).stderr


@as_identity("user")
@pytest.mark.images("busybox")
def test_a_snapshot_exports_with_its_settings_for_an_ordinary_users_skopeo(cowfold):
    sandbox = cowfold.create("-e", "MODE=fast", "-e", "API_KEY=s3cret", "-w", "/tmp", "-u", "7:8",
                             "-e", "DB=postgres://me:s3cret@db/x", "-e", "SITE=https://a/@b")
    cowfold("snapshot", "create", sandbox, "s")
    warnings = cowfold("image", "export", "snapshot:s", "s.tar").stderr
    assert "MODE, SITE, which anyone" in warnings and "API_KEY, DB, which look like" in warnings
    assert b"s3cret" not in (cowfold.home / "s.tar").read_bytes()
    for transport in "oci-archive", "docker-archive":
        config = json.loads(subprocess.check_output(cowfold.identity.command(
            "skopeo", "inspect", "--config", f"{transport}:s.tar"), cwd=cowfold.home,
            env=cowfold.env))["config"]
        assert (config["User"], config["WorkingDir"]) == ("7:8", "/tmp")
    cowfold("image", "import", "s.tar", "again")
    assert cowfold.sh("echo $MODE $PWD $(id -u)", image="again") == "fast /tmp 7\n"
