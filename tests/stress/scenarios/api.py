"""A library's conversation with `cowfold api`."""

import base64
import contextlib
import itertools
import json
import select

from harness import SLOWDOWN
from harness.runner import Result

from .base import Scenario, guards


def data(text):
    return {"data": base64.b64encode(text.encode()).decode()}


TREE = [{"entry": {"path": "", "type": "directory"}},
        {"entry": {"path": "file", "type": "file"}, **data("inside")},
        {"entry": {"path": "link", "type": "link", "target": "file"}, "end": True}]


class Api(Scenario):
    """Each call gives the right result or an error, and the next ones work."""

    def act(self):
        self.server = self.cowfold.spawn("api", bufsize=0)
        self.ids = itertools.count()
        self.greeted = self.ask("hello", version=1)
        self.outcome = self.converse()

    def send(self, **message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def ask(self, method, pieces=(), **params):
        """Returns the result with its `output`, or None after an error or the server's end."""
        call, output = next(self.ids), b""
        with contextlib.suppress(BrokenPipeError):
            self.send(id=call, method=method, params=params)
            for piece in pieces:
                self.send(method="input", params={"id": call, **piece})
        while True:
            assert select.select([self.server.stdout], [], [], 20 * SLOWDOWN)[0], "no answer"
            if not (line := self.server.stdout.readline()).endswith(b"\n"):
                self.server.wait(5 * SLOWDOWN)
                return None
            message = json.loads(line)
            if "error" in message:
                cause, more = message["error"]["message"], message["error"]["data"]
                assert cause and (more["hint"] or more["code"] == "cancelled"), message
                return None
            if "result" in message:
                return {**message["result"], "output": output.decode()}
            if message["method"] == "output":
                piece = {} if message["params"].get("stream") == "stderr" else message["params"]
                output += piece.get("entry", {}).get("path", "").encode()
                output += base64.b64decode(piece.get("data", ""))
                with contextlib.suppress(BrokenPipeError):
                    self.send(method="ack", params={"id": call})

    def converse(self):
        made = self.ask("create", image="busybox", network="none", memory="64m", pidsLimit=50)
        if not made:
            return [None]
        box = {"sandbox": made["id"]}
        return [made,
                self.ask("run", [{**data(guards()), "end": True}], argv=["sh"], stdin=True, **box),
                self.ask("write", [data("who"), {**data("le"), "end": True}], path="note", **box),
                self.ask("read", path="note", **box),
                self.ask("upload", TREE, path="tree", **box),
                self.ask("download", path="tree", **box),
                self.ask("close", **box) or self.ask("close", **box)]

    def check_results(self, made, ran=None, written=None, read=None, up=None, down=None, _=None):
        if ran:
            self.same_guards(ran["output"], ran["exitCode"] == 0)
        assert not read or read["output"] == "whole"
        assert not (up and down) or down["output"] in ("fileinsidelink", "linkfileinside")

    def check(self):
        self.check_results(*self.outcome)
        assert self.reference or all(self.outcome)
        if self.server.poll() is None and (self.greeted or self.ask("hello", version=1)):
            again = self.converse()
            assert all(again) or self.server.poll() is not None, again
            self.check_results(*again)
        gave_up = self.server.poll() is not None
        stderr = self.server.communicate(timeout=20 * SLOWDOWN)[1].decode()
        self.outcome = Result(self.server.returncode, b"", "", stderr)
        assert self.succeeded != gave_up
