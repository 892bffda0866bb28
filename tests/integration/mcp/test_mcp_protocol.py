"""MCP on stdio: both eras, and the habits of real clients."""

import fcntl
import json
import os
import re
import select
import subprocess
import time

import jsonschema
import pytest

from harness import SLOWDOWN, wait_until
from harness.mcp import HANDSHAKE, META, STATELESS

CORE_TOOLS = {"create_sandbox", "write_file", "read_file", "execute_command", "destroy_sandbox",
              "list_sandboxes", "git_init", "git_status", "git_diff", "git_commit", "git_log"}
both_eras = pytest.mark.parametrize("version", [HANDSHAKE, STATELESS])


def ping(request_id):
    return {"jsonrpc": "2.0", "id": request_id, "method": "ping"}


def assert_silent(server):
    """The answer to a later request arrives, and nothing else has."""
    assert "result" in server.request("tools/list")
    assert server.inbox == []


@pytest.mark.parametrize("asked, answered", [
    *((known, known) for known in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]),
    ("1999-01-01", HANDSHAKE), (STATELESS, HANDSHAKE),
])
def test_initialize(cowfold, asked, answered):
    result = cowfold.mcp(version=None).request("initialize", {
        "protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"},
    })["result"]
    assert result["protocolVersion"] == answered
    assert result["serverInfo"]["name"] == "cowfold" and result["serverInfo"]["version"]
    assert "tools" in result["capabilities"]


def test_starting_does_nothing_that_can_wait(cowfold, machine):
    server = cowfold.mcp()
    server.tools()
    assert [process.pid for process in machine.processes()] == [server.process.pid]
    assert cowfold.sandbox_dirs() == []
    assert server.close() == 0


def test_ping_is_exactly_empty(server):
    assert server.request("ping")["result"] == {}


def test_missing_resource(server):
    assert server.request("resources/read", {"uri": "cowfold://none"})["error"]["code"] == -32002


def test_batches_in_the_one_version_that_has_them(cowfold):
    server = cowfold.mcp("--default-image", "busybox", version="2025-03-26")
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call = {"jsonrpc": "2.0", "id": "b", "method": "tools/call",
            "params": {"name": "execute_command", "arguments": {"command": "echo batched"}}}
    server.write([ping("a"), notification, call])
    replies = {reply["id"]: reply["result"] for reply in server.take()}
    assert replies.keys() == {"a", "b"} and "batched" in replies["b"]["content"][0]["text"]
    server.write([notification])
    assert_silent(server)
    server.write([])
    assert server.take()["error"]["code"] == -32600


def test_batches_are_refused_in_other_versions(server):
    server.write([ping("a")])
    assert server.take()["error"]["code"] == -32600


def test_stateless_discovery_and_lists(cowfold):
    server = cowfold.mcp(version=STATELESS)
    discovery = server.request("server/discover")["result"]
    assert STATELESS in discovery["supportedVersions"] and "tools" in discovery["capabilities"]
    for result in [discovery, server.request("tools/list")["result"]]:
        assert result["resultType"] == "complete"
        assert result["_meta"][f"{META}serverInfo"]["name"] == "cowfold"
        assert result["ttlMs"] >= 0 and result["cacheScope"] in ("public", "private")
        assert "nextCursor" not in result
    assert server.request("ping")["error"]["code"] == -32601


def test_stateless_requests_need_their_metadata(cowfold):
    server = cowfold.mcp(version=None)
    meta = {f"{META}protocolVersion": STATELESS}
    assert server.request("tools/list", {"_meta": meta})["error"]["code"] == -32602
    meta = {f"{META}protocolVersion": "2099-01-01", f"{META}clientCapabilities": {}}
    error = server.request("tools/list", {"_meta": meta})["error"]
    assert error["code"] == -32022
    assert error["data"]["requested"] == "2099-01-01" and STATELESS in error["data"]["supported"]


def test_the_era_is_chosen_for_each_request(server):
    server.version = STATELESS
    assert server.sh("echo new >note; cat note") == "new\n"
    server.version = HANDSHAKE
    assert server.sh("cat note") == "new\n"
    assert server.request("ping")["result"] == {}


@both_eras
def test_unknown_method_tool_and_value(cowfold, version):
    server = cowfold.mcp(version=version)
    assert server.request("no/such/method")["error"]["code"] == -32601
    assert server.request("tools/call", {"name": "no_such_tool"})["error"]["code"] == -32602
    assert server.request("tools/call")["error"]["code"] == -32602
    assert "memoryLimitMb" in server.refuse("create_sandbox", memoryLimitMb="lots")["message"]


