"""Programs that ask questions: tty, stdin, send_input, and waiting for their output."""

import pytest

from harness import every_identity
from harness.sdk import SdkClient, every_sdk

LONG = 50000


def finish(server, command, **options):
    """Returns the first page of what a command printed."""
    return server.call("start_process", name="job", command=command, waitMs=LONG, until="\a",
                       **options)


@every_sdk
@pytest.mark.images("debian")
def test_finding_a_bug_with_pdb(cowfold, sdk):
    with SdkClient(cowfold, sdk, "--default-image", "debian") as client:
        def ask(text):
            reply = client.call("send_input", name="db", text=f"{text}\n", until="(Pdb) ")
            assert reply["matched"] and not {"\x1b", "\r"} & set(reply["output"])
            return reply["output"]

        client.call("write_file", path="mean.py", content=(
            "def mean(values):\n    count = len(values) - 1\n    return sum(values) / count\n"
            "print('mean', mean([4]))\n"))
        started = client.call("start_process", name="db", command="python3 -m pdb mean.py",
                              tty=True, until="(Pdb) ")
        assert "-> def mean(values):" in started["output"]
        assert "ZeroDivisionError" in ask("continue")
        assert ask("p values, count") == "p values, count\n([4], 0)\n(Pdb) "
        client.call("stop_process", name="db")
        client.call("edit_file", path="mean.py", find=" - 1", replace="")
        assert client.sh("python3 mean.py") == "mean 4.0\n"


@every_identity
def test_a_terminal_takes_answers_and_ctrl_c(server):
    started = server.call("start_process", name="job", tty=True, until="name? ", command=(
        "stty size; printf 'name? '; read name; echo hello $name; exec sleep 600"))
    assert (started["output"], started["matched"]) == ("24 200\nname? ", True)
    reply = server.call("send_input", name="job", text="Zoë\n", until="hello Zoë\n")
    assert (reply["output"], reply["running"]) == ("Zoë\nhello Zoë\n", True)
    ended = server.call("send_input", name="job", text="\x03", until="never")
    assert (ended["matched"], ended["exitCode"]) == (False, 130) and "signal 2" in ended["killed"]


@pytest.mark.parametrize("wait", [{"until": "ping"}, {"waitMs": LONG}])
def test_the_echo_of_the_input_ends_no_wait(server, wait):
    server.call("start_process", name="job", tty=True, waitMs=0,
                command="read word; sleep 0.4; printf 'got %s' $word; sleep 600")
    assert server.call("send_input", name="job", text="ping\n", **wait)["output"] == (
        "ping\ngot ping")


@pytest.mark.parametrize("kind", ["stdin", "tty"])
def test_eof_ends_the_input(server, kind):
    server.call("start_process", name="job", command="wc -c", waitMs=0, **{kind: True})
    assert server.call("send_input", name="job", text="one\n", waitMs=0)["running"]
    ended = server.call("send_input", name="job", text="two", eof=True, waitMs=LONG)
    assert ended["output"].endswith("7\n") and ended["exitCode"] == 0 and "killed" not in ended


def test_input_that_cannot_be_delivered_is_an_error(server):
    server.call("start_process", name="closed", command="sleep 600")
    assert "stdin" in server.refuse("send_input", name="closed", text="x")["hint"]
    assert "ghost" in server.refuse("send_input", name="ghost", text="x")["message"]
    server.call("start_process", name="deaf", command="sleep 600", stdin=True)
    assert "nothing" in server.refuse("send_input", name="deaf")["message"]
    assert "of 3000000" in server.refuse("send_input", name="deaf", text="x" * 3000000)["message"]


@pytest.mark.parametrize("printed, shown", [
    (r"\033[1;31mred\033[0m\r\n", "red\n"),
    (r"10%%\r55%%\r100%%\n", "100%\n"),
    (r"a long line\r\033[Kshort", "short"),
    (r"\033]0;title\007\033[?25labc\b\bX", "aXc"),
    (r"a 1\nb 1\n\033[2Aa 2\nb 2\n", "a 2\nb 2\n"),
    (r"kept\n\033[2J\033[Hnew", "kept\nnew"),
    (r"cut\033[3", "cut"),
])
def test_output_is_readable(server, printed, shown):
    page = finish(server, f"printf '{printed}'")
    assert (page["output"], page["more"]) == (shown, False)


def test_pages_part_no_sequence_or_character(server):
    page = finish(server, r"""seq 20000 | awk '{printf "\033[32m%s€\033[0m\n", $0}'""", tty=True)
    text = page["output"]
    while page["more"]:
        page = server.call("process_logs", name="job", cursor=page["cursor"])
        text += page["output"]
    assert text == "".join(f"{n + 1}€\n" for n in range(20000))


def test_tail_until_and_wait(server):
    server.sh("mkfifo go")
    server.call("start_process", name="job", command=(
        r"seq 100000; printf 'rea\033[1m'; cat go; echo dy; cat go; echo late; exit 5"))
    assert server.call("process_logs", name="job", until="100000\nrea")["matched"]
    page = server.call("process_logs", name="job", tail=2, until="ready", waitMs=50)
    assert (page["output"], page["matched"], page["more"]) == ("100000\nrea", False, False)
    waiting = [server.begin("process_logs", name="job", tail=1, until="ready"),
               server.begin("process_logs", name="job", cursor=page["cursor"], waitMs=LONG),
               server.begin("process_logs", name="job", tail=1, waitMs=LONG)]
    server.sh(": >go")
    assert [server.result(call)["output"] for call in waiting[:2]] == ["ready\n", "dy\n"]
    server.sh(": >go")
    assert server.result(waiting[2]).items() >= {"output": "late\n", "exitCode": 5}.items()


@pytest.mark.images("debian")
def test_pythons_output_appears_as_it_is_printed(cowfold):
    page = cowfold.mcp("--default-image", "debian").call(
        "start_process", name="job", until="up\n",
        command="python3 -c 'import time; print(\"up\"); time.sleep(600)'")
    assert page["matched"] and page["running"]


def test_a_wrong_port_names_those_that_listen(server):
    for port, address in [(9000, "127.0.0.1:"), (3000, "")]:
        server.call("start_process", name=f"web{port}", command=f"httpd -f -p {address}{port}",
                    port=port)
    refusal = server.refuse("start_process", name="job", command="sleep 600", port=8000, waitMs=50)
    assert "these ports do: 3000, 9000." in refusal["message"]


def test_a_killed_process_says_why(server):
    server.create(memoryLimitMb=128)
    assert "memory" in finish(server, "exec dd if=/dev/zero of=/dev/null bs=200M count=1")["killed"]
    assert "signal 9" in finish(server, "kill -9 $$")["killed"]
    snapshot = server.call("snapshot_sandbox")["snapshot"]
    for name in ("stopped", "restored"):
        server.call("start_process", name=name, command="sleep 600")
    server.call("stop_process", name="stopped")
    server.call("restore_sandbox", snapshot=snapshot)
    assert server.call("process_logs", name="stopped")["killed"] == "on request"
    assert "restored" in server.call("process_logs", name="restored", waitMs=LONG)["killed"]


def test_the_logs_of_commands_never_evict_a_named_one(server):
    finish(server, "echo precious")
    for _ in range(40):
        assert server.call("execute_command", command="head -c 33000 /dev/zero")["outputLog"]
    assert server.call("process_logs", name="job")["output"] == "precious\n"
