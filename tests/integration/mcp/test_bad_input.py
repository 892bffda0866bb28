"""Bad input gets a cause and a remedy. The server keeps serving and the store stays as it was."""

import json
import random
import re
import subprocess

import pytest

from harness import SLOWDOWN, as_identity
from harness.mcp import META

PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS = -32700, -32600, -32602


def files_of(cowfold):
    return sorted(path for path in cowfold.store.rglob("*") if not path.is_dir())


@pytest.mark.parametrize("options, named", [
    (["--memroy", "1g"], "--memory"),
    (["-m", "lots"], "lots"),
    (["-m", "99999999999999999999g"], "memory"),
    (["--cpus", "-1"], "cpus"),
    (["--cpus", "nan"], "cpus"),
    (["--pids-limit", "1.5"], "pids-limit"),
    (["--timeout", "soon"], "soon"),
    (["--size", "huge"], "medium"),
    (["--limits", "maybe"], "best-effort"),
    (["--cap-drop", "FLYING"], "FLYING"),
    (["-e", "=value"], "=value"),
    (["--env-file", "/no/such/file"], "/no/such/file"),
    (["--env-file", "/dev/zero"], "/dev/zero"),
    (["-u", "ghost"], "ghost"),
    (["-u", "4294967296"], "4294967296"),
    (["-w", "/etc/passwd"], "/etc/passwd"),
    (["--name", "../escape"], "../escape"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_bad_options_of_run(cowfold, options, named):
    before = files_of(cowfold)
    assert named in cowfold.refuse("run", *options, "busybox", "true", expect=125)
    cowfold.wait_until_clean()
    assert files_of(cowfold) == before


@pytest.mark.parametrize("command, cause", [
    ("frobnicate", "unknown command 'frobnicate'"),
    ("create", "create needs more arguments"),
    ("create -m", "--memory needs a value"),
    ("create -m lots busybox", "--memory must be a size"),
    ("rm", "rm needs more arguments"),
    ("ls --bogus", "unknown option '--bogus'"),
    ("ls extra", "unexpected argument 'extra'"),
    ("image", "a command is missing"),
    ("image import", "import needs more arguments"),
    ("mcp --bogus", "unknown option '--bogus'"),
])
def test_bad_usage_exits_2(cowfold, command, cause):
    assert cause in cowfold.refuse(*command.split(), expect=2)


def test_errors_never_carry_control_characters_to_the_terminal(cowfold):
    name = "a\x1b[2J\x07\r\x9b\ncowfold: forged"
    for command, code in [(["rm"], 1), (["run"], 125), (["run", "busybox"], 127), ([], 2)]:
        stderr = cowfold.refuse(*command, name, expect=code)
        assert r"'a\x1b[2J\x07" in stderr
        assert not re.search("[\x1b\x07\r\x9b]|^cowfold: forged", stderr, re.M), stderr


def test_a_sandbox_name_is_never_a_path(cowfold, server):
    sandbox = server.create()
    for name in ["..", ".", "../layers", f"../sandboxes/{sandbox}", f"{sandbox}/"]:
        assert f"no sandbox '{name}'" in cowfold.refuse("rm", name)
        assert f"no sandbox '{name}'" in server.refuse("destroy_sandbox", sandboxId=name)["message"]
    assert server.sh("echo alive", sandboxId=sandbox) == "alive\n"


def test_a_newer_store_is_refused(cowfold):
    record = cowfold.store / "format"
    record.write_text(re.sub(r"\d+", "99", record.read_text(), count=1))
    assert "newer" in cowfold.refuse("run", "busybox", "true", expect=125)


@as_identity("user")
@pytest.mark.images()
def test_a_store_that_cannot_be_made(cowfold, tmp_path):
    store = tmp_path / "store"
    assert str(store) in cowfold.refuse("run", "--store", store, "host", "true", expect=125)
    server = cowfold.mcp("--store", store)
    assert str(store) in server.refuse("create_sandbox", image="host")["message"]


@pytest.mark.images()
def test_a_host_without_user_namespaces(cowfold):
    """The limit is set in a user namespace made for the purpose, never on the real host."""
    def restricted(*args):
        script = ('echo 0 >/proc/sys/user/max_user_namespaces && '
                  'exec setpriv --inh-caps=-all --ambient-caps=-all "$@"')
        return subprocess.run(
            ["unshare", "--map-user=52002", "--map-group=52002", "--keep-caps",
             "sh", "-c", script, "sh", cowfold.binary, *args],
            env=cowfold.env, capture_output=True, text=True, timeout=60)

    run, doctor = restricted("run", "host", "true"), restricted("doctor")
    assert run.returncode == 125 and "max_user_namespaces" in run.stderr
    assert doctor.returncode == 1 and "max_user_namespaces" in doctor.stdout


@as_identity("root", "user")
def test_a_mount_that_fails_stops_the_launch(cowfold):
    """The kernel refuses a new /proc to a user namespace while part of the host's is hidden."""
    subprocess.run(["mount", "--bind", "/dev/null", "/proc/version"], check=True)
    result = cowfold("run", "busybox", "echo", "ran", expect=125)
    assert result.stdout == "" and "proc" in result.stderr and "hint:" in result.stderr


def test_malformed_messages(server):
    for line, code in [
        (b"not json", PARSE_ERROR),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"', PARSE_ERROR),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"} junk', PARSE_ERROR),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"}\0junk', PARSE_ERROR),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping\\uZZZZ"}', PARSE_ERROR),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":"\xff"}}', PARSE_ERROR),
        (b"[" * 100000, PARSE_ERROR),
        (b"42", INVALID_REQUEST),
        (b"null", INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1}', INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1,"METHOD":"ping"}', INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1,"method":7}', INVALID_REQUEST),
        (b'{"jsonrpc":"1.0","id":1,"method":"ping"}', INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping\\u0000x"}', -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":7}}', INVALID_PARAMS),
    ]:
        server.write(line + b"\n")
        error = server.take()["error"]
        assert error["code"] == code and error["message"], line[:80]
    assert server.sh("echo alive") == "alive\n"


