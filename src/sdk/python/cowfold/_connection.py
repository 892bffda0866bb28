"""JSON-RPC with one `cowfold api` process, which sandboxes made with the same settings share."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Optional

from ._generated import CHUNK, VERSION, WINDOW, HelloParams, Text
from ._provider import CowfoldError, Json, Piece, Provider, Sink, Source, encode
from ._streams import in_thread

LINGER = 1.0
INSTALL = ("Install a current cowfold: run `make setup install` in its source. "
           "Then put it on the PATH, or name it in COWFOLD_BIN or the option `command`.")
AGAIN = "Create the sandbox again, or find it by its key."


class ConnectOptions(HelloParams, total=False):
    command: Sequence[Text]  # How to start cowfold, such as ["ssh", "host", "cowfold"].
    provider: Provider  # A stand-in for cowfold, from cowfold.memory.


_connections: dict[object, "Connection"] = {}
_inherited: list["Connection"] = []


def connect(options: Mapping[str, Any]) -> tuple[Provider, Json]:
    """Returns the provider that the options choose, and the parameters left for the call."""
    rest = dict(options)
    provider, command = rest.pop("provider", None), rest.pop("command", None)
    hello = encode({name: rest.pop(name, None) for name in HelloParams.__annotations__})
    if provider:
        return provider, encode(rest)
    # Options refer to the working directory and to variables, as they are at this moment.
    key = (asyncio.get_running_loop(), repr((command, hello)), os.getcwd(), *os.environ.items())
    if key not in _connections:
        _connections[key] = Connection(key, command, hello)
    return _connections[key], encode(rest)


def _after_fork() -> None:
    """A child that kept our sockets open would keep our sandboxes alive after our death."""
    for connection in _connections.values():
        connection.failure = CowfoldError("disconnected", "the sandbox is the parent's", AGAIN)
        connection.close_sockets()
        _inherited.append(connection)  # Its event loop is the parent's too: leave it untouched.
    _connections.clear()


os.register_at_fork(after_in_child=_after_fork)


def wire_line(message: Json) -> bytes:
    def simplify(value: Any) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        raise TypeError(f"it is of the type {type(value).__name__}")

    try:
        return json.dumps({"jsonrpc": "2.0", **message}, default=simplify, ensure_ascii=False,
                          allow_nan=False).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise CowfoldError("invalid_argument", f"an option cannot be sent: {error}",
                           "Give UTF-8 text, a path, a number, a list or a dict. "
                           "A duration is a number of seconds.") from None


def _error(error: Json) -> CowfoldError:
    data = error.get("data", {})
    return CowfoldError(data.get("code", "system"), error["message"], data.get("hint", ""))


class _Pending:
    def __init__(self) -> None:
        self.inbox: asyncio.Queue[Optional[Piece]] = asyncio.Queue()  # None follows the last.
        self.room = asyncio.Semaphore(WINDOW)
        self.over = asyncio.Event()
        self.result: Json = {}
        self.error: Optional[BaseException] = None

    def end(self, error: Optional[BaseException]) -> None:
        self.error = self.error or error
        self.inbox.put_nowait(None)
        self.over.set()


class Connection:
    def __init__(self, key: object, command: Optional[Sequence[Text]], hello: Json) -> None:
        if command is not None and not (isinstance(command, (list, tuple)) and command):
            raise CowfoldError("invalid_argument", "the option `command` is not a list of words",
                               'Write it as ["ssh", "host", "cowfold"].')
        early = [wire_line({"id": 0, "method": "hello", "params": {"version": VERSION, **hello}})]
        argv = [*map(os.fspath, command or [os.environ.get("COWFOLD_BIN") or "cowfold"]), "api"]
        # Two, because cowfold makes its output non-blocking, and a wrapper may read the input.
        self._requests, stdin = socket.socketpair()
        self._replies, stdout = socket.socketpair()
        try:
            with stdin, stdout:
                # What Ctrl-C does is up to our caller. But ssh needs the terminal for questions.
                child = subprocess.Popen(argv, stdin=stdin.fileno(), stdout=stdout.fileno(),
                                         stderr=subprocess.PIPE, bufsize=0,
                                         start_new_session=not command)
        except OSError as error:
            self.close_sockets()
            raise CowfoldError("unavailable", f"cowfold is missing: {error}", INSTALL) from None
        self.failure: Optional[CowfoldError] = None
        self._key, self._loop = key, asyncio.get_running_loop()
        self._write: Callable[[bytes], None] = early.append
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._holds: set[object] = set()
        self._linger: Optional[asyncio.TimerHandle] = None
        self._greeted = False
        ending = in_thread(lambda: _watch(child, argv, "logLevel" in hello))
        self._reader = asyncio.ensure_future(self._read(early, ending))

    async def call(self, method: str, params: Json, source: Optional[Source] = None,
                   sink: Optional[Sink] = None) -> Json:
        if self.failure:
            raise CowfoldError(*self.failure.args)
        if asyncio.get_running_loop() is not self._loop:
            raise CowfoldError("invalid_argument", "the sandbox belongs to another event loop",
                               "Use it where it was made, or find it by its key.")
        id, pending = next(self._ids), _Pending()
        self._write(wire_line({"id": id, "method": method, "params": params}))
        self._pending[id] = pending
        self._holds.add(task := asyncio.current_task())  # The loop refers to it only weakly.
        feeder = asyncio.ensure_future(self._feed(id, pending, source)) if source else None
        try:
            while piece := await pending.inbox.get():
                if sink:
                    await sink(piece)
                self._notify("ack", id)
        except (Exception, asyncio.CancelledError):
            self._notify("cancel", id)
            await pending.over.wait()
            if pending.result:
                await self._undo(method, params, pending.result)
            raise
        finally:
            if feeder:
                feeder.cancel()
            self._holds.discard(task)
            self._review()
        if pending.error:
            raise pending.error
        return pending.result

    async def _undo(self, method: str, params: Json, result: Json) -> None:
        """The call finished as it was cancelled, so nobody will get what it made."""
        with contextlib.suppress(CowfoldError):  # The cancellation is what the caller must see.
            if method in ("create", "fork", "take"):
                await self.call("close", {"sandbox": result["id"]})
            elif method == "start":
                await self.call("stop", {"sandbox": params["sandbox"], "name": result["name"]})
            elif method == "pool":
                await self.call("drain", {"pool": result["pool"]})

    def close_sockets(self) -> None:
        self._requests.close()
        self._replies.close()

    def hold(self) -> Callable[[], None]:
        self._holds.add(token := object())

        def release() -> None:
            self._holds.discard(token)
            self._review()

        return release

    def _notify(self, method: str, id: int, **params: object) -> None:
        if id in self._pending:
            self._write(wire_line({"method": method, "params": {"id": id, **encode(params)}}))

    async def _feed(self, id: int, pending: _Pending, source: Source) -> None:
        try:
            async for data, _, entry in source:
                for at in range(0, len(data) or bool(entry), CHUNK):
                    await pending.room.acquire()
                    encoded = base64.b64encode(data[at:at + CHUNK]).decode()
                    self._notify("input", id, data=encoded or None, entry=None if at else entry)
            await pending.room.acquire()
            self._notify("input", id, end=True)
        except Exception as error:
            pending.error = error
            self._notify("cancel", id)

    async def _read(self, early: list[bytes], ending: "asyncio.Future[str]") -> None:
        try:
            with contextlib.ExitStack() as streams, contextlib.suppress(OSError):
                reader, back = await asyncio.open_unix_connection(sock=self._replies, limit=1 << 30)
                streams.callback(back.close)
                _, writer = await asyncio.open_unix_connection(sock=self._requests)
                streams.callback(writer.close)
                self._write = writer.write
                writer.write(b"".join(early))
                while line := await reader.readline():
                    self._receive(line)
            cause = await ending
            raise CowfoldError("disconnected", cause, AGAIN) if self._greeted else CowfoldError(
                "unavailable", f"cowfold is missing or too old: {cause}", INSTALL)
        except CowfoldError as error:
            self._fail(error)
        except (Exception, asyncio.CancelledError) as error:
            self._fail(CowfoldError("disconnected", f"the connection ended: {error!r}", AGAIN))

    def _receive(self, line: bytes) -> None:
        try:
            message = {**json.loads(line)}
        except (TypeError, ValueError):
            if not line.endswith(b"\n"):
                return  # It died in the middle of a message.
            raise CowfoldError(
                "unavailable", f"the command printed {line[:200]!r}, which is not from cowfold",
                "Check the command. Over SSH, keep the shell's start-up files from printing.")
        params = message.get("params", {})
        error = _error(message["error"]) if "error" in message else None
        id = params.get("id", message.get("id"))
        if not (pending := self._pending.get(id)):
            # It answers hello, or a request that cowfold could not read at all.
            if error and error.code == "unsupported":
                raise CowfoldError("unavailable", "cowfold is too old for this library", INSTALL)
            if error:
                raise error
            self._greeted = True
        elif message.get("method") == "ack":
            pending.room.release()
        elif message.get("method") == "output":
            pending.inbox.put_nowait(Piece(base64.b64decode(params.get("data", "")),
                                           params.get("stream", "stdout"), params.get("entry")))
        elif not params:
            pending.result = message.get("result", {})
            self._pending.pop(id).end(error)

    def _review(self) -> None:
        """An unused cowfold is soon let go."""
        def expire() -> None:
            if not self._holds:
                self._fail(CowfoldError("not_found", "the pool was closed", "Create another."))
                self._reader.cancel()

        if not self._holds and not self.failure:
            if self._linger:
                self._linger.cancel()
            self._linger = self._loop.call_later(LINGER, expire)

    def _fail(self, error: CowfoldError) -> None:
        self.failure = self.failure or error
        if _connections.get(self._key) is self:
            del _connections[self._key]
        for end in self._requests, self._replies:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        while self._pending:
            self._pending.popitem()[1].end(CowfoldError(*error.args))


def _watch(child: "subprocess.Popen[bytes]", argv: list[str], echo: bool) -> str:
    """Waits for the child, and says how it ended."""
    assert child.stderr
    said = b""
    with child.stderr:
        while more := child.stderr.read(CHUNK):
            said = (said + more)[-2000:]
            if echo:
                sys.stderr.write(more.decode(errors="replace"))
    return f"`{' '.join(argv)}` ended with {child.wait()}\n{said.decode(errors='replace')}".strip()
