"""What a saved image holds, in a form that two builders can agree on."""

import hashlib
import io
import json
import posixpath
import tarfile
from typing import Any

from corpus import MTIME

# Of Windows, or of the container in which Docker made the image.
IRRELEVANT = {"ArgsEscaped", "Hostname", "Image"}


def describe(member: tarfile.TarInfo, data: bytes) -> str:
    owner = f"{member.uid}:{member.gid}"
    if member.issym():
        return f"link {owner} to {member.linkname}"
    if not member.isreg():
        return f"{'directory' if member.isdir() else member.type} {owner} {member.mode:o}"
    content = data if len(data) < 1000 else hashlib.sha256(data).hexdigest()
    time = int(member.mtime) if member.mtime <= MTIME else "new"
    return f"file {owner} {member.mode:o} {time} {content!r}"


def apply_layer(files: dict[str, str], tar: tarfile.TarFile) -> None:
    def remove_beneath(path: str) -> None:
        for name in [name for name in files if name.startswith(path.rstrip("/") + "/")]:
            del files[name]

    members = {posixpath.normpath("/" + member.name.lstrip("/")): member for member in tar}
    for path in list(members):
        parent, name = posixpath.split(path)
        if name == ".wh..wh..opq":
            remove_beneath(parent)
        elif name.startswith(".wh."):
            hidden = posixpath.join(parent, name[4:])
            remove_beneath(hidden)
            files.pop(hidden, None)
        elif name:
            continue
        del members[path]
    twins: dict[str, list[str]] = {}
    for path, member in members.items():
        if not member.isdir() and files.get(path, "").startswith("directory"):
            remove_beneath(path)
        if member.islnk():
            target = posixpath.normpath("/" + member.linkname)
            twins.setdefault(target, [target]).append(path)
            files[path] = files[target]
        else:
            files[path] = describe(member, member.isreg() and tar.extractfile(member).read())
    for names in twins.values():
        for name in names:
            files[name] += f", one of {sorted(names)}"


def contents(archive: bytes) -> dict[str, Any]:
    """Returns each path of the merged layers, and each setting, of what `docker load` takes."""
    files: dict[str, str] = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        image = json.load(tar.extractfile(manifest["Config"]))
        for name in manifest["Layers"] or []:
            with tarfile.open(fileobj=io.BytesIO(tar.extractfile(name).read())) as layer:
                apply_layer(files, layer)
    steps = [step for step in image.get("history") or [] if not step.get("empty_layer")]
    assert len(steps) == len(manifest["Layers"] or []), "buildah needs a step for each layer"
    settings = {key: value for key, value in image["config"].items()
                if value and key not in IRRELEVANT}
    return {**files, **settings,
            **{key: image.get(key) for key in ("os", "architecture", "author")}}
