"""The Dockerfiles of corpus/, and the context, base images and web server that they share.

NAME.Dockerfile may have lines "# build: OPTIONS", and NAME.dockerignore beside it. Where the
reference has a rule that the engine is too old for, Docker builds NAME.equivalent instead,
which spells out the result and ignores nothing.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import shlex
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from harness.archives import busybox_layer, directory, file, hardlink, layer, symlink
from harness.machine import Machine
from harness.pulling import PUBLIC
from harness.registry import Reply, Server

CORPUS = Path(__file__).with_name("corpus")
CALLER = {"FROM_CALLER": "caller"}
FILES_HOST = "files.example.com"
MTIME = 1_000_000_000

ARCHIVE = layer(
    directory("tree", 0o750, uid=3, gid=4), file("tree/unpacked", "u", 0o640, uid=5, gid=6),
    hardlink("tree/twin", "tree/unpacked", mode=0o640, uid=5, gid=6), symlink("pointer", "tree"),
    file("implied/parent", "p", 0o755), file("kept", "from the archive"))

CONTEXT = layer(
    *(file(name, name) for name in [
        "a.txt", "b.txt", "c.md", "README.md", "README-secret.md", "with space.txt", "arr[0].txt",
        "$dollar", ".hidden", "top.log"]),
    file("run.sh", "#!/bin/sh\n", 0o755), file("private", "a secret", 0o600), directory("empty"),
    directory("dir", 0o750), file("dir/inner.txt", "inner", 0o664), file("dir/.dot"),
    directory("dir/sub", 0o700), file("dir/sub/deep.txt", "deep", 0o400), file("dir/sub/deep.log"),
    directory("dir/hollow", 0o1777),
    directory("other"), file("other/inner.txt", "other"), file("other/extra.txt", "extra"),
    file("other/app.Dockerfile.dockerignore", "b.txt\ndir\n"),
    directory("links"), symlink("links/relative", "../a.txt"), symlink("links/absolute", "/b.txt"),
    symlink("links/above", "../../../c.md"), symlink("links/folder", "../dir"),
    symlink("links/dangling", "nowhere"),
    file("plain.tar", ARCHIVE), file("packed.tar.gz", gzip.compress(ARCHIVE, mtime=0)),
    file("packed.tar.bz2", bz2.compress(layer(file("second", "2")))),
    file("packed.tar.xz", lzma.compress(ARCHIVE)), file("empty.tar.gz"),
    file("disguised", gzip.compress(ARCHIVE, mtime=0)),
    file("text.gz", gzip.compress(b"not an archive", mtime=0)))

BASE = layer(
    directory("etc"),
    file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"
                       "other:x:1001:50::/home/other:/bin/sh\n"),
    file("etc/group", "root:x:0:\nstaff:x:50:\naudio:x:63:app\napp:x:1000:\n"),
    directory("data"), directory("data/tree", 0o775, uid=1001, gid=50), file("data/tree/old", "o"),
    directory("data/replaced"), file("data/replaced/old"), file("data/gone"),
    file("data/kept", "k"), file("data/moved", "m"), symlink("link", "data/tree"))

PATH = "PATH=/usr/bin:/bin"
CONFIGS = {
    "base": {"Env": [PATH], "Cmd": ["sh"]},
    "configured": {
        "Env": ["INHERITED=yes", PATH], "Entrypoint": ["entry"], "Cmd": ["command"],
        "WorkingDir": "/data", "User": "root", "Labels": {"kept": "old", "replaced": "old"},
        "ExposedPorts": {"22/tcp": {}}, "Volumes": {"/inherited": {}}, "StopSignal": "SIGINT",
        "Healthcheck": {"Test": ["CMD", "old"], "Interval": 7 * 10**9, "Retries": 4}},
    "triggers": {"Env": [PATH], "OnBuild": [
        "ENV FILE=a.txt", "COPY $FILE /order", "RUN echo triggered >>/order"]},
}


def base_layers() -> list[bytes]:
    return [busybox_layer(), BASE]


def serve_files(machine: Machine) -> Server:
    machine.add_address(PUBLIC, FILES_HOST)
    return Server(lambda request: Reply(200, ARCHIVE if ".tar" in request.path else b"notes", {
        "Last-Modified": "Sat, 01 Jan 2000 00:00:00 GMT"}), PUBLIC, 80)


@dataclass(frozen=True)
class Case:
    name: str
    text: bytes
    ignore: Optional[bytes] = None
    equivalent: Optional[bytes] = None

    @property
    def options(self) -> list[str]:
        return shlex.split(" ".join(re.findall(r"^# build: (.*)", self.text.decode(), re.M)))

    def write_context(self, path: Path, owner: int, for_docker: bool = False) -> Path:
        with tarfile.open(fileobj=io.BytesIO(CONTEXT)) as tar:
            tar.extraction_filter = lambda member, _: member
            tar.extractall(path)
        options = self.options
        name = options[options.index("-f") + 1] if "-f" in options else "Dockerfile"
        equivalent = for_docker and self.equivalent
        (path / name).write_bytes(equivalent or self.text)
        if self.ignore and not equivalent:
            (path / ".dockerignore").write_bytes(self.ignore)
        for each in [path, *path.rglob("*")]:
            os.chown(each, owner, owner, follow_symlinks=False)
            os.utime(each, (MTIME, MTIME), follow_symlinks=False)
        return path


def read_case(path: Path) -> Case:
    beside = [path.with_suffix(suffix) for suffix in (".dockerignore", ".equivalent")]
    return Case(path.stem, *(each.read_bytes() if each.exists() else None
                             for each in [path, *beside]))


def saved_on_windows(case: Case) -> Case:
    def convert(text: bytes) -> bytes:
        return b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")

    return Case(f"{case.name}-crlf", convert(case.text), case.ignore and convert(case.ignore))


CASES = {path.stem: read_case(path) for path in sorted(CORPUS.glob("*.Dockerfile"))}
CASES.update({case.name: case for case in (
    saved_on_windows(CASES[name]) for name in ("format", "escape-backtick", "ignore-all-but"))})

# What both builders must refuse. Each follows "FROM base".
REFUSED = {name: Case(name, f"FROM base\n{text}\n".encode(), b"b.txt\n") for name, text in {
    "unknown-instruction": "FETCH a",
    "unknown-flag": "COPY --owner=1 a.txt /",
    "repeated-flag": "COPY --chown=1 --chown=2 a.txt /",
    "env-without-value": "ENV LONELY",
    "open-quote": 'ENV A="b',
    "open-brace": "ENV A=${B",
    "required-variable": "LABEL a=${UNSET:?needed}",
    "open-heredoc": "RUN <<EOF\ntrue",
    "shell-not-json": "SHELL /bin/sh -c",
    "number-in-json": 'CMD ["sleep", 1]',
    "onbuild-onbuild": "ONBUILD ONBUILD RUN true",
    "onbuild-from": "ONBUILD FROM base",
    "bad-port": "EXPOSE 70000",
    "bad-signal": "STOPSIGNAL SIGNOTHING",
    "bad-duration": "HEALTHCHECK --interval=5 CMD true",
    "bad-mount": "RUN --mount=type=floppy,target=/a true",
    "bad-stage-name": "FROM base AS 1st",
    "copy-without-destination": "COPY a.txt",
    "copy-absent": "COPY absent /",
    "copy-ignored": "COPY b.txt /",
    "copy-dangling": "COPY links/dangling /",
    "copy-directory-onto-file": "COPY dir /data/kept",
    "copy-from-itself": "COPY --from=0 /data /copy",
    "secret-required": "RUN --mount=type=secret,id=absent,required true",
    "unknown-user": "USER nobody\nRUN true",
    "failing-command": "RUN exit 3",
}.items()}
