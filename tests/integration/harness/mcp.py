"""A raw MCP stdio client that holds the server to what real clients need of every message."""

import contextlib
import itertools
import json
import os
import socket
import tempfile
import threading

import jsonschema

from .waiting import SLOWDOWN

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"
CLIENT = {"name": "cowfold-tests", "version": "1"}
LONGEST_LINE = 10 << 20


def check_envelope(message):
    assert message["jsonrpc"] == "2.0"
    assert set(message) - {"jsonrpc", "id", "params"} in ({"result"}, {"error"}, {"method"})
    assert message.get("id", 0) is not None, "clients reject a null id"


def tool_payload(name, result):
    """Returns the object in a tools/call result, having checked the result's shape."""
    block, *images = result["content"]
    assert block["type"] == "text"
    assert all(image["type"] == "image" and image["mimeType"] for image in images)
    payload = json.loads(block["text"])
    assert isinstance(result.get("isError", False), bool)
    if result.get("isError"):
        assert "structuredContent" not in result
        assert payload["error"] is True and payload["tool"] == name
        assert payload["message"] and payload["hint"]
    else:
        assert result["structuredContent"] == payload
    return payload


class ToolCalls:
    """The calls that tests make, for any client that has call_raw(tool, arguments)."""

    def call(self, tool, /, **arguments):
        """Returns the result object of a call that must succeed."""
        result = self.call_raw(tool, arguments)
        assert not result.get("isError"), f"{tool} failed: {result['content']}"
        return tool_payload(tool, result)

    def refuse(self, tool, /, **arguments):
        """Returns {error, tool, message, hint} of a call that must fail."""
        result = self.call_raw(tool, arguments)
        assert result.get("isError"), f"{tool} accepted {arguments}: {result['content']}"
        return tool_payload(tool, result)

    def create(self, **arguments):
        """Returns the id of a new sandbox."""
        return self.call("create_sandbox", **arguments)["sandboxId"]

    def sh(self, command, **arguments):
        """Returns the stdout of a command that must exit 0."""
        result = self.call("execute_command", command=command, **arguments)
        assert result["exitCode"] == 0, result
        return result["stdout"]


