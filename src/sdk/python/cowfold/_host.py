"""Folders on this program's machine, which may not be cowfold's."""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Iterator
from typing import BinaryIO, Optional

from ._generated import CHUNK
from ._provider import Code, CowfoldError, Json, Piece, Source

CODES: dict[Optional[int], Code] = {
    errno.ENOENT: "not_found", errno.EACCES: "denied", errno.EPERM: "denied",
    errno.EEXIST: "exists", errno.EISDIR: "exists"}


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Gives a failed system call the type that every other failure has."""
    try:
        yield
    except OSError as error:
        raise CowfoldError(CODES.get(error.errno, "system"), str(error),
                           "Check that path on this program's machine.") from error


def check_destination(path: str, is_folder: bool) -> None:
    """Whoever ends a path with a slash does not expect to find a file under that very name."""
    if path.endswith("/") and not is_folder:
        raise CowfoldError("invalid_argument", f"cannot copy a file to the directory {path!r}",
                           "End the path with the name that the file is to have.")


async def walk(root: str, skipped: list[str]) -> Source:
    """Yields a tree, depth first. Only `root` itself is followed if it is a link."""
    paths = [""]
    while paths:
        path = paths.pop()
        source = os.path.join(root, path) if path else root
        mode = os.stat(source, follow_symlinks=not path).st_mode
        entry = {"path": path, "mode": mode & 0o777}
        if stat.S_ISLNK(mode):
            yield Piece(entry={**entry, "type": "link", "target": os.readlink(source)})
        elif stat.S_ISREG(mode):
            yield Piece(entry={**entry, "type": "file"})
            with open(source, "rb") as file:
                while data := file.read(CHUNK):
                    yield Piece(data)
        elif stat.S_ISDIR(mode):
            yield Piece(entry={**entry, "type": "directory"})
            paths += [os.path.join(path, name) for name in os.listdir(source)]
        else:
            skipped.append(path)


class HostTree:
    """Writes a tree that a sandbox chose. It never opens what is there, so it follows no link."""

    def __init__(self, root: str) -> None:
        self._given, self._root = root, os.path.abspath(root)
        self._directories: set[str] = set()  # Known not to be links. Nothing is written elsewhere.
        self._file: Optional[BinaryIO] = None
        self._draft = self._path = ""

    async def add(self, piece: Piece) -> None:
        if piece.entry:
            self._begin(piece.entry)
        if self._file:
            self._file.write(piece.data)

    def finish(self) -> None:
        if self._file:
            self._file.close()
        if self._draft:
            os.rename(self._draft, self._path)
        self._file, self._draft = None, ""

    def close(self) -> None:
        """Discards a file that was not finished."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)
        if self._file:
            self._file.close()

    def _begin(self, entry: Json) -> None:
        self.finish()
        name, mode = entry["path"], entry["mode"] & 0o777
        path = self._path = os.path.normpath(os.path.join(self._root, name))
        parent = os.path.dirname(path)
        if not name:
            check_destination(self._given, entry["type"] == "directory")
            os.makedirs(parent, exist_ok=True)
        elif parent not in self._directories:
            raise CowfoldError("denied", f"{name!r} is no safe name here",
                               "Rename it in the sandbox.")
        if entry["type"] == "directory":
            try:
                os.mkdir(path, mode | 0o700)
            except FileExistsError:
                # An earlier download may have left a link at the destination itself.
                follow = not name and self._given.endswith("/")
                if not stat.S_ISDIR(os.stat(path, follow_symlinks=follow).st_mode):
                    raise
            self._directories.add(path)
            return
        self._draft = os.path.join(parent, f".cowfold-{uuid.uuid4()}")
        if entry["type"] == "link":
            os.symlink(entry["target"], self._draft)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._file = open(os.open(self._draft, flags, mode), "wb")
