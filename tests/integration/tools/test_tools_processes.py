"""start_process, process_logs and stop_process, and the logs of truncated commands."""

import time
import urllib.request

import pytest

from harness import SLOWDOWN, every_identity, wait_until

HTTPD = "httpd -f -p 127.0.0.1:8000"


def read_log(server, name, cursor=None):
    """Returns all the output so far, and the last page."""
    text = ""
    while True:
        page = server.call("process_logs", name=name, cursor=cursor)
        assert len(page["output"].encode()) <= 32 << 10
        text, cursor = text + page["output"], page["cursor"]
        if not page["more"]:
            return text, page


def wait_for_exit(server, name):
    wait_until(lambda: not server.call("process_logs", name=name)["running"], f"{name} exits")


def test_logs_follow_a_process_to_its_exit(server):
    server.sh("mkdir sub; mkfifo sub/go")
    started = server.call("start_process", name="job", workingDir="sub",
                          command="pwd; cat; cat go; echo two >&2; exit 3")
    assert (started["name"], started["running"]) == ("job", True)
    wait_until(lambda: read_log(server, "job")[0], "it prints")
    text, page = read_log(server, "job")
    assert (text, page["running"]) == ("/workspace/sub\n", True) and "exitCode" not in page
    assert read_log(server, "job", page["cursor"])[0] == ""

    server.sh(": >sub/go")
    wait_for_exit(server, "job")
    text, page = read_log(server, "job", page["cursor"])
    assert (text, page["exitCode"]) == ("two\n", 3)
    assert server.call("stop_process", name="job") == {"exitCode": 3}


@every_identity
def test_a_server_is_published_once_it_listens(server, machine):
    server.sh("echo served >index.html")
    url = server.call("start_process", name="web", command=f"sleep 0.1; {HTTPD}", port=8000)["url"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as page:
        assert page.read() == b"served\n"
    assert server.call("stop_process", name="web")["exitCode"] == 143
    assert not machine.running(*HTTPD.split())
    assert server.call("start_process", name="web", command=HTTPD, port=8000)["url"] == url


def test_the_wait_for_a_port_fails_early_with_the_output(server):
    start = time.monotonic()
    message = server.refuse("start_process", name="web", port=8000,
                            command="seq 9000; echo no such module >&2; exit 4")["message"]
    assert "no such module" in message and "code 4" in message
    assert time.monotonic() - start < 5 * SLOWDOWN


def test_another_listener_is_not_taken_for_the_new_process(server):
    server.call("start_process", name="old", command=HTTPD, port=8000)
    refusal = server.refuse("start_process", name="new", command=f"sleep 0.1; {HTTPD}", port=8000)
    assert "8000" in refusal["message"]


def test_stop_ends_the_whole_tree_and_nothing_else(server, machine):
    server.sh("sleep 600 &")
    server.call("start_process", name="job",
                command="trap 'echo bye; exit 7' TERM; setsid sleep 601 >/dev/null 2>&1 & wait")
    wait_until(lambda: machine.running("sleep", "601"), "it runs")
    assert server.call("stop_process", name="job")["exitCode"] == 7
    assert read_log(server, "job")[0].endswith("bye\n")
    assert machine.running("sleep", "600") and not machine.running("sleep", "601")


def test_stop_kills_what_ignores_sigterm(server, machine):
    server.call("start_process", name="job", command="trap '' TERM; sleep 600")
    wait_until(lambda: machine.running("sleep", "600"), "it runs")
    assert server.call("stop_process", name="job")["exitCode"] == 137
    assert not machine.running("sleep", "600")


def test_a_name_is_free_again_once_its_process_has_ended(server):
    server.call("start_process", name="job", command="echo first; sleep 600")
    assert "job" in server.refuse("start_process", name="job", command="true")["message"]
    server.call("stop_process", name="job")
    server.call("start_process", name="job", command="echo second")
    wait_for_exit(server, "job")
    assert read_log(server, "job")[0] == "second\n"


def test_a_log_keeps_its_end_and_says_what_it_lost(server, cowfold):
    total = (40 << 20) + len("end\n")
    server.call("start_process", name="job", command="dd if=/dev/zero bs=1M count=40 status=none; "
                                                     "echo end")
    wait_for_exit(server, "job")
    assert 24 << 20 <= server.call("process_logs", name="job")["skippedBytes"] < 25 << 20
    assert read_log(server, "job", str(total - 5))[0] == "\0end\n"
    (sandbox,) = cowfold.sandbox_dirs()
    assert sum(path.stat().st_size for path in sandbox.glob("logs/*")) < 17 << 20


def test_a_truncated_commands_output_can_be_paged_whole(server):
    result = server.call("execute_command", command="seq 30000 | sed 's/$/€€/'; exit 2")
    text, page = read_log(server, result["outputLog"])
    assert text == "".join(f"{n}€€\n" for n in range(1, 30001))
    assert (page["running"], page["exitCode"]) == (False, 2)
    assert "outputLog" not in server.call("execute_command", command="echo short")


def test_old_logs_make_way(server, cowfold):
    for _ in range(50):
        latest = server.call("execute_command", command="head -c 33000 /dev/zero")["outputLog"]
    assert len(read_log(server, latest)[0]) == 33000
    assert len(list(cowfold.store.glob("sandboxes/*/logs/*"))) < 50


@pytest.mark.parametrize("tool, arguments, named", [
    ("start_process", {"name": "../record", "command": "true"}, "../record"),
    ("start_process", {"name": "new", "command": "true", "port": 65536}, "port"),
    ("start_process", {"name": "new", "command": "true", "workingDir": "/etc"}, "/etc"),
    ("process_logs", {"name": "../record"}, "../record"),
    ("process_logs", {"name": "jbo"}, "job"),
    ("process_logs", {"name": "job", "cursor": "-5"}, "cursor"),
    ("process_logs", {"name": "job", "cursor": "999"}, "cursor"),
    ("stop_process", {"name": "ghost"}, "ghost"),
])
def test_bad_arguments(server, tool, arguments, named):
    server.call("start_process", name="job", command="true")
    refusal = server.refuse(tool, **arguments)
    assert named in refusal["message"] + refusal["hint"]