class McpClient(ToolCalls):
    """Made by Cowfold.mcp(). For concurrent calls, begin() several and then result() each.

    `inbox` holds the messages not yet taken, `lines` every line received, `process` the server.
    """

    def __init__(self, cowfold, options, **popen):
        self.cowfold = cowfold
        self.version = None
        self.inbox, self.lines = [], []
        self._ids = itertools.count()
        self._begun, self._tools = {}, None
        self._arrived, self._parsed, self._ended = threading.Condition(), 0, False
        self._log = tempfile.TemporaryFile()
        # Real clients give the server sockets, not pipes.
        self._input, stdin = socket.socketpair()
        self._output, stdout = socket.socketpair()
        with stdin, stdout:
            self.process = cowfold.spawn("mcp", *options, stdin=stdin, stdout=stdout,
                                         stderr=self._log, **popen)
        self._input.settimeout(30 * SLOWDOWN)
        threading.Thread(target=self._read, daemon=True).start()

    def connect(self, version):
        """Chooses the era, and in the handshake era returns the result of `initialize`."""
        self.version = version
        if version == STATELESS:
            return None
        reply = self.request("initialize", {"protocolVersion": version, "capabilities": {},
                                            "clientInfo": CLIENT})
        self.notify("notifications/initialized")
        return reply["result"]

    def write(self, data):
        """Sends bytes as they are, or any other value as one line of JSON."""
        self._input.sendall(data if isinstance(data, bytes) else f"{json.dumps(data)}\n".encode())

    def notify(self, method, params=None):
        self.write({"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})})

    def send(self, method, params=None):
        """Sends a request, with the era's metadata, and returns its id."""
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        if self.version == STATELESS:
            meta = {f"{META}protocolVersion": STATELESS, f"{META}clientCapabilities": {},
                    f"{META}clientInfo": CLIENT, **(params or {}).get("_meta", {})}
            params = {**(params or {}), "_meta": meta}
        self.write(message if params is None else {**message, "params": params})
        return message["id"]

    def take(self, wanted=lambda message: True, timeout=30):
        """Removes and returns the first message that `wanted` accepts, waiting for it."""
        def found():
            return next((message for message in self._parse() if wanted(message)), None)

        with self._arrived:
            self._arrived.wait_for(lambda: found() is not None or self._ended, timeout * SLOWDOWN)
            message = found()
        assert message is not None, f"no answer among {self.inbox}; stderr: {self.stderr()}"
        self.inbox.remove(message)
        return message

    def reply(self, request_id, timeout=30):
        return self.take(lambda m: isinstance(m, dict) and m.get("id") == request_id, timeout)

    def request(self, method, params=None):
        """Returns the whole response, whether it holds `result` or `error`."""
        return self.reply(self.send(method, params))

    def tools(self):
        """Returns the tool definitions by name."""
        if self._tools is None:
            self._tools = {t["name"]: t for t in self.request("tools/list")["result"]["tools"]}
        return self._tools

    def begin(self, tool, /, **arguments):
        """Starts a call and returns its id, for result() or cancel()."""
        request_id = self.send("tools/call", {"name": tool, "arguments": arguments})
        self._begun[request_id] = tool
        return request_id

    def cancel(self, request_id):
        self.notify("notifications/cancelled", {"requestId": request_id})

    def result(self, request_id, timeout=30):
        """Returns the object that a begun call answers with, a failure's too."""
        tool = self._begun[request_id]
        return tool_payload(tool, self._result(request_id, timeout))

    def call_raw(self, tool, arguments):
        return self._result(self.begin(tool, **arguments), 60)

    def cpu_seconds(self):
        """The server's processor time, which a busy machine inflates less than the clock's."""
        with open(f"/proc/{self.process.pid}/stat") as stat:
            ticks = stat.read().rsplit(") ", 1)[1].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def stderr(self):
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def wait_for_eof(self):
        """Waits until no process holds the server's stdout."""
        with self._arrived:
            assert self._arrived.wait_for(lambda: self._ended, 10 * SLOWDOWN), "stdout stayed open"

    def close(self):
        """Ends the server's input, as a client does, and returns its exit code."""
        self._input.close()
        return self.process.wait(10 * SLOWDOWN)

    def release(self):
        """In place of finish(), for a server that may have ended in any way."""
        for stream in (self._input, self._log, self._output):
            stream.close()

    def finish(self):
        with self._log, self._output:
            # The server would give the calls that a test left running time to finish.
            for request_id in list(self._begun):
                with contextlib.suppress(OSError):
                    self.cancel(request_id)
            assert self.close() in (0, -9, -15, 143), f"the server crashed: {self.stderr()}"
            self.wait_for_eof()
            self._parse()

    def _result(self, request_id, timeout):
        reply, tool = self.reply(request_id, timeout), self._begun.pop(request_id)
        assert "result" in reply, reply
        result = reply["result"]
        if self.version == STATELESS:
            assert result["resultType"] == "complete"
        if not result.get("isError"):
            schema = self.tools()[tool]["outputSchema"]
            jsonschema.Draft202012Validator(schema).validate(result["structuredContent"])
        self.cowfold.sandbox_dirs()
        return result

    def _read(self):
        with contextlib.suppress(OSError), self._output.makefile("rb") as stream:
            for line in stream:
                with self._arrived:
                    self.lines.append(line)
                    self._arrived.notify_all()
        with self._arrived:
            self._ended = True
            self._arrived.notify_all()

    def _parse(self):
        """Moves new lines to the inbox, in the test's thread so that a bad one fails the test."""
        for line in self.lines[self._parsed:]:
            self._parsed += 1
            assert len(line) <= LONGEST_LINE
            message = json.loads(line.decode())
            for item in message if isinstance(message, list) else [message]:
                check_envelope(item)
            self.inbox.append(message)
        return self.inbox