def test_params_and_arguments_may_be_absent(server):
    assert server.request("tools/list")["result"]["tools"]
    result = server.request("tools/call", {"name": "list_sandboxes"})["result"]
    assert result["structuredContent"] == {"activeSandboxes": []}


def test_ids_are_echoed_as_written(server):
    for text in ["0", "-1", "5000000000000001", "123456789012345678901234567890", '""', '"0"',
                 '"é\\n"', '"a\\u0000b"']:
        server.write(f'{{"jsonrpc":"2.0","id":{text},"method":"ping"}}\n'.encode())
        assert repr(server.take()["id"]) == repr(json.loads(text))


def test_notifications_and_responses_get_no_answer(server):
    server.notify("notifications/no-such-thing")
    server.notify("ping")
    server.notify("notifications/cancelled")
    server.cancel(999)
    server.write({"jsonrpc": "2.0", "id": 999, "result": {}})
    assert_silent(server)


def test_framing(server):
    first, second, third = (json.dumps(ping(name)).encode() for name in "abc")
    server.write(b"\n\r\n" + first + b"\r\n" + second + b"\n" + third[:9])
    assert server.reply("a")["result"] == server.reply("b")["result"] == {}
    server.write(third[9:] + b"\n")
    assert server.reply("c")["result"] == {}
    assert_silent(server)


def test_pipes_and_files_work_as_well_as_sockets(cowfold, tmp_path):
    line = json.dumps(ping(0)) + "\n"
    assert cowfold("mcp", input=line).json() == {"jsonrpc": "2.0", "id": 0, "result": {}}
    (tmp_path / "requests").write_text(line)
    with open(tmp_path / "requests") as requests:
        assert cowfold("mcp", stdin=requests).json()["result"] == {}
    assert cowfold("mcp", stdin=subprocess.DEVNULL).stdout == ""


def test_tool_definitions_suit_strict_clients(server):
    tools = server.tools()
    assert tools.keys() >= CORE_TOOLS
    for name, tool in tools.items():
        assert len(tool["description"]) > 40, name
        assert isinstance(tool["annotations"]["readOnlyHint"], bool), name
        for schema in [tool["inputSchema"], tool["outputSchema"]]:
            jsonschema.Draft202012Validator.check_schema(schema)
            assert schema["type"] == "object"
            assert set(schema.get("required", [])) <= schema["properties"].keys()
        inputs = tool["inputSchema"]
        assert not re.search(r'"(\$ref|anyOf|oneOf|additionalProperties)":', json.dumps(inputs))
        for argument in inputs["properties"].values():
            assert isinstance(argument["type"], str) and argument["description"]
            assert argument["type"] != "array" or "items" in argument
    assert tools["read_file"]["annotations"]["readOnlyHint"] is True
    assert tools["destroy_sandbox"]["annotations"]["destructiveHint"] is True
    assert re.search("until|lives|lasts", tools["create_sandbox"]["description"])


def test_lists_do_not_vary_with_calls(cowfold):
    server = cowfold.mcp("--default-image", "busybox", version=STATELESS)
    before = server.request("tools/list")["result"]
    server.sh("true")
    assert server.request("tools/list")["result"] == before


def test_values_that_arrive_as_strings_are_coerced(server):
    created = server.call("create_sandbox", memoryLimitMb="256", cpuLimit="0.5", env='{"A":"1"}')
    assert created["memoryLimitMb"] == 256
    server.call("write_file", path="note", content="12")
    server.call("write_file", path="note", content="true", append="true")
    assert server.sh("echo $A; cat note", timeoutMs="5000") == "1\n12true"


@pytest.mark.parametrize("unset", [None, ""])
def test_null_and_empty_mean_unset(server, unset):
    created = server.call("create_sandbox", image=unset, memoryLimitMb=unset, env=unset)
    assert created["memoryLimitMb"] == 512
    assert server.sh("pwd", sandboxId=unset, timeoutMs=unset, workingDir=unset) == "/workspace\n"


@both_eras
def test_calls_run_concurrently(cowfold, version):
    server = cowfold.mcp("--default-image", "busybox", version=version)
    server.sh("mkfifo meeting")
    waiting = server.begin("execute_command", command="cat meeting")
    assert server.request("tools/list")["result"]
    server.sh("echo met >meeting")
    assert server.result(waiting)["stdout"] == "met\n"


def test_a_burst_of_first_calls_shares_one_default_sandbox(server):
    calls = [server.begin("execute_command", command=f"touch {n}; echo {n}") for n in range(24)]
    assert [server.result(call).get("stdout") for call in calls] == [f"{n}\n" for n in range(24)]
    assert server.sh("ls | wc -l") == "24\n"


