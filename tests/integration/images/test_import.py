"""Archives and layouts as real tools write them, damaged ones, and the stored images' upkeep."""

import gzip
import json
import lzma
import os
import struct
import subprocess
import zlib

import pytest

from harness import as_identity, every_identity
from harness.archives import (ARCHITECTURE, busybox_layer, digest, directory, docker_archive,
                              docker_files, file, image_config, layer, oci_archive, oci_files,
                              opaque, symlink, whiteout, write_archive, write_layout)
from harness.pulling import NOISE, names, refused, stored, top_layer

pytestmark = pytest.mark.images()

HELLO = layer(file("hello", "hi"))
HUB = "docker.io/library/"
SKIPPABLE = struct.pack("<II", 0x184D2A53, 3) + b"toc"


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


COMPRESSORS = {
    "gzip": gzip.compress, "zstd": zstd, "xz": lzma.compress,
    "gzip members": lambda data: gzip.compress(data[:700]) + gzip.compress(data[700:]) + bytes(99),
    "zstd frames": lambda data: SKIPPABLE + zstd(data[:700]) + zstd(data[700:]) + SKIPPABLE,
}


def with_index(files, edit):
    index = json.loads(files["index.json"])
    return {**files, "index.json": json.dumps({**index, "manifests": edit(*index["manifests"])})}


def add_blob(files, value):
    data = json.dumps(value).encode()
    files["blobs/" + digest(data).replace(":", "/")] = data
    return {"digest": digest(data), "size": len(data)}


def test_each_compression_of_a_layer_and_of_the_whole(cowfold, tmp_path):
    for kind, compress in COMPRESSORS.items():
        data = layer(file("kind", kind), file("filler", bytes(range(256)) * 2000))
        path = oci_archive(tmp_path / "a", [data], compress=("gzip", compress))
        path.write_bytes(compress(path.read_bytes()))
        cowfold("image", "import", path, "app")
        assert (top_layer(cowfold, "app") / "kind").read_text() == kind


def test_gzip_members_divided_at_every_byte(cowfold, tmp_path):
    """Reads are 128 KiB. Each ends one byte further into a member with eStargz's kind of header."""
    def members(data):
        packed = b""
        for offset in range(1, 64):
            plain = gzip.compress(data[offset - 1:offset])
            member = plain[:3] + b"\x1c" + plain[4:10] + b"\5\0extraname\0comment\0" + plain[10:]
            packed += (bytes((offset << 17) - offset - len(packed)) if packed else b"") + member
        return packed + gzip.compress(data[63:])

    cowfold("image", "import", oci_archive(tmp_path / "a", [HELLO], compress=("gzip", members)))


@every_identity
def test_a_pipe_with_the_list_last(cowfold, tmp_path):
    archive = docker_archive(tmp_path / "a", [busybox_layer(), HELLO], name="app:1")
    assert cowfold("image", "import", "-", input=archive.read_bytes()).stdout == HUB + "app:1\n"
    assert cowfold.sh("cat /hello", image="docker.io/app:1") == "hi"


def test_docker_save_with_several_images_and_linked_layers(cowfold, tmp_path):
    one, two = image_config([HELLO]), image_config([HELLO, NOISE, HELLO])
    listed = [{"Config": digest(one), "RepoTags": ["one:1", "uno:1"], "Layers": ["a/layer.tar"]},
              {"Config": digest(two), "RepoTags": ["two:1"],
               "Layers": ["b/layer.tar", "c.tar.gz", "./a/layer.tar"]}]
    archive = tmp_path / "a.tar"
    archive.write_bytes(layer(
        symlink("b/layer.tar", "../a/layer.tar"), file("./a/layer.tar", HELLO),
        file("c.tar.gz", gzip.compress(NOISE)), file(digest(one), one), file(digest(two), two),
        file("index.json", '{"manifests":null}'), file("manifest.json", json.dumps(listed))))
    assert "one:1, uno:1, two:1" in refused(cowfold, "image", "import", archive, "other")
    cowfold("image", "import", archive, "two:1")
    assert names(cowfold) == [HUB + "two:1"]
    cowfold("image", "import", archive)
    assert names(cowfold) == [HUB + "one:1", HUB + "two:1", HUB + "uno:1"]
    assert len(list(cowfold.store.glob("layers/*"))) == 3


