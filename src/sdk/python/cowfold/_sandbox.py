"""Sandboxes and pools, for asyncio. The blocking classes are these, run on a loop of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Optional, Union

from . import _generated as api
from ._connection import ConnectOptions, connect
from ._parts import AsyncFiles, AsyncGit, AsyncProcess
from ._provider import CowfoldError, Json, Provider, Sink, Source, decode, encode
from ._streams import AsyncStream, Collector, Input, pieces

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A line for `/bin/sh -c`, or a program and its arguments, which no shell reads.
Command = Union[str, Sequence[api.Text]]


class SandboxOptions(api.CreateParams, ConnectOptions):
    """The options of `cowfold create`, and how to reach cowfold."""


class PoolOptions(api.PoolParams, ConnectOptions):
    pass


class ListOptions(api.ListParams, ConnectOptions):
    pass


class ReapOptions(api.ReapParams, ConnectOptions):
    pass


@dataclass(frozen=True)
class CommandResult(api.RunResult):
    stdout_bytes: bytes = b""
    stderr_bytes: bytes = b""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Diff(api.DiffResult):
    patch: str = field(default="", repr=False)


def _command(command: Command) -> Json:
    return {"command": command} if isinstance(command, str) else {"argv": command}


@contextlib.contextmanager
def _closing() -> Iterator[None]:
    """A connection that has ended has closed all that it had."""
    try:
        yield
    except CowfoldError as error:
        if error.code != "disconnected":
            raise


class AsyncSandbox:
    """Enter it with `async with`, or await it, to make the sandbox or find the one with `key`."""

    id: str
    info: api.SandboxInfo  # As it was when it was made or found.

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self.files, self.git = AsyncFiles(self.call), AsyncGit(self.call)
        self._options = options
        self._provider: Optional[Provider] = None
        self._closed = self._destroyed = False

    def _adopt(self, provider: Provider, info: Json) -> AsyncSandbox:
        self.id, self.info = info["id"], decode(api.SandboxInfo, info)
        self._provider, self._release = provider, provider.hold()
        return self

    async def __aenter__(self) -> AsyncSandbox:
        if self._provider:
            return self
        provider, params = connect(self._options)
        return self._adopt(provider, await provider.call("create", params))

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def call(self, method: str, options: Mapping[str, Any], source: Optional[Source] = None,
                   sink: Optional[Sink] = None) -> Json:
        """Calls any method of `cowfold api` on this sandbox."""
        if self._closed:
            raise CowfoldError("not_found", "the sandbox was closed",
                               "Create another, or find it by its key.")
        if not self._provider:
            raise CowfoldError("invalid_argument", "the sandbox has not been made",
                               "Await it, or enter it with `async with`.")
        params = {**encode(options), "sandbox": self.id}
        return await self._provider.call(method, params, source, sink)

    async def _run(self, command: Command, stdin: Optional[Input], options: api.RunParams,
                   sink: Sink) -> Json:
        params = {**options, **_command(command), "stdin": stdin is not None}
        return await self.call("run", params, None if stdin is None else pieces(stdin), sink)

    async def run(self, command: Command, *, stdin: Optional[Input] = None,
                  **options: Unpack[api.RunParams]) -> CommandResult:
        """Runs a command to its end. Any exit status is a result, and so is a timeout."""
        result = await self._run(command, stdin, options, kept := Collector())
        return decode(CommandResult, result, stdout_bytes=kept.stdout.getvalue(),
                      stderr_bytes=kept.stderr.getvalue())

    def stream(self, command: Command, *, stdin: Optional[Input] = None,
               **options: Unpack[api.RunParams]) -> AsyncStream[api.RunResult]:
        """Runs a command while you loop over its output."""
        async def run(sink: Sink) -> api.RunResult:
            return decode(api.RunResult, await self._run(command, stdin, options, sink))

        return AsyncStream(run)

    async def start(self, command: Command, **options: Unpack[api.StartParams]) -> AsyncProcess:
        """Starts a process in the background. With `port`, it waits until that port listens."""
        started = await self.call("start", {**options, **_command(command)})
        return AsyncProcess(self.call, started["name"], started.get("url"))

    def process(self, name: str) -> AsyncProcess:
        """Refers to a process that was started earlier, perhaps by another program."""
        return AsyncProcess(self.call, name)

    async def preview(self, port: int, **options: Unpack[api.PreviewParams]) -> str:
        """Waits until a port listens, and returns its URL on the loopback of cowfold's machine."""
        return decode(api.PreviewResult, await self.call("preview", {**options, "port": port})).url

    async def snapshot(self, name: Optional[str] = None) -> api.SnapshotResult:
        """Saves the files. The result's `image` makes new sandboxes, until it is deleted."""
        return decode(api.SnapshotResult, await self.call("snapshot", {"name": name}))

    async def restore(self, name: str) -> None:
        """Puts the files back as they were in a snapshot, and kills the processes."""
        await self.call("restore", {"name": name})

    async def fork(self, **options: Unpack[api.ForkParams]) -> AsyncSandbox:
        """Makes another sandbox with a copy of the files."""
        info = await self.call("fork", options)
        assert self._provider
        return AsyncSandbox()._adopt(self._provider, info)

    async def diff(self, **options: Unpack[api.DiffParams]) -> Diff:
        """Lists what differs from the host's project, and with `patch` gives a unified diff too."""
        result = await self.call("diff", options, sink=(kept := Collector()))
        return decode(Diff, result, patch=kept.stdout.getvalue().decode(errors="replace"))

    async def apply(self, **options: Unpack[api.ApplyParams]) -> api.ApplyResult:
        """Writes the changes to the host's project. Read `refused` in the result."""
        return decode(api.ApplyResult, await self.call("apply", options))

    async def sync(self) -> api.SyncResult:
        """Merges the host's edits into the sandbox's copies."""
        return decode(api.SyncResult, await self.call("sync", {}))

    async def close(self) -> None:
        """Destroys the sandbox, unless it has a key: then it only lets go of it."""
        if self._provider and not self._closed:
            self._closed = True
            try:
                with _closing():
                    await self._provider.call("close", {"sandbox": self.id})
            finally:
                self._release()

    async def destroy(self) -> None:
        # Without a key, closing is destroying, and may have been done already.
        if self._provider and self.info.persistent and not self._destroyed:
            await self.call("destroy", {})
            self._destroyed = True
        await self.close()


