"""Builds small images from layers described in Python.

    top = layer(directory("etc"), file("etc/motd", "hi"), symlink("dev", "/tmp"), whiteout("var"))
    oci_archive(tmp_path / "a.tar", [busybox_layer(), top], config={"User": "nobody"})

A layer is the bytes of a plain tar, so a test may also damage one or bring its own.
"""

import functools
import gzip
import hashlib
import io
import json
import os
import platform
import tarfile

from .session import FIXTURES

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
MEDIA = "application/vnd.oci.image."


def entry(name, kind, data=b"", **attributes):
    """Returns a tar member. Attributes are TarInfo's: mode, uid, gid, mtime, pax_headers..."""
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def file(name, data=b"", mode=0o644, **attributes):
    data = data.encode() if isinstance(data, str) else data
    return entry(name, tarfile.REGTYPE, data, mode=mode, **attributes)


def directory(name, mode=0o755, **attributes):
    return entry(name, tarfile.DIRTYPE, mode=mode, **attributes)


def symlink(name, target, **attributes):
    return entry(name, tarfile.SYMTYPE, linkname=str(target), mode=0o777, **attributes)


def hardlink(name, target, **attributes):
    return entry(name, tarfile.LNKTYPE, linkname=str(target), **attributes)


def whiteout(name):
    parent, base = os.path.split(name)
    return file(os.path.join(parent, f".wh.{base}"))


def opaque(name):
    return file(os.path.join(name, ".wh..wh..opq"))


def layer(*entries):
    """Returns a plain tar of the entries, in the order given."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return stream.getvalue()


@functools.cache
def busybox_layer():
    """Returns the busybox fixture's only layer, as a base for images that must run."""
    with tarfile.open(FIXTURES / "busybox.tar") as tar:
        return gzip.decompress(tar.extractfile(max(tar, key=lambda info: info.size)).read())


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def image_config(layers, config=None, architecture=ARCHITECTURE):
    return json.dumps({
        "architecture": architecture, "os": "linux", "config": config or {},
        "rootfs": {"type": "layers", "diff_ids": [digest(data) for data in layers]},
    }).encode()


def oci_files(layers, name=None, compress=None, **image):
    """Returns an OCI layout as {path: bytes}. `compress` is like ("gzip", gzip.compress)."""
    files = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}

    def blob(kind, data):
        files["blobs/" + digest(data).replace(":", "/")] = data
        return {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data)}

    kind, pack = (f"tar+{compress[0]}", compress[1]) if compress else ("tar", bytes)
    manifest = blob("manifest.v1+json", json.dumps({
        "schemaVersion": 2, "mediaType": MEDIA + "manifest.v1+json",
        "config": blob("config.v1+json", image_config(layers, **image)),
        "layers": [blob(f"layer.v1.{kind}", pack(data)) for data in layers],
    }).encode())
    if name:
        manifest["annotations"] = {"org.opencontainers.image.ref.name": name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    return files


def docker_files(layers, name=None, **image):
    """Returns what `docker save` writes, as {path: bytes}."""
    files = {f"{index}/layer.tar": data for index, data in enumerate(layers)}
    config = image_config(layers, **image)
    manifest = {"Config": digest(config)[7:] + ".json", "RepoTags": [name] if name else None,
                "Layers": list(files)}
    return {**files, manifest["Config"]: config, "manifest.json": json.dumps([manifest]).encode()}


def write_archive(path, files):
    path.write_bytes(layer(*(file(name, data) for name, data in files.items())))
    return path


def write_layout(path, files):
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def oci_archive(path, layers, **options):
    """Writes an OCI archive and returns its path. Options: name, config, architecture, compress."""
    return write_archive(path, oci_files(layers, **options))


def docker_archive(path, layers, **options):
    """Writes a `docker save` archive and returns its path. Options: name, config, architecture."""
    return write_archive(path, docker_files(layers, **options))