def test_null_lists_make_an_unnamed_image_without_layers(cowfold, tmp_path):
    config = b'{"config":{"Env":null,"Cmd":null},"rootfs":{"diff_ids":null}}'
    cowfold("image", "import", write_archive(tmp_path / "a", {
        "c": config, "manifest.json": '[{"Config":"c","RepoTags":null,"Layers":null}]'}))
    (image,) = cowfold("image", "ls", "--json").json()
    assert (image["name"], image["id"], image["size"]) == (None, digest(config), 0)
    cowfold("run", image["id"][7:19], "/bin/sh", expect=127)


def test_the_names_in_a_layout(cowfold, tmp_path):
    tag, whole = "org.opencontainers.image.ref.name", "io.containerd.image.name"
    for annotations, expected in [({}, None), ({tag: "v1"}, None), ({tag: "host"}, None),
                                  ({tag: "quay.io/a/b:1"}, "quay.io/a/b:1"),
                                  ({tag: "2", whole: "ghcr.io/a/b:2"}, "ghcr.io/a/b:2")]:
        files = with_index(oci_files([HELLO]), lambda item: [{**item, "annotations": annotations}])
        cowfold("image", "import", write_archive(tmp_path / "a", files))
        assert names(cowfold) == [expected]
        cowfold("image", "prune", "--all")


def test_a_layout_may_lack_other_platforms(cowfold, tmp_path):
    files = oci_files([HELLO], architecture="s390x")

    def nest(item):
        absent = {"digest": digest(b"absent"), "size": 6}
        return [add_blob(files, {"manifests": [
            {**absent, "platform": {"os": "linux", "architecture": ARCHITECTURE}},
            {**item, "platform": {"os": "linux", "architecture": "s390x"}}]})]

    files["index.json"] = with_index(files, nest)["index.json"].encode()
    cowfold("image", "import", write_layout(tmp_path / "layout", files), "app")
    assert cowfold("image", "inspect", "app").json()["platform"] == "linux/s390x"
    assert "foreign architecture" in cowfold.refuse("run", "app", "true", expect=125)


def test_what_an_index_lists_beside_images_is_passed_over(cowfold, tmp_path):
    files = oci_files([HELLO], name="example.com/app:1")
    files["blobs/" + digest(b"<a/>").replace(":", "/")] = b"<a/>"
    other = {"mediaType": "application/xml", "digest": digest(b"<a/>"), "size": 4}
    for edit in (lambda item: [other, item],
                 lambda item: [{**add_blob(files, {"manifests": [other, item]}),
                                "annotations": item["annotations"]}]):
        index = with_index(files, edit)["index.json"]
        cowfold("image", "import", write_archive(tmp_path / "a", {**files, "index.json": index}))
        assert names(cowfold) == ["example.com/app:1"]
        cowfold("image", "prune", "--all")


def test_paths_as_images(cowfold, tmp_path):
    layers = [busybox_layer(), HELLO]
    layout = write_layout(tmp_path / "a:b", oci_files(layers, name="v1"))
    for image in (f"oci:{layout}", f"oci:{layout}:v1",
                  f"oci-archive:{oci_archive(tmp_path / 'o.tar', layers)}",
                  f"docker-archive:{docker_archive(tmp_path / 'd.tar', layers, name='x:1')}"):
        assert cowfold.sh("cat /hello", image=image) == "hi"
    assert names(cowfold) == [None]
    assert "none is v2" in cowfold.refuse("run", f"oci:{layout}:v2", "true", expect=125)