def call_text(tool, arguments):
    return ('{"jsonrpc":"2.0","id":"raw","method":"tools/call","params":'
            f'{{"name":"{tool}","arguments":{arguments}}}}}\n').encode()


def refusal_in(reply):
    """Returns the code and message of a protocol error, or None and the message of a tool's."""
    if "error" in reply:
        return reply["error"]["code"], reply["error"]["message"]
    assert reply["result"]["isError"], reply
    return None, json.loads(reply["result"]["content"][0]["text"])["message"]


def test_ambiguous_json_is_refused_under_the_requests_id(server):
    for arguments, expected, cause in [
        ('{"command":"touch a","command":"touch b"}', PARSE_ERROR, "duplicate key 'command'"),
        ('{"command":"touch a","timeoutMs":1e999}', None, "timeoutMs must be a whole number"),
        ('{"COMMAND":"touch a"}', None, "unknown argument 'COMMAND'"),
        ('["touch a"]', INVALID_PARAMS, "an object of arguments"),
    ]:
        server.write(call_text("execute_command", arguments))
        code, message = refusal_in(server.reply("raw", timeout=5))
        assert code == expected and cause in message, arguments
    assert server.sh("ls") == ""


def test_a_lone_surrogate_does_not_lose_the_request(server):
    server.write(call_text("write_file", '{"path":"note","content":"a\\ud800b"}'))
    assert not server.reply("raw", timeout=5)["result"].get("isError")
    # In hex, since the output of a command would show U+FFFD for any bad bytes in the file.
    assert bytes.fromhex(server.sh("xxd -p note")) == "a\ufffdb".encode()


