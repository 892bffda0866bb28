"""`cowfold api` on the wire: framing, flow control, and input that no library would send."""

import base64
import itertools
import json
import random

import pytest

from harness.waiting import SLOWDOWN, wait_until

WINDOW = 16


class Wire:
    def __init__(self, cowfold):
        self.process = cowfold.spawn("api")
        self.ids = itertools.count(1)
        cowfold.callback(self.finish)

    def finish(self):
        self.process.communicate(timeout=30 * SLOWDOWN)
        assert self.process.returncode == 0

    def line(self, data):
        self.process.stdin.write(data + b"\n")
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.line(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode())

    def start(self, method, **params):
        id = next(self.ids)
        self.line(json.dumps(dict(jsonrpc="2.0", id=id, method=method, params=params)).encode())
        return id

    def read(self):
        return json.loads(self.process.stdout.readline())

    def response(self, id):
        """Keeps the notifications that came first in `heard`, and acknowledges none."""
        self.heard = []
        while (message := self.read()).get("id") != id:
            self.heard.append(message)
        return message

    def call(self, method, pieces=(), **params):
        id = self.start(method, **params)
        for piece in pieces:
            self.notify("input", id=id, **piece)
        return self.response(id)

    def code(self, method, pieces=(), **params):
        error = self.call(method, pieces, **params)["error"]
        assert error["message"] and error["data"]["hint"]
        return error["data"]["code"]

    def sh(self, command):
        assert self.call("run", sandbox="box", command=command)["result"]["ok"]
        return b"".join(base64.b64decode(each["params"]["data"]) for each in self.heard).decode()


@pytest.fixture
def wire(cowfold):
    wire = Wire(cowfold)
    assert wire.call("hello", version=1)["result"]["version"] == 1
    assert wire.call("create", image="busybox", network="none", name="box")["result"]["id"]
    return wire


def data(raw):
    return {"data": base64.b64encode(raw).decode()}


def entry(path, type="file", **more):
    return {"entry": {"path": path, "type": type, "mode": 0o755, **more}}


END = {"end": True}


def test_hello_comes_first_and_checks_the_version(cowfold):
    wire = Wire(cowfold)
    assert wire.code("list") == "invalid_argument"
    assert wire.code("hello", version=2) == "unsupported"
    assert "result" in wire.call("hello", version=1)
    assert wire.code("hello", version=1) == "invalid_argument"
    assert wire.code("teleport") == "unsupported"
    assert wire.call("list")["result"] == {"sandboxes": []}


def test_a_reader_that_stalls_holds_up_only_its_own_command(wire):
    flood = wire.start("run", sandbox="box", command="exec yes")
    assert [wire.read()["params"]["id"] for _ in range(WINDOW)] == [flood] * WINDOW
    assert wire.sh("echo other") == "other\n"
    wire.notify("ack", id=flood)
    assert wire.read()["params"]["id"] == flood
    wire.notify("cancel", id=flood)
    assert wire.response(flood)["error"]["data"]["code"] == "cancelled"
    assert wire.heard == []
    assert wire.sh("pidof yes || echo dead") == "dead\n"


@pytest.mark.parametrize("pieces", [
    [data(bytes(65536))] * (3 * WINDOW), [data(bytes(65537))], [data(bytes(99999))],
    [{"data": "!"}], [{"data": 7}]], ids=["window", "large", "larger", "base64", "number"])
def test_input_that_breaks_the_rules_fails_its_call(wire, pieces):
    call = dict(sandbox="box", command="sleep 600", stdin=True)
    assert wire.code("run", pieces, **call) == "invalid_argument"
    assert wire.sh("pidof sleep || echo dead") == "dead\n"


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_a_write_that_is_cut_short_changes_nothing(cowfold, how):
    box = cowfold.create("--network", "none")
    cowfold.exec(box, "echo old >file")
    wire = Wire(cowfold)
    wire.call("hello", version=1)
    write = wire.start("write", sandbox=box, path="file")
    # More than a pipe holds, so the helper has begun by the last acknowledgement.
    for _ in range(4):
        wire.notify("input", id=write, **data(bytes(65536)))
        assert wire.read()["method"] == "ack"
    if how == "cancel":
        wire.notify("cancel", id=write)
        assert "error" in wire.response(write)
    else:
        wire.process.terminate()
    wait_until(lambda: cowfold("inspect", box).json()["idleMs"] >= 0, "the helper's exit")
    assert cowfold.exec(box, "ls -A; cat file") == "file\nold\n"


def test_an_upload_names_nothing_outside_its_folder(wire):
    top = entry("", "directory")
    for pieces in ([top, entry("../out")], [top, entry("/out")], [top, entry("..", "directory")],
                   [top, entry("a/out")], [top, entry("l", "link", target="/"), entry("l/out")],
                   [top, entry("a\0b")], [top, top], [entry("out")], [entry(""), entry("out")],
                   [top, data(b"x")], [top, entry("l", "link")], [top, entry("x", "fifo")], []):
        assert wire.code("upload", [*pieces, END], sandbox="box", path="in") == "invalid_argument"
        wire.sh("rm -rf in")
    assert wire.sh("ls -A; ls /out 2>/dev/null; true") == ""