class AsyncPool:
    """Keeps `size` sandboxes ready, made with `options`, until none is taken for `idle_timeout`."""

    def __init__(self, *, size: int, **options: Unpack[PoolOptions]) -> None:
        self._options = {**options, "size": size, "options": encode(options.get("options") or {})}
        self._pool: Optional[Json] = None
        self._closed = False

    async def __aenter__(self) -> AsyncPool:
        if not self._pool:
            self._provider, params = connect(self._options)
            self._pool = {"pool": (await self._provider.call("pool", params))["pool"]}
            self._release = self._provider.hold()
        return self

    def __await__(self) -> Generator[Any, None, AsyncPool]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def take(self) -> AsyncSandbox:
        """Returns a sandbox that nobody has used. It is the caller's to close."""
        if not self._pool:
            raise CowfoldError("invalid_argument", "the pool has not been made",
                               "Await it, or enter it with `async with`.")
        return AsyncSandbox()._adopt(self._provider, await self._provider.call("take", self._pool))

    async def close(self) -> None:
        """Destroys the sandboxes that were not taken."""
        if self._pool and not self._closed:
            self._closed = True
            try:
                with _closing():
                    await self._provider.call("drain", self._pool)
            finally:
                self._release()


async def async_list_sandboxes(**options: Unpack[ListOptions]) -> list[api.SandboxInfo]:
    provider, params = connect(options)
    return decode(api.ListResult, await provider.call("list", params)).sandboxes


async def async_reap_sandboxes(*, label: api.Pairs, **options: Unpack[ReapOptions]) -> list[str]:
    """Destroys the sandboxes that have every `label` and are `older_than` that. Returns ids."""
    provider, params = connect({**options, "label": label})
    return decode(api.ReapResult, await provider.call("reap", params)).removed


async def async_delete_snapshot(name: str, **options: Unpack[ConnectOptions]) -> None:
    provider, params = connect({**options, "name": name})
    await provider.call("deleteSnapshot", params)
