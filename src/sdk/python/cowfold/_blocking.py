"""The blocking classes. Each method runs its asyncio twin on one loop, in a thread of its own."""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Optional, TypeVar

from . import _generated as api
from . import _sandbox
from ._parts import AsyncFiles, AsyncGit, AsyncProcess
from ._provider import CowfoldError, T
from ._sandbox import AsyncPool, AsyncSandbox, Command, PoolOptions, SandboxOptions
from ._streams import AsyncStream, Chunk

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Unpack
    P = ParamSpec("P")

A = TypeVar("A")
W = TypeVar("W", bound="_Wrapper[Any]")

# By process, since a fork has none of its parent's threads.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _loops:
        new = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), new) is new:
            threading.Thread(target=new.run_forever, name="cowfold", daemon=True).start()
        else:
            new.close()
    return _loops[os.getpid()]


def _can_wait() -> bool:
    return not sys.is_finalizing() and asyncio._get_running_loop() is not _loop()


def _wait(start: Callable[[], Awaitable[T]]) -> T:
    async def run() -> T:
        return await start()

    if not _can_wait():
        raise CowfoldError("unsupported", "a call cannot block in a handler, or as Python exits",
                           "Make it from your own code.")
    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, this kills the command.


def _function(twin: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    return functools.wraps(twin)(lambda *args, **options: _wait(lambda: twin(*args, **options)))


def _method(twin: Callable[Concatenate[A, P], Awaitable[T]]
            ) -> Callable[Concatenate[_Wrapper[A], P], T]:
    @functools.wraps(twin)
    def method(self: _Wrapper[A], /, *args: P.args, **options: P.kwargs) -> T:
        return _wait(lambda: twin(self._twin, *args, **options))

    return method


def _stream(twin: Callable[Concatenate[A, P], AsyncStream[T]]
            ) -> Callable[Concatenate[_Wrapper[A], P], Stream[T]]:
    @functools.wraps(twin)
    def method(self: _Wrapper[A], /, *args: P.args, **options: P.kwargs) -> Stream[T]:
        return Stream._of(twin(self._twin, *args, **options))

    return method


class _Wrapper(Generic[A]):
    _twin: A

    @classmethod
    def _of(cls: type[W], twin: Any) -> W:
        wrapper = cls.__new__(cls)
        wrapper._twin = twin
        return wrapper


class Stream(_Wrapper[AsyncStream[T]]):
    """Loop over it for the output, then read `result`. Leaving the loop early ends the call."""

    @property
    def result(self) -> T:
        return self._twin.result

    def cancel(self) -> None:
        """Returns when the command is dead. Any thread may call it."""
        _wait(self._twin.cancel)

    def __enter__(self) -> Stream[T]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def __iter__(self) -> Iterator[Chunk]:
        chunks = self._twin.__aiter__()
        try:
            while True:
                yield _wait(chunks.__anext__)
        except StopAsyncIteration:
            pass
        finally:
            if _can_wait():  # The garbage collector may be what ends the loop.
                self.cancel()


class Files(_Wrapper[AsyncFiles]):
    """A sandbox's files. A path is absolute, or relative to /workspace."""
    read = _method(AsyncFiles.read)
    read_text = _method(AsyncFiles.read_text)
    stream = _stream(AsyncFiles.stream)
    write = _method(AsyncFiles.write)
    list = _method(AsyncFiles.list)
    stat = _method(AsyncFiles.stat)
    mkdir = _method(AsyncFiles.mkdir)
    remove = _method(AsyncFiles.remove)
    upload = _method(AsyncFiles.upload)
    download = _method(AsyncFiles.download)


class Git(_Wrapper[AsyncGit]):
    clone = _method(AsyncGit.clone)


class Process(_Wrapper[AsyncProcess]):
    """A process in the background. It runs until it exits, is stopped, or its sandbox ends."""
    logs = _method(AsyncProcess.logs)
    stream = _stream(AsyncProcess.stream)
    send = _method(AsyncProcess.send)
    resize = _method(AsyncProcess.resize)
    wait = _method(AsyncProcess.wait)
    stop = _method(AsyncProcess.stop)

    @property
    def name(self) -> str:
        return self._twin.name

    @property
    def url(self) -> Optional[str]:
        return self._twin.url


class Sandbox(_Wrapper[AsyncSandbox]):
    """Makes a sandbox, or finds the one with `key`. Any number of threads may share it."""

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._twin = _wait(lambda: AsyncSandbox(**options))

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def id(self) -> str:
        return self._twin.id

    @property
    def info(self) -> api.SandboxInfo:
        return self._twin.info

    @property
    def files(self) -> Files:
        return Files._of(self._twin.files)

    @property
    def git(self) -> Git:
        return Git._of(self._twin.git)

    def start(self, command: Command, **options: Unpack[api.StartParams]) -> Process:
        """Starts a process in the background. With `port`, it waits until that port listens."""
        return Process._of(_wait(lambda: self._twin.start(command, **options)))

    def process(self, name: str) -> Process:
        """Refers to a process that was started earlier, perhaps by another program."""
        return Process._of(self._twin.process(name))

    def fork(self, **options: Unpack[api.ForkParams]) -> Sandbox:
        """Makes another sandbox with a copy of the files."""
        return Sandbox._of(_wait(lambda: self._twin.fork(**options)))

    call = _method(AsyncSandbox.call)
    run = _method(AsyncSandbox.run)
    stream = _stream(AsyncSandbox.stream)
    preview = _method(AsyncSandbox.preview)
    snapshot = _method(AsyncSandbox.snapshot)
    restore = _method(AsyncSandbox.restore)
    diff = _method(AsyncSandbox.diff)
    apply = _method(AsyncSandbox.apply)
    sync = _method(AsyncSandbox.sync)
    close = _method(AsyncSandbox.close)
    destroy = _method(AsyncSandbox.destroy)


class Pool(_Wrapper[AsyncPool]):
    """Keeps `size` sandboxes ready, made with `options`, until none is taken for `idle_timeout`."""

    def __init__(self, *, size: int, **options: Unpack[PoolOptions]) -> None:
        self._twin = _wait(lambda: AsyncPool(size=size, **options))

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def take(self) -> Sandbox:
        """Returns a sandbox that nobody has used. It is the caller's to close."""
        return Sandbox._of(_wait(self._twin.take))

    close = _method(AsyncPool.close)


list_sandboxes = _function(_sandbox.async_list_sandboxes)
reap_sandboxes = _function(_sandbox.async_reap_sandboxes)
delete_snapshot = _function(_sandbox.async_delete_snapshot)
