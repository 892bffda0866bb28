"""What a sandbox has: files, git and processes."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Optional, Protocol

from . import _generated as api
from ._generated import Text
from ._host import HostTree, check_destination, on_host, walk
from ._provider import Json, Sink, Source, decode
from ._streams import AsyncStream, Collector, Input, pieces

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Call(Protocol):
    async def __call__(self, method: str, options: Mapping[str, Any],
                       source: Optional[Source] = None, sink: Optional[Sink] = None) -> Json:
        """Calls a method on one sandbox."""


@dataclass(frozen=True)
class Logs(api.LogsResult):
    output: str = ""


class AsyncFiles:
    """A sandbox's files. A path is absolute, or relative to /workspace."""

    def __init__(self, call: Call) -> None:
        self._call = call

    async def read(self, path: Text, **options: Unpack[api.ReadParams]) -> bytes:
        await self._call("read", {**options, "path": path}, sink=(kept := Collector()))
        return kept.stdout.getvalue()

    async def read_text(self, path: Text, **options: Unpack[api.ReadParams]) -> str:
        return (await self.read(path, **options)).decode(errors="replace")

    def stream(self, path: Text, **options: Unpack[api.ReadParams]) -> AsyncStream[object]:
        """Reads a large file in chunks."""
        return AsyncStream(lambda sink: self._call("read", {**options, "path": path}, sink=sink))

    async def write(self, path: Text, content: Input, **options: Unpack[api.WriteParams]) -> None:
        """Replaces a file whole or not at all, and makes the directories above it."""
        await self._call("write", {**options, "path": path}, pieces(content))

    async def stat(self, path: Text, **options: Unpack[api.StatParams]) -> api.StatResult:
        return decode(api.StatResult, await self._call("stat", {**options, "path": path}))

    async def mkdir(self, path: Text, **options: Unpack[api.MkdirParams]) -> None:
        await self._call("mkdir", {**options, "path": path})

    async def remove(self, path: Text, **options: Unpack[api.RemoveParams]) -> None:
        await self._call("remove", {**options, "path": path})

    async def upload(self, source: Text, path: Text,
                     **options: Unpack[api.UploadParams]) -> list[str]:
        """Copies in a file or folder of this machine. Returns the special files left out."""
        skipped: list[str] = []
        with on_host():
            check_destination(os.fspath(path), stat.S_ISDIR(os.stat(source).st_mode))
            await self._call("upload", {**options, "path": path}, walk(os.fspath(source), skipped))
        return skipped

    async def download(self, path: Text, to: Text,
                       **options: Unpack[api.DownloadParams]) -> list[str]:
        """Copies a file or folder to `to`, and nowhere else. Returns the special files left out."""
        with on_host(), contextlib.closing(HostTree(os.fspath(to))) as tree:
            result = await self._call("download", {**options, "path": path}, sink=tree.add)
            tree.finish()
        return decode(api.DownloadResult, result).skipped

    async def list(self, path: Text = ".",
                   **options: Unpack[api.ReaddirParams]) -> list[api.StatResult]:
        result = await self._call("readdir", {**options, "path": path})
        return decode(api.ReaddirResult, result).entries


class AsyncGit:
    def __init__(self, call: Call) -> None:
        self._call = call

    async def clone(self, url: str, **options: Unpack[api.CloneParams]) -> api.CloneResult:
        """Runs the image's git, under the sandbox's network rules."""
        return decode(api.CloneResult, await self._call("clone", {**options, "url": url}))


class AsyncProcess:
    """A process in the background. It runs until it exits, is stopped, or its sandbox ends."""

    def __init__(self, call: Call, name: str, url: Optional[str] = None) -> None:
        self.name = name
        self.url = url  # Where its `port` is published, if it was started with one.
        self._on_sandbox = call

    async def _call(self, method: str, options: Mapping[str, Any], source: Optional[Source] = None,
                    sink: Optional[Sink] = None) -> Json:
        return await self._on_sandbox(method, {**options, "name": self.name}, source, sink)

    async def logs(self, **options: Unpack[api.LogsParams]) -> Logs:
        """Reads its output from `cursor` on: what there is now, or with `follow`, until it ends."""
        result = await self._call("logs", options, sink=(kept := Collector()))
        return decode(Logs, result, output=kept.stdout.getvalue().decode(errors="replace"))

    def stream(self, **options: Unpack[api.LogsParams]) -> AsyncStream[api.LogsResult]:
        """Follows its output. Leaving the stream does not stop the process."""
        async def follow(sink: Sink) -> api.LogsResult:
            result = await self._call("logs", {"follow": True, **options}, sink=sink)
            return decode(api.LogsResult, result)

        return AsyncStream(follow)

    async def send(self, content: Input, **options: Unpack[api.SendParams]) -> None:
        """Writes to a process that was started with `stdin` or `tty`. `eof` closes its input."""
        await self._call("send", options, pieces(content))

    async def resize(self, *, rows: int, columns: int) -> None:
        await self._call("resize", {"rows": rows, "columns": columns})

    async def wait(self, **options: Unpack[api.WaitParams]) -> api.WaitResult:
        """Waits for it to end. After `timeout` the call fails, and the process goes on."""
        return decode(api.WaitResult, await self._call("wait", options))

    async def stop(self) -> api.WaitResult:
        return decode(api.WaitResult, await self._call("stop", {}))