def test_damaged_archives_are_refused_whole(cowfold, tmp_path):
    def oci(data, compress=None):
        return oci_archive(tmp_path / "made", [HELLO, data], compress=compress).read_bytes()

    def docker(**changes):
        files = {**docker_files([HELLO, NOISE]), **changes}
        return layer(*(file(name, data) for name, data in files.items() if data is not None))

    def bad_crc(data):
        packed = gzip.compress(data)
        return packed[:-8] + bytes([packed[-8] ^ 1]) + packed[-7:]

    good = oci(NOISE)
    cases = [
        (b"", "not a tar"), (b"hello" * 999, "not a tar"), (HELLO, "not a saved image"),
        (HELLO, "root filesystem"),
        (good[:len(good) // 2], "truncated"), (gzip.compress(good)[:-99], "truncated"),
        (good.replace(NOISE[2000:2020], bytes(20)), "wrong digest"),
        (good.replace(b'"os": "linux"', b'"os": "linuz"'), "configuration has the wrong digest"),
        (docker().replace(b'"os": "linux"', b'"os": "linuz"'), "wrong digest"),
        (write_archive(tmp_path / "made", with_index(
            oci_files([HELLO]), lambda item: [{**item, "size": 7}])).read_bytes(), "wrong size"),
        (docker(**{"1/layer.tar": HELLO}), "its content has the wrong digest"),
        (docker(**{"1/layer.tar": None}), "is missing"),
        (docker(**{"manifest.json": b"[{"}), "not valid JSON"),
        (docker(**{"manifest.json": b" " * (5 << 20)}), "limit of 4 MiB"),
        (oci(NOISE, ("gzip", bad_crc)), "checksum"),
        *((oci(NOISE, ("gzip", lambda data: COMPRESSORS[kind](data)[:-4])), "truncated")
          for kind in ("gzip", "zstd", "xz")),
        (oci(NOISE[:600_000]), "truncated"), (oci(b"no tar" * 999), "not a tar"),
    ]
    for data, message in cases:
        (tmp_path / "bad").write_bytes(data)
        assert message in refused(cowfold, "image", "import", tmp_path / "bad", "app"), message
    cowfold("image", "import", "-", "app", input=good)
    assert "wrong digest" in refused(cowfold, "image", "import", "-", "other", input=cases[6][0])


def test_a_directory_cannot_name_files_outside_it(cowfold, tmp_path):
    files = docker_files([HELLO])
    layout = write_layout(tmp_path / "layout", files)
    (layout / "0").rename(tmp_path / "0")
    (layout / "0").symlink_to("../0")
    assert "leads outside" in refused(cowfold, "image", "import", layout)


def test_limits(cowfold, tmp_path):
    def refusal(layers, *options, **image):
        archive = oci_archive(tmp_path / "a", layers, **image)
        return refused(cowfold, "image", "import", *options, archive)

    def bomb(data):
        return zstd(data) + zstd(bytes(16 << 20)) * 4096

    zeros = layer(file("zeros", bytes(2 << 20)))
    assert "size limit" in refusal([zeros], "--max-image-size", "1m", compress=("zstd", zstd))
    assert "more entries" in refusal([HELLO, layer(file("a/b/c/d"))], "--max-image-files", "4")
    assert "bomb" in refusal([HELLO], "--max-image-expansion", "1", compress=("zstd", bomb))
    assert "limit of 480" in refusal([HELLO] * 481)
    assert "limit of 4096" in refusal([], config={"Env": [f"V{n}=" for n in range(4097)]})
    assert "100000 values" in refusal([], config={"Labels": [0] * 100_000})


def test_a_window_may_have_128_mib(cowfold, tmp_path):
    def xz(data, bits):
        """Only the header asks for the window, which would be slow to compress with."""
        packed = bytearray(lzma.compress(data))
        packed[16] = 2 * (bits - 12)
        packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
        return bytes(packed)

    def long_zstd(data, bits):
        frame = b"\x28\xb5\x2f\xfd\0" + bytes([(bits - 10) << 3])
        return frame + (len(data) << 3 | 1).to_bytes(3, "little") + data

    for compress in (xz, long_zstd):
        def archive(bits):
            return oci_archive(tmp_path / "a", [HELLO],
                               compress=("zstd", lambda data: compress(data, bits)))

        cowfold("image", "import", archive(27))
        assert "limit of 128 MiB" in refused(cowfold, "image", "import", archive(28))


def test_the_headers_of_one_member_are_bounded(cowfold, tmp_path):
    """libarchive keeps a sparse file's whole map in memory, at twenty times its size."""
    def sparse(pieces):
        text = (f"{pieces}\n" + "0\n0\n" * pieces).encode()
        return file("sparse", text + bytes(-len(text) % 512), pax_headers={
            "GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "9"})

    large = file(".wh.large", bytes(3 << 20))
    cowfold("image", "import", oci_archive(tmp_path / "a", [layer(large, sparse(200_000))]))
    (tmp_path / "outer").write_bytes(layer(sparse(500_000)))
    for path in (tmp_path / "outer", oci_archive(tmp_path / "a", [layer(sparse(500_000))])):
        assert "limit of 1 MiB" in refused(cowfold, "image", "import", path)


def test_the_most_layers_run(cowfold, tmp_path):
    layers = [busybox_layer(), *(layer(file(f"n/{number % 400}")) for number in range(479))]
    cowfold("image", "import", oci_archive(tmp_path / "a", layers), "tall")
    assert cowfold.sh("ls /n | wc -l", image="tall") == "400\n"


def test_names(cowfold, tmp_path):
    archive = oci_archive(tmp_path / "a", [HELLO])
    for name in ("host", "snapshot:a", "oci:a", "Upper", "a b", "../a", "0123456789abcdef"):
        assert name in refused(cowfold, "image", "import", archive, name)
    longest = ["a" * 255 + ":" + "t" * 127 + end for end in "12"]
    for name in longest:
        cowfold("image", "import", archive, name)
    assert sorted(names(cowfold)) == [HUB + name for name in longest]
    cowfold("image", "inspect", HUB + longest[0])
    assert "no stored image" in refused(cowfold, "image", "rm", "absent")
    cowfold("image", "rm", cowfold("image", "inspect", longest[0]).json()["id"][7:11])
    assert stored(cowfold) == []


@as_identity("root", "user")
def test_a_layer_in_use_is_never_removed(cowfold, tmp_path):
    locked = layer(directory("locked", 0, uid=7), file("locked/secret", "kept", 0, uid=7))
    for name, top in [("used", locked), ("idle", HELLO), ("spare", NOISE)]:
        cowfold("image", "import", oci_archive(tmp_path / "a", [busybox_layer(), top]), name)
    sandbox = cowfold.create(image="used")
    cowfold("image", "rm", "idle")
    assert len(list(cowfold.store.glob("layers/*"))) == 3
    cowfold("image", "prune", "--all")
    assert names(cowfold) == [HUB + "used:latest"]
    cowfold("image", "rm", "used")
    assert cowfold.exec(sandbox, "cat /locked/secret") == "kept"
    cowfold("rm", sandbox)
    assert cowfold("image", "prune").stdout == "2 unused layers removed\n"
    assert not any(cowfold.store.glob("layers/*")) and not any(cowfold.store.glob("blobs/*"))


@every_identity
def test_an_export_reads_back_the_same(cowfold, tmp_path):
    layers = [busybox_layer(),
              layer(directory("t"), directory("t/dir"), file("t/gone"), file("t/dir/old"),
                    file("t/é", "1", 0o4711, uid=5, gid=6)),
              layer(whiteout("t/gone"), opaque("t/dir"), symlink("t/dir/new", "/etc"))]
    archive = oci_archive(tmp_path / "a", layers, config={"Env": ["A=b"], "Labels": {"k": "v"}})
    script = "echo $A; find /t /bin/ | sort | xargs stat -c '%N %f %u %g %h %Y'"
    cowfold("image", "import", archive, "app:1")
    before = cowfold.sh(script, image="app:1")
    cowfold("image", "export", "app:1", "out.tar")
    assert cowfold("image", "export", "app:1", "-").raw == (cowfold.home / "out.tar").read_bytes()
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q",
                    f"oci-archive:{cowfold.home}/out.tar", f"oci:{tmp_path}/copy:app:1"],
                   check=True)
    cowfold("image", "rm", "app:1")
    cowfold("image", "import", tmp_path / "copy")
    assert cowfold.sh(script, image="app:1") == before
    assert cowfold("image", "inspect", "app:1").json()["config"]["Labels"] == {"k": "v"}
    assert "/usr" in cowfold.refuse("image", "export", "host", "host.tar")
    assert sorted(os.listdir(cowfold.home)) == ["out.tar", "store"]


@as_identity("root", "user")
@pytest.mark.images("busybox")
def test_a_snapshot_exports_without_its_secrets(cowfold, tmp_path):
    sandbox = cowfold.create("-e", "TOKEN=s3cret", "--project", tmp_path)
    cowfold.exec(sandbox, "mkdir -m0 /t; echo 1 >/t/a; chown 7:8 /t/a; rm /bin/vi /bin/wc")
    cowfold("snapshot", "create", sandbox, "first")
    cowfold.exec(sandbox, "ln /t/a /t/b; rm -r /root; mkdir /root; ln -s /etc /t/link")
    cowfold("snapshot", "create", sandbox, "second")
    exported = cowfold("image", "export", "snapshot:second", "-")
    assert "leaves out the project" in exported.stderr and b"s3cret" not in exported.raw
    cowfold("image", "import", "-", input=exported.raw)
    script = "cat /t/b; find /t /bin/ /root | sort | xargs stat -c '%N %f %u %g'"
    assert cowfold.sh(script, image="cowfold-snapshot:second") == cowfold.exec(sandbox, script)
    cowfold("snapshot", "create", cowfold.create(image="host"), "bare")
    assert "/usr" in cowfold("image", "export", "snapshot:bare", "bare.tar").stderr
