"""A fake for unit tests. Files are in a map, handlers answer commands, and nothing is started."""

import asyncio
import datetime
import inspect
import json
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Optional, Union

from ._connection import wire_line
from ._memory_files import MemoryFiles
from ._provider import CowfoldError, Json, Piece, Sink, Source, T
from ._streams import Collector, pieces

__all__ = ["Handler", "Memory", "MemoryFiles", "Reply", "Request"]


@dataclass(frozen=True)
class Request:
    command: str  # The shell line, or the words of `argv` with spaces between them.
    argv: list[str]  # Empty for a shell line.
    env: dict[str, str]
    workdir: str
    stdin: bytes  # All of it: a handler is called once its input has ended.
    files: MemoryFiles


@dataclass(frozen=True)
class Reply:
    stdout: Union[str, bytes] = b""
    stderr: Union[str, bytes] = b""
    exit_code: int = 0
    timed_out: bool = False
    oom_killed: bool = False
    disk_exceeded: bool = False


# Text or bytes are the standard output of a command that succeeds.
_Answer = Union[Reply, str, bytes, None]
Handler = Union[_Answer, Callable[[Request], Union[_Answer, Awaitable[_Answer]]]]


@dataclass
class _Job:
    task: "asyncio.Future[Reply]"
    stdin: "Optional[asyncio.Queue[Optional[bytes]]]"

    async def reply(self) -> Reply:
        await asyncio.wait([self.task])
        return Reply(exit_code=143) if self.task.cancelled() else self.task.result()


@dataclass
class _Box:
    info: Json
    env: dict[str, str]
    files: MemoryFiles
    born: float = field(default_factory=time.monotonic)
    jobs: dict[str, _Job] = field(default_factory=dict)

    def kill(self) -> None:
        for job in self.jobs.values():
            job.task.cancel()


def _seconds(duration: object) -> float:
    if isinstance(duration, (int, float)):
        return duration
    units = {"ms": .001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(count) * units[unit]
               for count, unit in re.findall(r"([\d.]+)([a-z]*)", str(duration).lower()))


def _pairs(given: Any) -> dict[str, str]:
    if isinstance(given, list):
        return {name: value for name, _, value in (pair.partition("=") for pair in given)}
    return dict(given or {})


def _bytes(data: Union[str, bytes]) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _find(known: dict[str, T], what: str, name: str) -> T:
    if name not in known:
        raise CowfoldError("not_found", f"there is no {what} '{name}'", "Check the name.")
    return known[name]


def _taken(what: str, name: str) -> CowfoldError:
    return CowfoldError("exists", f"there is a {what} '{name}' already", "Choose another name.")


async def _collect(source: Source) -> bytes:
    return b"".join([piece.data async for piece in source])


