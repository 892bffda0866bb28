"""Past each limit that cowfold-mcp(1) states: a quick refusal, in bounded memory.

The cheaper limits are in the integration tests.
"""

import contextlib
import json
import os
import re
import select

import pytest

from harness import SLOWDOWN, wait_until
from harness.linux import peak_memory

MIB = 1 << 20


@pytest.fixture(autouse=True)
def counted(count):
    count("stated limits passed")


def ping_with(value):
    return b'{"jsonrpc":"2.0","id":"big","method":"ping","params":{"a":%s}}\n' % value


@pytest.mark.quick
def test_a_line_of_a_gibibyte(server):
    for _ in range(1024):
        server.write(b"x" * MIB)
    server.write(b"\n")
    assert "64 MiB" in server.take()["error"]["message"]
    assert server.request("ping")["result"] == {} and peak_memory(server.process.pid) < 96 * MIB


@pytest.mark.quick
def test_values_and_nesting(server):
    for fits, too_much in [(b"[0" + b",0" * 499000 + b"]", b"[0" + b",0" * (30 * MIB) + b"]"),
                           (b"[" * 60 + b"]" * 60, b"[" * (30 * MIB) + b"]" * (30 * MIB))]:
        server.write(ping_with(fits))
        assert server.reply("big")["result"] == {}
        server.write(ping_with(too_much))
        assert re.search("64|500", server.take()["error"]["message"])
    assert peak_memory(server.process.pid) < 256 * MIB and server.cpu_seconds() < 3 * SLOWDOWN


def test_the_bytes_of_calls_at_once(server):
    server.create()
    params = {"name": "execute_command", "arguments": {"command": "sleep 600"},
              "_meta": {"ballast": "x" * (30 * MIB)}}
    calls = [server.send("tools/call", params) for _ in range(16)]
    for call in calls[8:]:
        assert "256 MiB" in server.reply(call)["error"]["message"]
    assert peak_memory(server.process.pid) < 512 * MIB
    for call in calls[:8]:
        server.cancel(call)
    assert server.sh("echo alive") == "alive\n"


@pytest.mark.quick
def test_a_client_that_asks_for_much_and_reads_nothing(cowfold):
    sandbox = cowfold.create("--name", "box")
    cowfold.exec(sandbox, "head -c 60000 /dev/zero | tr '\\0' '\\1' >f")
    process = cowfold.spawn("mcp")
    line = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {
        "name": "read_file", "arguments": {"sandboxId": "box", "path": "f"}}}).encode() + b"\n"
    os.set_blocking(process.stdin.fileno(), False)
    for _ in range(1000000):
        if not select.select([], [process.stdin], [], SLOWDOWN)[1]:
            break
        with contextlib.suppress(BlockingIOError):
            os.write(process.stdin.fileno(), line)
    else:
        pytest.fail("the server never stopped reading")
    assert peak_memory(process.pid) < 256 * MIB


@pytest.mark.quick
def test_named_processes(server, machine):
    for number in range(32):
        assert server.call("start_process", name=f"p{number}", command="sleep 600")["running"]
    assert "32" in server.refuse("start_process", name="more", command="sleep 600")["message"]
    server.call("stop_process", name="p0")
    server.call("start_process", name="more", command="sleep 600")
    wait_until(lambda: len(machine.running("sleep", "600")) == 32, "they all run")
