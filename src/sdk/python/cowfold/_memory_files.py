"""The fake's files."""

import posixpath
import time
from collections.abc import Mapping
from typing import NamedTuple, Optional, Union

from ._provider import CowfoldError, Json, Piece, Source


class _Node(NamedTuple):
    entry: Json
    data: bytearray
    modified_ms: int


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join("/workspace", path))


def _invalid(path: str, what: str) -> CowfoldError:
    return CowfoldError("invalid_argument", f"'{path}' {what}", "Check the path.")


class MemoryFiles:
    """Files by absolute path. Links are kept but not followed, and nobody owns a file."""

    def __init__(self, files: Mapping[str, Union[str, bytes]]) -> None:
        self._nodes: dict[str, _Node] = {}
        self.mkdir("/workspace")
        self.mkdir("/tmp")
        for path, content in files.items():
            self.write(path, content)

    def read(self, path: str) -> bytes:
        node = self._find(path)
        if node.entry["type"] != "file":
            raise _invalid(path, f"is a {node.entry['type']}")
        return bytes(node.data)

    def write(self, path: str, content: Union[str, bytes], mode: Optional[int] = None) -> None:
        if mode is None:
            old = self._nodes.get(_absolute(path))
            mode = old.entry["mode"] if old else 0o644
        data = content.encode() if isinstance(content, str) else content
        self._put(path, {"type": "file", "mode": mode}).data.extend(data)

    def mkdir(self, path: str) -> None:
        old = self._nodes.get(_absolute(path))
        if not old or old.entry["type"] != "directory":
            self._put(path, {"type": "directory", "mode": 0o755})

    def stat(self, path: str) -> Json:
        entry, data, modified_ms = self._find(path)
        return {"name": posixpath.basename(_absolute(path)), "type": entry["type"],
                "size": len(data), "mode": entry["mode"], "modifiedMs": modified_ms}

    def readdir(self, path: str) -> list[Json]:
        if self._find(path).entry["type"] != "directory":
            raise _invalid(path, "is not a directory")
        return [self.stat(each) for each in self._tree(path)[1:]
                if posixpath.dirname(each) == _absolute(path)]

    def remove(self, path: str, recursive: bool = False) -> None:
        tree = self._tree(path)
        if len(tree) > 1 and not recursive:
            raise _invalid(path, "is not empty")
        for each in tree:
            del self._nodes[each]

    async def upload(self, path: str, source: Source) -> None:
        async for data, _, entry in source:
            if entry:
                node = self._put(posixpath.join(path, entry["path"]), entry)
            node.data.extend(data)

    def download(self, path: str) -> list[Piece]:
        top = len(_absolute(path))
        return [Piece(bytes(self._nodes[each].data),
                      entry={**self._nodes[each].entry, "path": each[top:].lstrip("/")})
                for each in self._tree(path)]

    def copy(self) -> "MemoryFiles":
        """A write replaces its node, so the copies can share them."""
        copy = MemoryFiles({})
        copy._nodes = dict(self._nodes)
        return copy

    def _find(self, path: str) -> _Node:
        if _absolute(path) not in self._nodes:
            raise CowfoldError("not_found", f"there is no file '{path}'", "Check the path.")
        return self._nodes[_absolute(path)]

    def _tree(self, path: str) -> list[str]:
        """Returns `path` and all that is beneath it, parents first."""
        self._find(path)
        prefix = posixpath.join(_absolute(path), "")
        return sorted(each for each in self._nodes if f"{each}/".startswith(prefix))

    def _put(self, path: str, entry: Json) -> _Node:
        whole = _absolute(path)
        old = self._nodes.get(whole)
        if old and (old.entry["type"] == "directory") != (entry["type"] == "directory"):
            raise _invalid(path, f"is a {old.entry['type']}")
        if whole != posixpath.dirname(whole):
            self.mkdir(posixpath.dirname(whole))
        node = self._nodes[whole] = _Node(entry, bytearray(), int(time.time() * 1000))
        return node