class Memory:
    """A `provider` for Sandbox and the rest. `files` are what each new sandbox starts with.

    A command's handler is found by its whole text, else by its first word, else by `*`.
    """

    def __init__(self, handlers: Mapping[str, Handler] = {},
                 files: Mapping[str, Union[str, bytes]] = {}) -> None:
        self.calls: list[tuple[str, Json]] = []  # Every call so far, for a test to check.
        self._handlers, self._files = handlers, files
        self._boxes: dict[str, _Box] = {}
        self._snapshots: dict[str, MemoryFiles] = {}
        self._pools: dict[str, Json] = {}

    def hold(self) -> Callable[[], None]:
        return lambda: None

    async def call(self, method: str, params: Json, source: Optional[Source] = None,
                   sink: Optional[Sink] = None) -> Json:
        params = json.loads(wire_line({"params": params}))["params"]  # As cowfold would see them.
        self.calls.append((method, params))
        source, sink = source or pieces(b""), sink or Collector()
        if method in ("close", "destroy"):
            box = self._boxes.get(params["sandbox"])
            if box and (method == "destroy" or not box.info["persistent"]):
                self._boxes.pop(box.info["id"]).kill()
            return {}
        if "sandbox" not in params:
            return self._on_store(method, params)
        box = _find(self._boxes, "sandbox", params["sandbox"])
        if "path" in params:
            return await self._on_files(box.files, method, params, source, sink)
        if method in ("logs", "send", "resize", "wait", "stop"):
            job = _find(box.jobs, "process", params["name"])
            return await self._on_job(job, method, params, source, sink)
        if method == "run":
            return await self._run(box, params, source, sink)
        return self._on_box(box, method, params)

    def _create(self, params: Json, files: Optional[MemoryFiles] = None) -> Json:
        image, key = params.get("image", "host"), params.get("key")
        for box in self._boxes.values():
            if key and box.info["name"] == key:
                return {**box.info, "reused": True}
        if image.startswith("snapshot:"):
            files = _find(self._snapshots, "snapshot", image.partition(":")[2])
        info = {"id": str(uuid.uuid4()), "name": key or params.get("name"), "image": image,
                "network": params.get("network", "none"), "status": "running", "ports": [],
                "labels": _pairs(params.get("label")), "persistent": bool(key), "reused": False,
                "createdAt": datetime.datetime.now(datetime.timezone.utc).isoformat(),
                "enforced": dict.fromkeys(["memory", "cpu", "pids", "disk"], False), "warnings": []}
        self._boxes[info["id"]] = _Box(info, _pairs(params.get("env")),
                                       files.copy() if files else MemoryFiles(self._files))
        return info

    def _on_store(self, method: str, params: Json) -> Json:
        label = _pairs(params.get("label"))
        born = time.monotonic() - _seconds(params.get("olderThan", 0))
        chosen = [box.info for box in self._boxes.values()
                  if label.items() <= box.info["labels"].items() and box.born <= born]
        if method == "create":
            return self._create(params)
        if method == "list":
            return {"sandboxes": chosen}
        if method == "reap":
            if not label:
                raise CowfoldError("invalid_argument", "reaping needs a label", "Give one.")
            for info in chosen:
                self._boxes.pop(info["id"]).kill()
            return {"removed": [info["id"] for info in chosen]}
        if method == "pool":
            pool = str(uuid.uuid4())
            self._pools[pool] = params["options"]
            return {"pool": pool}
        if method == "take":
            return self._create(_find(self._pools, "pool", params["pool"]))
        if method == "drain":
            del self._pools[params["pool"]]
        else:
            _find(self._snapshots, "snapshot", params["name"])
            del self._snapshots[params["name"]]
        return {}

    def _on_box(self, box: _Box, method: str, params: Json) -> Json:
        name = params.get("name") or str(uuid.uuid4())
        url = f"http://127.0.0.1:{params['port']}" if "port" in params else None
        if method == "fork":
            return self._create({"env": box.env, **params}, box.files)
        if method == "preview":
            return {"url": url}
        if method == "start":
            self._start(box, name, params)
            return {"name": name, "url": url}
        if method == "snapshot":
            if name in self._snapshots:
                raise _taken("snapshot", name)
            self._snapshots[name] = box.files.copy()
            return {"name": name, "image": f"snapshot:{name}"}
        if method == "restore":
            box.files = _find(self._snapshots, "snapshot", name).copy()
            box.kill()
            return {}
        raise CowfoldError("unsupported", f"the memory fake cannot do '{method}'",
                           "Use a real sandbox in this test.")

    async def _answer(self, box: _Box, params: Json, source: Source) -> Reply:
        argv = [str(word) for word in params.get("argv", [])]
        command = params.get("command", " ".join(argv))
        names = [command, argv[0] if argv else command.split(" ")[0], "*"]
        answer: Any = next((self._handlers[name] for name in names if name in self._handlers),
                           Reply(stderr=f"no handler for: {command}\n", exit_code=127))
        request = Request(command, argv, {**box.env, **_pairs(params.get("env"))},
                          params.get("workdir", "/workspace"), await _collect(source), box.files)
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if not isinstance(answer, (Reply, str, bytes, type(None))):
            raise CowfoldError("invalid_argument",
                               f"the handler for {command!r} gave a {type(answer).__name__}",
                               "Give a Reply, text, bytes or None.")
        return answer if isinstance(answer, Reply) else Reply(answer or b"")

    async def _run(self, box: _Box, params: Json, source: Source, sink: Sink) -> Json:
        try:
            reply = await asyncio.wait_for(self._answer(box, params, source),
                                           _seconds(params.get("timeout", 0)) or None)
        except asyncio.TimeoutError:
            reply = Reply(exit_code=124, timed_out=True)
        for piece in Piece(_bytes(reply.stdout)), Piece(_bytes(reply.stderr), "stderr"):
            if piece.data:
                await sink(piece)
        return {"ok": reply.exit_code == 0, "exitCode": reply.exit_code, "durationMs": 0,
                "timedOut": reply.timed_out, "oomKilled": reply.oom_killed,
                "diskExceeded": reply.disk_exceeded, "deniedConnections": []}

    def _start(self, box: _Box, name: str, params: Json) -> None:
        if name in box.jobs and not box.jobs[name].task.done():
            raise _taken("process", name)
        stdin: Optional[asyncio.Queue[Optional[bytes]]] = \
            asyncio.Queue() if params.get("stdin") or params.get("tty") else None

        async def source() -> Source:
            while stdin and (data := await stdin.get()) is not None:
                yield Piece(data)

        box.jobs[name] = _Job(asyncio.ensure_future(self._answer(box, params, source())), stdin)

    async def _on_job(self, job: _Job, method: str, params: Json, source: Source,
                      sink: Sink) -> Json:
        await asyncio.sleep(0)  # A handler that can answer at once has done so.
        if method == "send":
            if not job.stdin:
                raise CowfoldError("invalid_argument", "its input is closed",
                                   "Start it with `stdin`.")
            job.stdin.put_nowait(await _collect(source))
            if params.get("eof"):
                job.stdin.put_nowait(None)
                job.stdin = None
        if method == "stop":
            job.task.cancel()
        if method == "wait" and "timeout" in params:
            await asyncio.wait([job.task], timeout=_seconds(params["timeout"]))
            if not job.task.done():
                raise CowfoldError("timeout", f"'{params['name']}' is still running",
                                   "Wait longer, or stop it.")
        if not (method in ("wait", "stop") or params.get("follow") or job.task.done()):
            return {"running": True, "cursor": 0, "skippedBytes": 0}
        reply = await job.reply()
        log = _bytes(reply.stdout) + _bytes(reply.stderr)
        if unread := log[params.get("cursor", 0):]:
            await sink(Piece(unread))
        return {"running": False, "exitCode": reply.exit_code, "cursor": len(log),
                "skippedBytes": 0}

    async def _on_files(self, files: MemoryFiles, method: str, params: Json, source: Source,
                        sink: Sink) -> Json:
        path = params["path"]
        if method == "stat":
            return files.stat(path)
        if method == "readdir":
            return {"entries": files.readdir(path)}
        if method == "download":
            for piece in files.download(path):
                await sink(piece)
            return {"skipped": []}
        if method == "read":
            await sink(Piece(files.read(path)))
        elif method == "write":
            files.write(path, await _collect(source), params.get("mode"))
        elif method == "mkdir":
            files.mkdir(path)
        elif method == "remove":
            files.remove(path, params.get("recursive", False))
        else:
            await files.upload(path, source)
        return {}
