"""Builds of Dockerfiles, and what their images hold."""

import io
import json
import os
import re
import tarfile
from pathlib import Path
from typing import Any, Union

from .runner import Cowfold, Result


def write_context(cowfold: Cowfold, dockerfile: Union[str, bytes],
                  files: dict[str, Union[str, bytes, Path]] = {}, name: str = "context") -> Path:
    """Writes or updates a directory of the identity's. A Path is the text of a link."""
    context = cowfold.home / name
    for relative, content in {"Dockerfile": dockerfile, **files}.items():
        path = context / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        for owned in [path, *list(path.parents)[:len(Path(relative).parts)]]:
            if owned.lstat().st_uid != cowfold.identity.uid:
                os.lchown(owned, cowfold.identity.uid, cowfold.identity.uid)
    return context


def build(cowfold: Cowfold, dockerfile: Union[str, bytes], *options: Any,
          files: dict[str, Union[str, bytes, Path]] = {}, **call: Any) -> Result:
    """Builds the image `made`."""
    return cowfold("build", "-t", "made", *options, write_context(cowfold, dockerfile, files),
                   **call)


def cached(result: Result) -> list[bool]:
    """For each RUN, COPY and ADD, whether it came from the cache."""
    lines = re.findall(r"^\[.*?\d+/\d+\] (?:RUN|COPY|ADD) .*$", result.stderr, re.M)
    return [line.endswith(" (cached)") for line in lines]


def layers(cowfold: Cowfold, image: str = "made") -> list[dict[str, bytes]]:
    """Each layer's paths, with the bytes of those that are files."""
    with tarfile.open(fileobj=io.BytesIO(cowfold("image", "export", image, "-").raw)) as archive:
        def blob(descriptor: dict[str, str]) -> Any:
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        manifest = json.load(blob(json.load(archive.extractfile("index.json"))["manifests"][0]))
        tars = [tarfile.open(fileobj=blob(layer)) for layer in manifest["layers"]]
        return [{member.name: tar.extractfile(member).read() if member.isfile() else b""
                 for member in tar if not member.name.endswith(".wh..wh..opq")} for tar in tars]