@both_eras
def test_a_cancelled_request_is_never_answered(cowfold, machine, version):
    server = cowfold.mcp("--default-image", "busybox", version=version)
    call = server.begin("execute_command", command="sleep 600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    server.cancel(str(call))
    assert server.sh("pidof sleep"), "a string must not cancel the request with that number"
    server.cancel(call)
    wait_until(lambda: not machine.running("sleep", "600"), "the command is killed")
    assert server.sh("echo next") == "next\n"
    assert_silent(server)


def test_cancelling_at_once_leaves_no_command_running(server, machine):
    for _ in range(5):
        server.cancel(server.begin("execute_command", command="sleep 600"))
    assert server.sh("echo next") == "next\n"
    wait_until(lambda: not machine.running("sleep", "600"), "the commands are killed")
    assert_silent(server)


def test_progress_carries_the_latest_output_under_the_callers_token(server):
    server.sh("mkfifo go")
    token = 5000000000000001
    server.begin("execute_command", command="echo untracked; sleep 600")
    call = server.send("tools/call", {
        "name": "execute_command", "_meta": {"progressToken": token},
        "arguments": {"command": "echo one; cat go; yes € | head -n 5000 | tr -d '\\n'; cat go"}})
    updates = []
    for ending in ["one\n", "€€€"]:
        updates.append(server.take(lambda message: "method" in message)["params"])
        assert updates[-1]["progressToken"] == token and updates[-1]["message"].endswith(ending)
        server.sh(": >go")
    assert updates[0]["progress"] < updates[1]["progress"]
    assert set(updates[1]["message"]) == {"€"} and len(updates[1]["message"]) < 5000
    assert "result" in server.reply(call) and server.inbox == []


def test_a_client_that_reads_late_loses_nothing(cowfold):
    process = cowfold.spawn("mcp", "--default-image", "busybox")
    params = {"name": "execute_command", "arguments": {"command": "yes | head -c 30000"}}
    for n in range(8):
        message = {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}
        process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()
    time.sleep(0.3 * SLOWDOWN)
    replies = [json.loads(process.stdout.readline()) for _ in range(8)]
    assert sorted(reply["id"] for reply in replies) == list(range(8))
    assert {reply["result"]["structuredContent"]["stdout"] for reply in replies} == {"y\n" * 15000}


def test_a_client_that_never_reads_is_held_back_and_can_still_leave(cowfold):
    process = cowfold.spawn("mcp")
    request = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "tools/list"}).encode() + b"\n"
    fcntl.fcntl(process.stdin, fcntl.F_SETPIPE_SZ, 4096)
    accepted = 0
    while accepted < 20000 and select.select([], [process.stdin], [], 0.5 * SLOWDOWN)[1]:
        accepted += os.write(process.stdin.fileno(), request * 50) // len(request)
    assert accepted < 20000, "the server queued hundreds of megabytes of answers"
    process.stdin.close()
    assert process.wait(10 * SLOWDOWN) == 0


def test_calls_past_the_limit_are_refused_until_some_end(server):
    server.tools()
    server.create()
    calls = [server.begin("execute_command", command="sleep 600") for _ in range(128)]
    assert "128" in server.request("ping")["error"]["message"]
    for call in calls:
        server.cancel(call)
    wait_until(lambda: "result" in server.request("ping"), "there is room again")
    assert server.sh("echo alive") == "alive\n" and server.inbox == []


def test_no_descendant_holds_the_clients_streams(server, machine):
    def sockets(process):
        directory = f"/proc/{process.pid}/fd"
        return {os.readlink(f"{directory}/{name}") for name in os.listdir(directory)
                if os.path.exists(f"{directory}/{name}")}

    streams = {name for name in sockets(server.process) if name.startswith("socket:")}
    assert os.path.samefile(f"/proc/{server.process.pid}/fd/1", f"/proc/{server.process.pid}/fd/2")
    server.sh("sleep 600 &")
    (keeper,) = machine.processes("cowfold-keeper")
    assert len(streams) >= 2 and not streams & sockets(keeper)


def test_logs_go_to_stderr_or_the_log_file(cowfold):
    loud = cowfold.mcp("--default-image", "busybox", "--log-level", "debug")
    loud.sh("true")
    assert loud.stderr()
    filed = cowfold.mcp("--default-image", "busybox", "--log-level", "debug", "--log-file", "log")
    filed.sh("true")
    assert filed.stderr() == "" and (cowfold.home / "log").read_text()