def test_a_folder_goes_in_and_comes_out(wire):
    tree = [entry("", "directory"), entry("d", "directory"), entry("d/f"), data(b"\0\xff")]
    assert "result" in wire.call("upload", [*tree, END], sandbox="box", path="/a/b")
    assert wire.call("download", sandbox="box", path="/a/b")["result"] == {"skipped": []}
    assert [{**each["params"], "id": 0} for each in wire.heard] == [{**p, "id": 0} for p in tree]
    wire.sh("touch /a/b/$(printf '\\377')")
    assert wire.code("download", sandbox="box", path="/a/b") == "unsupported"


def test_options_are_checked(wire):
    error = wire.call("create", image="busybox", pidslimit=5)["error"]
    assert "pidsLimit" in error["data"]["hint"]
    for options in ({"memory": ""}, {"memory": "lots"}, {"key": ""}, {"key": "../x"},
                    {"key": "a", "name": "b"}, {"pids-limit": 5}, {"privatePaths": []},
                    {"store": "/tmp"}, {"env": {"A": "\0"}}):
        assert wire.code("create", image="busybox", **options) == "invalid_argument", options
    assert wire.code("create", key="box") == "exists"
    assert wire.code("reap", label={}) == "invalid_argument"
    assert wire.code("pool", size=1, options={"key": "k"}) == "invalid_argument"
    assert wire.code("run", sandbox="box", command="true", argv=["true"]) == "invalid_argument"
    assert wire.code("run", sandbox="other", command="true") == "not_found"
    assert len(wire.call("list")["result"]["sandboxes"]) == 1


def test_the_configuration_file_applies(cowfold):
    config = cowfold.home / "config.json"
    config.write_text('{"default-image": "busybox", "allow": [], "tools": "bash"}')
    wire = Wire(cowfold)
    wire.call("hello", version=1, config=str(config))
    info = wire.call("create")["result"]
    assert "busybox" in info["image"] and info["network"] == "allowlist" and "project" not in info


def test_a_cancelled_create_leaves_no_sandbox(wire):
    made = {"box"}
    for turns in range(6):
        create = wire.start("create", image="busybox", network="none", name=f"n{turns}")
        for _ in range(turns * turns):
            wire.notify("ack", id=0)
        wire.notify("cancel", id=create)
        made.add(wire.response(create).get("result", {"name": "box"})["name"])
    assert {info["name"] for info in wire.call("list")["result"]["sandboxes"]} == made


def test_a_tool_reaches_one_sandbox_and_its_root(wire):
    def tool(name, **arguments):
        return wire.call("tool", sandbox="box", name=name, root="/app", arguments=arguments)

    other = wire.call("create", image="busybox", network="none")["result"]["id"]
    wire.sh("mkdir /app; echo secret >/workspace/s; ln -s /workspace/s /app/link")
    assert tool("write_file", path="/app/a", content="text")["result"]["success"]
    assert tool("run", command="pwd; cat a")["result"]["stdout"] == "/app\ntext"
    for path in ("/workspace/s", "../workspace/s", "link", "/apple"):
        assert tool("read_file", path=path)["error"]["data"]["code"] == "denied"
    assert "error" in tool("run", command="true", sandboxId=other)
    assert "error" in tool("list_sandboxes")


def test_any_parameters_get_one_response(wire):
    chance = random.Random(1)
    values = [None, True, -1, 0.5, 1e308, "", "\0", "../..", "x" * 5000, [], [[]], {}, {"a": {}}]
    methods = {
        "run": "command argv env workdir user timeout", "start": "argv name rows tty",
        "logs": "name cursor", "wait": "name", "stop": "name", "resize": "name rows columns",
        "read": "path user", "write": "path mode", "stat": "path", "readdir": "path",
        "mkdir": "path", "upload": "path", "send": "name eof", "restore": "name", "take": "pool",
        "drain": "pool", "pool": "size options", "diff": "paths patch", "apply": "paths",
        "tool": "name arguments root", "list": "label", "deleteSnapshot": "name"}
    for method, names in list(methods.items()) * 8:
        params = {name: chance.choice(values) for name in names.split() if chance.random() < .8}
        if method not in ("take", "drain", "pool", "list", "deleteSnapshot"):
            params["sandbox"] = "box"
        if method == "pool":
            params["size"] = chance.choice([0, "x", 1e9])
        response = wire.call(method, [{"entry": chance.choice(values), "end": True}], **params)
        assert "result" in response or response["error"]["data"]["hint"], (method, params)
    for line in (b"{", b"[]", b"7", b"\xff", b'{"id":{}}', b'{"jsonrpc":"2.0","id":0}',
                 b'{"jsonrpc":"2.0","id":0,"method":"list","params":[1]}', b"[" * 999):
        wire.line(line)
        assert wire.read()["error"]["data"]["code"] == "invalid_argument"
    assert wire.sh("echo alive") == "alive\n"


def test_no_copy_answers_to_the_alias_of_a_sandbox(cowfold, wire):
    cowfold("network", "create", "net")
    options = {"image": "busybox", "network": "net", "networkAlias": "alias-of-db"}
    first = wire.call("create", **options)["result"]["id"]
    fork = wire.call("fork", sandbox=first)["result"]["id"]
    assert "alias-of-db" in cowfold("inspect", first).stdout
    assert "alias-of-db" not in cowfold("inspect", fork).stdout
    assert wire.code("pool", size=1, options=options) == "invalid_argument"
    assert wire.code("create", privateNetwork="other", **options) == "invalid_argument"
    assert wire.code("create", image="busybox", network="nnoe") == "not_found"
