"""A call's input and output, in the forms that the library's user gives and takes."""

import asyncio
import codecs
import contextlib
import functools
import io
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, Optional, TypeVar, Union

from ._generated import CHUNK, WINDOW
from ._provider import CowfoldError, Piece, Sink, Source, T

Data = Union[str, bytes, bytearray, memoryview]
Input = Union[Data, Iterable[Data], AsyncIterable[Data]]  # An open file is one of these.
S = TypeVar("S", bound="AsyncStream[Any]")


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Unlike an executor's, this thread may block for ever and the program still end."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        try:
            settle = functools.partial(future.set_result, work())
        except BaseException as error:
            settle = functools.partial(future.set_exception, error)
        with contextlib.suppress(RuntimeError):  # The loop has been closed meanwhile.
            loop.call_soon_threadsafe(lambda: future.cancelled() or settle())

    threading.Thread(target=run, daemon=True).start()
    return future


def _piece(data: object) -> Piece:
    if isinstance(data, str):
        return Piece(data.encode(errors="surrogateescape"))
    if isinstance(data, (bytes, bytearray, memoryview)):
        return Piece(bytes(data))
    raise CowfoldError("invalid_argument", "the input is neither text nor bytes",
                       "Give a str, bytes, an open file, or an iterable of str or bytes.")


async def pieces(content: Input) -> Source:
    if isinstance(content, AsyncIterable):
        async for data in content:
            yield _piece(data)
    # A dict is refused: looping over it would write its keys, and lose its values.
    elif isinstance(content, (str, bytes, bytearray, memoryview, Mapping)) \
            or not isinstance(content, Iterable):
        yield _piece(content)
    else:
        parts = iter(content)
        # A binary file's lines can be of any length.
        if isinstance(content, (io.BufferedIOBase, io.RawIOBase)):
            read = getattr(content, "read1", content.read)
            parts = iter(functools.partial(read, CHUNK * WINDOW), b"")
        end = object()
        while (part := await in_thread(lambda: next(parts, end))) is not end:
            yield _piece(part)


class Collector:
    """A sink that keeps everything."""

    def __init__(self) -> None:
        self.stdout, self.stderr = io.BytesIO(), io.BytesIO()

    async def __call__(self, piece: Piece) -> None:
        (self.stderr if piece.stream == "stderr" else self.stdout).write(piece.data)


@dataclass(frozen=True)
class Chunk:
    stream: Literal["stdout", "stderr"]
    bytes: bytes
    text: str  # A character that is split between two chunks is in the second.


class AsyncStream(Generic[T]):
    """Loop over it for the output, then read `result`. Leaving its block ends the call."""

    def __init__(self, start: Callable[[Sink], Awaitable[T]]) -> None:
        self._start = start
        self._task: Optional[asyncio.Future[T]] = None
        self._cancelled = False

    @property
    def result(self) -> T:
        if self._cancelled:
            raise CowfoldError("cancelled", "the call was cancelled")
        if not self._task or not self._task.done():
            raise CowfoldError("invalid_argument", "the stream has not ended",
                               "Loop over it first.")
        return self._task.result()

    async def cancel(self) -> None:
        """Returns when the command is dead. A loop over the stream then fails as cancelled."""
        if self._task and self._task.done():
            return
        self._cancelled = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def __aenter__(self: S) -> S:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.cancel()

    async def __aiter__(self) -> AsyncGenerator[Chunk, None]:
        if self._task or self._cancelled:
            raise CowfoldError("cancelled" if self._cancelled else "invalid_argument",
                               "the stream has been used", "Make the call again.")
        queue: asyncio.Queue[Optional[Piece]] = asyncio.Queue()

        async def sink(piece: Piece) -> None:
            queue.put_nowait(piece)
            await queue.join()

        decoder = codecs.getincrementaldecoder("utf-8")
        streams: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")
        decoders = {stream: decoder("replace") for stream in streams}
        self._task = asyncio.ensure_future(self._start(sink))
        self._task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while piece := await queue.get():
                queue.task_done()
                yield Chunk(piece.stream, piece.data, decoders[piece.stream].decode(piece.data))
            for stream in streams:
                if text := decoders[stream].decode(b"", True):
                    yield Chunk(stream, b"", text)
            self.result  # It raises the call's error.
        finally:
            await self.cancel()
