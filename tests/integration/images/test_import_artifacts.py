"""Signatures, attestations and other artifacts that share a layout or an index with an image."""

import json

import pytest

from harness.archives import (ARCHITECTURE, MEDIA, busybox_layer, digest, file, layer, oci_files,
                              write_layout)
from harness.pulling import names, refused

pytestmark = pytest.mark.images()

NAME = "example.test/app:1"
CONFIG, TAR, SBOM = MEDIA + "config.v1+json", MEDIA + "layer.v1.tar", "application/spdx+json"
NATIVE = {"os": "linux", "architecture": ARCHITECTURE}
HELLO = layer(file("hello", "hi"))


class Layout:
    def __init__(self, path, layers=(HELLO,)):
        self.path, self.files = path, oci_files(layers, name=NAME)
        (self.named,) = json.loads(self.files["index.json"])["manifests"]
        self.image = {key: self.named[key] for key in ("mediaType", "digest", "size")}

    def blob(self, kind, value):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.files["blobs/" + digest(data).replace(":", "/")] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def manifest(self, config_type, config, *layer_types, content=b"note", **fields):
        return self.blob(MEDIA + "manifest.v1+json", {
            "schemaVersion": 2, "config": self.blob(config_type, config),
            "layers": [self.blob(kind, content) for kind in layer_types], **fields})

    def index(self, *manifests):
        return self.blob(MEDIA + "index.v1+json", {"schemaVersion": 2, "manifests": manifests})

    def write(self, *manifests):
        index = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
        return write_layout(self.path, {**self.files, "index.json": index})

    def artifacts(self):
        rootfs = {"rootfs": {"type": "layers", "diff_ids": [digest(b"note")]}}
        blank = {"os": "", "architecture": "", **rootfs}
        unknown = {"os": "unknown", "architecture": "unknown", **rootfs}
        current = self.manifest("application/vnd.oci.empty.v1+json", {}, SBOM, artifactType=SBOM,
                                subject=self.image)
        withdrawn = self.blob("", {"artifactType": SBOM, "blobs": []})
        return {
            "OCI 1.1": current,
            "declared in the index": {**current, "artifactType": SBOM},
            "declared, and absent": {**current, "artifactType": SBOM, "digest": digest(b"absent")},
            "a configuration of its own": self.manifest("application/vnd.example+json", b"x", TAR),
            "an empty image configuration": self.manifest(CONFIG, {}, SBOM),
            "files typed as layers": self.manifest(CONFIG, {}, TAR),
            "a configuration of no bytes": self.manifest(CONFIG, b"", TAR),
            "annotations alone": self.manifest(CONFIG, {}, subject=self.image),
            "more files than layers": self.manifest(CONFIG, {}, *[SBOM] * 481),
            "a signature": self.manifest(
                CONFIG, blank, "application/vnd.dev.cosign.simplesigning.v1+json"),
            "an uploaded binary": self.manifest(CONFIG, blank, "application/octet-stream"),
            "an attestation": self.manifest(CONFIG, unknown, "application/vnd.in-toto+json"),
            "an artifact manifest": {
                **withdrawn, "mediaType": "application/vnd.oci.artifact.manifest.v1+json"},
            "an artifact manifest of no type": withdrawn,
            "an index of referrers": self.index({**current, "artifactType": SBOM}, current),
            "an empty index": self.index(),
        }


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


def test_each_style_is_skipped_wherever_it_stands(cowfold, layout):
    label = {"annotations": layout.named["annotations"]}
    for style, artifact in layout.artifacts().items():
        for manifests in ([artifact, layout.named], [{**artifact, **label}, layout.named],
                          [{**layout.index(artifact, layout.image), **label}]):
            assert cowfold("image", "import", layout.write(*manifests)).stdout == NAME + "\n", style
    assert names(cowfold) == [NAME]


def test_each_style_alone_is_refused_as_what_it_is(cowfold, layout):
    for style, artifact in layout.artifacts().items():
        assert "not an image" in refused(cowfold, "image", "import", layout.write(artifact)), style
    path = layout.write(*layout.artifacts().values())
    assert f"{path}': it is not an image" in refused(cowfold, "image", "import", path)


def test_the_one_image_among_artifacts_needs_no_choosing(cowfold, tmp_path):
    layout = Layout(tmp_path / "layout", [busybox_layer(), HELLO])
    artifacts = layout.artifacts()
    path = layout.write(*artifacts.values(), *[artifacts["declared in the index"]] * 300,
                        layout.image)
    cowfold("image", "import", path, "other")
    assert names(cowfold) == ["docker.io/library/other:latest"]
    ran = cowfold("run", f"oci:{path}", "cat", "/hello")
    assert ran.stdout == "hi" and "artifact" not in ran.stderr


def test_an_image_with_careless_types_is_still_an_image(cowfold, layout):
    config = {**NATIVE, "rootfs": {"diff_ids": [digest(HELLO)]}}
    for kind in ("", "application/octet-stream", "application/x-gzip", "application/x-tar"):
        image = layout.manifest(CONFIG, config, kind, content=HELLO, artifactType=SBOM)
        cowfold("image", "import", layout.write({**image, "artifactType": CONFIG}), "app")
        assert cowfold("image", "inspect", "app").json()["rootfs"] == config["rootfs"]


def test_a_damaged_image_is_not_taken_for_an_artifact(cowfold, layout):
    damaged = layout.manifest(CONFIG, {**NATIVE, "rootfs": {"diff_ids": []}}, TAR)
    for manifests in ([damaged, layout.named], [layout.index(damaged, layout.image)]):
        assert "number of layers" in refused(cowfold, "image", "import", layout.write(*manifests))


def test_the_best_entry_is_found_behind_any_number_of_others(cowfold, layout):
    unusable = {"digest": "sha512:00", "size": 1}
    index = layout.index(*[unusable] * 999, {**layout.image, "platform": NATIVE}, unusable)
    cowfold("image", "import", layout.write(index))
    assert "not a sha256" in refused(cowfold, "image", "import", layout.write(unusable))


def test_the_search_through_indexes_is_bounded(cowfold, layout):
    tree = layout.artifacts()["OCI 1.1"]
    for _ in range(6):
        tree = layout.index(*[tree] * 50)
    assert "limit of 256" in refused(cowfold, "image", "import", layout.write(tree))