def test_an_endless_line_is_refused_and_skipped(server):
    server.write(b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":"')
    for _ in range(66):
        server.write(b"x" * (1 << 20))
    server.write(b'"}}\n')
    assert "64 MiB" in server.take()["error"]["message"]
    assert server.request("ping")["result"] == {}


def test_deep_nesting_and_many_keys_are_answered_quickly(server):
    for depth, cause in [(30, "path must be a string"), (900, "64 deep"), (100000, "64 deep")]:
        server.write(call_text("read_file", f'{{"path":{"[" * depth}{"]" * depth}}}'))
        assert cause in refusal_in(server.take())[1]
    keys = {f"key{n}": "" for n in range(100000)}
    assert "unknown argument 'key0'" in server.refuse("read_file", **keys)["message"]
    assert "at most 4096" in server.refuse("execute_command", command="true", env=keys)["message"]
    assert server.cpu_seconds() < 5 * SLOWDOWN


def test_a_huge_bad_value_is_not_echoed_whole(server):
    for arguments in [{"path": "\x01" * (1 << 20)}, {"path": "a", "\x01" * (1 << 20): 1}]:
        assert len(json.dumps(server.refuse("read_file", **arguments))) < 50000


def test_wrong_arguments_are_named(server, cowfold):
    before = files_of(cowfold)
    for tool, arguments, named in [
        ("create_sandbox", {"memoryLimitMb": 127}, "128"),
        ("create_sandbox", {"memoryLimitMb": 1e15}, "memoryLimitMb"),
        ("create_sandbox", {"memoryLimitMb": True}, "memoryLimitMb"),
        ("create_sandbox", {"cpuLimit": 0.1}, "0.2"),
        ("create_sandbox", {"cpuLimit": "NaN"}, "cpuLimit"),
        ("create_sandbox", {"memoryLimitMB": 256}, "memoryLimitMb"),
        ("create_sandbox", {"env": {"A=B": "c"}}, "A=B"),
        ("create_sandbox", {"env": {"A": "b\0c"}}, "NUL"),
        ("create_sandbox", {"image": "absent"}, "absent"),
        ("execute_command", {}, "command"),
        ("execute_command", {"command": ["ls"]}, "command"),
        ("execute_command", {"command": "true\0; false"}, "NUL"),
        ("execute_command", {"command": "true", "timeoutMs": -1}, "timeoutMs"),
        ("execute_command", {"command": "true", "timeoutMs": 3600001}, "3600000"),
        ("execute_command", {"command": "true", "sandboxId": "ghost"}, "ghost"),
        ("write_file", {"path": "a"}, "content"),
        ("write_file", {"path": "a", "content": "", "encoding": "utf16"}, "base64"),
        ("write_file", {"path": "a", "content": "", "append": "perhaps"}, "append"),
        ("read_file", {"path": ""}, "path"),
        ("read_file", {"path": "a", "offset": 1.5}, "offset"),
        ("git_commit", {"message": "m", "addFiles": [{}]}, "addFiles"),
    ]:
        refusal = server.refuse(tool, **arguments)
        assert named in refusal["message"] + refusal["hint"], (arguments, refusal)
    assert files_of(cowfold) == before


def test_a_command_too_long_for_exec(server):
    result = server.call_raw("execute_command", {"command": "true " + "x" * (1 << 20)})
    assert re.search("long|large", result["content"][0]["text"])
    assert server.sh("echo alive") == "alive\n"


def test_a_tool_call_cannot_name_a_host_path_as_an_image(server, session):
    archive = session.archive("busybox")
    for image in [f"oci-archive:{archive}", f"docker-archive:{archive}", "oci:/"]:
        assert "cannot use a host path" in server.refuse("create_sandbox", image=image)["message"]
    refusal = server.refuse("create_sandbox", image=str(archive))
    assert "not an image reference" in refusal["message"]
    assert len(server.cowfold("image", "ls", "--json").json()) == 1


def test_mutated_messages_never_stop_the_server(server):
    seed = json.dumps({"jsonrpc": "2.0", "id": "m", "method": "tools/call", "params": {
        "name": "read_file", "arguments": {"sandboxId": "ghost", "path": "é\0", "limit": 1.5e3},
        "_meta": {"progressToken": 1, f"{META}protocolVersion": "2026-07-28",
                  f"{META}clientCapabilities": {}}}}).encode()
    chance = random.Random(4)
    for _ in range(500):
        line = bytearray(seed)
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(line))
            line[start:start + chance.randint(0, 4)] = chance.choice(
                [b"", b'"', b"\\", b"\\u", b"{", b"]", b",", b"null", b"-", b"\xc3", b"\0", b"e99"])
        server.write(bytes(line) + b"\n")
    assert server.sh("echo alive") == "alive\n"
