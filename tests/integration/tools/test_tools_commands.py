"""create_sandbox, list_sandboxes, destroy_sandbox and execute_command."""

import re
import time
import uuid

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until
from harness.linux import peak_memory

STREAM_LIMIT = 32 << 10
# Children that leave the command's process group, its session, and their parent.
ESCAPING_TREE = "sleep 602 & setsid sleep 602 & (setsid sleep 602 &); trap '' TERM; sleep 602"


def test_the_arguments_of_the_core_tools(server):
    expected = {
        "create_sandbox": ("", "image memoryLimitMb cpuLimit env pidsLimit"),
        "write_file": ("path content", "sandboxId encoding append"),
        "read_file": ("path", "sandboxId offset limit byteOffset encoding"),
        "execute_command": ("command", "sandboxId timeoutMs workingDir stdin env"),
        "destroy_sandbox": ("sandboxId", ""),
        "list_sandboxes": ("", ""),
        "git_init": ("", "sandboxId initialBranch userName userEmail"),
        "git_status": ("", "sandboxId"),
        "git_diff": ("", "sandboxId cached file"),
        "git_commit": ("message", "sandboxId addFiles authorName authorEmail"),
        "git_log": ("", "sandboxId maxCount"),
    }
    for name, (required, optional) in expected.items():
        schema = server.tools()[name]["inputSchema"]
        assert set(schema.get("required", [])) == set(required.split()), name
        assert schema["properties"].keys() >= set(optional.split()), name


@every_identity
def test_create_list_destroy(server):
    created = server.call("create_sandbox", image="busybox", env={"GREETING": "a b=$c"})
    sandbox = created["sandboxId"]
    assert str(uuid.UUID(sandbox)) == sandbox
    assert created.items() >= {"status": "created", "image": "busybox", "memoryLimitMb": 512,
                               "workspace": "/workspace", "reused": False}.items()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", created["createdAt"])
    assert created["enforced"].keys() >= {"memory", "cpu", "pids", "disk"}
    assert server.sh('echo "$GREETING"; pwd', sandboxId=sandbox) == "a b=$c\n/workspace\n"

    (listed,) = server.call("list_sandboxes")["activeSandboxes"]
    for key in ["sandboxId", "image", "createdAt", "memoryLimitMb"]:
        assert listed[key] == created[key]
    assert listed["containerId"] and listed["status"] == "running"

    destroyed = server.call("destroy_sandbox", sandboxId=sandbox)
    assert destroyed["success"] is True and destroyed["message"]
    assert server.call("list_sandboxes")["activeSandboxes"] == []
    assert sandbox in server.refuse("destroy_sandbox", sandboxId=sandbox)["message"]
    wait_until(lambda: not server.cowfold.sandbox_dirs(), "its directory is gone")


def test_sandbox_id_may_be_left_out_while_it_is_unambiguous(server):
    server.sh("echo first >note")
    (first,) = server.call("list_sandboxes")["activeSandboxes"]
    assert "sandboxId" in server.refuse("destroy_sandbox")["message"]
    second = server.create()
    refusal = server.refuse("execute_command", command="true")
    assert "sandboxId" in refusal["message"] + refusal["hint"]
    assert server.sh("cat note", sandboxId=first["sandboxId"]) == "first\n"
    server.call("destroy_sandbox", sandboxId=second)
    assert server.sh("cat note") == "first\n"


def test_a_failing_command_is_a_result(server):
    result = server.call("execute_command", command="echo out; echo err >&2; sleep 0.1; exit 3")
    assert result.items() >= {"stdout": "out\n", "stderr": "err\n", "exitCode": 3,
                              "timedOut": False, "oomKilled": False, "truncated": False}.items()
    assert 100 <= result["executionTimeMs"] < 5000 * SLOWDOWN
    for command, code in [("no-such-command", 127), ("kill -KILL $$", 137), ("exit 124", 124)]:
        result = server.call("execute_command", command=command)
        assert (result["exitCode"], result["timedOut"], result["oomKilled"]) == (code, False, False)


def test_large_binary_stdin(bulk_server):
    assert bulk_server.sh("wc -c", stdin="a\0é" * 250000) == "1000000\n"


def test_stdin_and_env(server):
    assert server.sh("cat") == ""
    assert server.sh("cat", stdin="given") == "given"
    assert server.sh("echo unread", stdin="x" * 1000000) == "unread\n"
    assert server.sh('echo "$A"', env={"A": "$(id) 'x'"}) == "$(id) 'x'\n"
    assert server.sh('echo "$A"') == "\n"


def test_the_servers_environment_stays_outside(cowfold):
    server = cowfold.mcp("--default-image", "busybox", env={"CANARY": "host-secret"})
    assert "host-secret" not in server.sh("env")
    for env in [["CANARY"], {"CANARY": None}, {"A": "${CANARY}"}]:
        result = server.call_raw("execute_command", {"command": "env", "env": env})
        assert "host-secret" not in str(result)


def test_working_dir(server):
    server.sh("mkdir -p 'sub dir/deeper'")
    assert server.sh("pwd", workingDir="sub dir") == "/workspace/sub dir\n"
    assert server.sh("pwd", workingDir="/workspace/sub dir/deeper") == "/workspace/sub dir/deeper\n"
    assert "missing" in server.refuse("execute_command", command="pwd",
                                      workingDir="missing")["message"]
    refusal = server.refuse("execute_command", command="pwd", workingDir="../etc")
    assert "leads outside /workspace" in refusal["message"]


@every_identity
def test_background_children_live_on_and_may_keep_writing(server):
    start = time.monotonic()
    command = "mkfifo go done; (cat go; seq 100000; echo survived >done) & echo returned"
    assert server.sh(command) == "returned\n"
    assert time.monotonic() - start < 2 * SLOWDOWN
    assert server.sh("echo >go; cat done") == "survived\n"


def test_a_chatty_background_child_does_not_hold_the_call(server):
    result = server.call("execute_command", command="yes & echo returned >&2", timeoutMs=20000)
    assert (result["stderr"], result["timedOut"]) == ("returned\n", False)


@every_identity
def test_a_timeout_kills_that_commands_tree_and_nothing_else(server, machine):
    server.sh("sleep 600 &")
    server.begin("execute_command", command="sleep 601")
    result = server.call("execute_command", command=f"echo out; echo err >&2; {ESCAPING_TREE}",
                         timeoutMs=int(400 * SLOWDOWN))
    assert (result["timedOut"], result["exitCode"], result["stdout"]) == (True, 124, "out\n")
    assert result["stderr"].startswith("err\n")
    wait_until(lambda: not machine.running("sleep", "602"), "the whole tree is gone")
    assert machine.running("sleep", "600") and machine.running("sleep", "601")


@pytest.mark.guest
@as_identity("root", "user")
def test_a_cancellation_kills_that_commands_tree_and_nothing_else(server, machine):
    server.sh("sleep 600 &")
    call = server.begin("execute_command", command=ESCAPING_TREE)
    wait_until(lambda: len(machine.running("sleep", "602")) == 4, "the tree has grown")
    server.cancel(call)
    wait_until(lambda: not machine.running("sleep", "602"), "the whole tree is gone")
    assert machine.running("sleep", "600")


@every_identity
@pytest.mark.parametrize("command", ["kill -STOP $$", "kill -STOP $PPID; sleep 600",
                                     "exec >&- 2>&-; sleep 600"])
def test_a_command_cannot_dodge_its_timeout(server, command):
    assert server.call("execute_command", command=command, timeoutMs=200)["timedOut"] is True
    assert server.sh("echo alive") == "alive\n"


@pytest.mark.parametrize("program", [
    "threading.Thread(target=time.sleep, args=[600]).start(); libc.pthread_exit(0)",
    "libc.prctl(4, 0); time.sleep(600)",
    "[os.fork() and os._exit(0) for _ in range(20000)]; time.sleep(600)",
], ids=["first thread gone", "not dumpable", "changing pid"])
def test_a_timeout_finds_children_that_are_hard_to_see(server, program):
    server.create(image="host")
    prelude = "import ctypes, os, threading, time; libc = ctypes.CDLL(None); print(flush=True)"
    # The child holds a lock for as long as any of it lives.
    command = f"setsid flock --no-fork lock python3 -Sc '{prelude}; {program}' & sleep 600"
    result = server.call("execute_command", command=command, timeoutMs=int(600 * SLOWDOWN))
    assert (result["timedOut"], result["stdout"]) == (True, "\n")
    server.sh("flock --timeout 2 lock true")


def test_signalling_its_own_group_harms_no_other_command(server, machine):
    server.sh("sleep 600 &")
    assert server.call("execute_command", command="kill -KILL 0")["exitCode"] == 137
    assert server.sh("pidof sleep")


def test_destroy_interrupts_a_running_command(server, machine):
    sandbox = server.create()
    call = server.begin("execute_command", command="sleep 600")
    wait_until(lambda: machine.running("sleep", "600"), "the command runs")
    server.call("destroy_sandbox", sandboxId=sandbox)
    outcome = server.result(call)
    assert outcome.get("error") or outcome["exitCode"] == 137
    assert not machine.running("sleep", "600")


def test_output_at_the_limit_is_whole(server):
    result = server.call("execute_command", command=f"yes | head -c {STREAM_LIMIT}")
    assert (result["stdout"], result["truncated"]) == ("y\n" * (STREAM_LIMIT // 2), False)


def test_long_output_comes_back_as_head_and_tail(server):
    result = server.call("execute_command", command="seq 200000; seq 200000 >&2")
    total = sum(len(f"{n}\n") for n in range(1, 200001))
    assert result["truncated"] is True
    for stream in [result["stdout"], result["stderr"]]:
        assert stream.startswith("1\n2\n3\n") and stream.endswith("199999\n200000\n")
        assert len(stream) < STREAM_LIMIT + 500
        (marker,) = [line for line in stream.splitlines() if "bytes" in line]
        counts = [int(number) for number in re.findall(r"\d+", marker)]
        assert any(total - STREAM_LIMIT - 500 <= count <= total for count in counts), marker


def test_truncation_cuts_on_character_boundaries(server):
    for lead in ["", "x", "xx"]:
        text = server.sh(f"printf '{lead}'; yes € | head -n 40000 | tr -d '\\n'; printf '{lead}'")
        assert "€€€" in text and "\ufffd" not in text


def test_any_bytes_become_valid_text(server):
    assert server.sh(r"printf 'a\0b\377c\033\355\240\200'").startswith("a\0b\ufffdc\x1b\ufffd")


def test_a_flood_of_output_costs_no_memory(server, machine):
    def peak():
        pids = [server.process.pid, machine.processes("cowfold-keeper")[0].pid]
        return sum(map(peak_memory, pids))

    server.sh("true")
    before = peak()
    result = server.call("execute_command", command="dd if=/dev/zero bs=1M count=256",
                         timeoutMs=int(30_000 * SLOWDOWN))
    assert (result["exitCode"], result["truncated"]) == (0, True)
    assert peak() - before < 32 << 20
