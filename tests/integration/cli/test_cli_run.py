"""`cowfold run`: streams, exit codes, and the Process and Hardening options."""

import contextlib
import random
import signal
import subprocess
import time

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until
from harness.runner import Cowfold


@every_identity
def test_runs_as_root_inside_and_keeps_nothing(cowfold):
    script = "id -u; id -g; pwd; cat /mark 2>/dev/null; echo x >/mark && rm /bin/vi"
    assert cowfold.sh(script) == "0\n0\n/\n"
    assert cowfold.sh(script) == "0\n0\n/\n"
    cowfold.wait_until_clean()


def test_streams_stay_apart(cowfold):
    result = cowfold("run", "busybox", "sh", "-c", "echo out; echo err >&2")
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


@every_identity
def test_streams_can_be_reopened_by_name(cowfold):
    script = "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr"
    result = cowfold("run", "-i", "busybox", "sh", "-c", script, input="in\n")
    assert result.stdout == "in\n" and result.stderr.endswith("err\n")


def test_large_binary_data_passes_both_ways(cowfold):
    data = random.Random(1).randbytes(4 << 20)
    assert cowfold("run", "-i", "busybox", "cat", input=data).raw == data


def test_streams_may_be_files(cowfold, tmp_path):
    (tmp_path / "in").write_text("from a file\n")
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        cowfold("run", "-i", "busybox", "cat", stdin=source, stdout=sink)
    assert (tmp_path / "out").read_text() == "from a file\n"


def test_stdin_is_empty_unless_asked_for(cowfold):
    assert cowfold.sh("cat", input="unread") == ""


def test_unread_input_does_not_hold_the_exit(cowfold):
    assert cowfold.spawn("run", "-i", "busybox", "true").wait(10 * SLOWDOWN) == 0


def test_arguments_stay_text(cowfold):
    words = ["a b", "", "$(id)", "*", "--help", "-e", "--", "'\"", "line\nbreak", "é"]
    printed = cowfold("run", "busybox", "printf", r"%s\0", *words).stdout
    assert printed.split("\0")[:-1] == words


@pytest.mark.parametrize("script, code", [
    ("exit 3", 3), ("exit 255", 255), ("kill -TERM $$", 143), ("kill -KILL $$", 137),
])
def test_exit_status(cowfold, script, code):
    assert cowfold("run", "busybox", "sh", "-c", script, expect=None).code == code


@pytest.mark.parametrize("command, code", [
    ("no-such-command", 127), ("/no/such/file", 127), ("/etc/passwd", 126), ("/etc", 126),
])
def test_command_that_cannot_start(cowfold, command, code):
    assert command in cowfold.refuse("run", "busybox", command, expect=code)


@pytest.mark.parametrize("timeout", ["0.4", "400ms", "400MS"])
def test_timeout_keeps_output_and_exits_124(cowfold, timeout):
    start = time.monotonic()
    assert cowfold.sh("echo begun; sleep 60", "--timeout", timeout, expect=124) == "begun\n"
    assert 0.4 <= time.monotonic() - start < 5 * SLOWDOWN


def test_background_children_end_with_the_run(cowfold):
    assert cowfold.sh("sleep 600 & setsid sleep 600 & echo done", "--rm") == "done\n"
    cowfold.wait_until_clean()


def test_a_closed_reader_ends_the_run(cowfold):
    process = cowfold.spawn("run", "busybox", "yes")
    assert process.stdout.read(2) == b"y\n"
    process.stdout.close()
    assert process.wait(10 * SLOWDOWN) in (128 + signal.SIGPIPE, -signal.SIGPIPE)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_signals_reach_the_command(cowfold, machine, name):
    script = f"trap 'echo caught; exit 7' {name}; sleep 600 & wait"
    process = cowfold.spawn("run", "busybox", "sh", "-c", script)
    wait_until(lambda: machine.running("sleep", "600"), "the trap is set")
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.communicate(timeout=10 * SLOWDOWN)[0] == b"caught\n"
    assert process.returncode == 7


def environment(cowfold, *options, **call):
    lines = cowfold("run", *options, "busybox", "env", **call).stdout.split("\n")[:-1]
    assert len({line.split("=")[0] for line in lines}) == len(lines), "a name is set twice"
    return dict(line.split("=", 1) for line in lines)


def test_env_options(cowfold):
    found = environment(cowfold, "-e", "A=1", "--env", "B=x=y $A", "--env=A=2", "-e", "EMPTY=",
                        "-e", "PASSED", "-e", "UNSET", env={"PASSED": "yes", "PRIVATE": "no"})
    assert found.items() >= {"A": "2", "B": "x=y $A", "EMPTY": "", "PASSED": "yes"}.items()
    assert found["HOME"] == "/root"
    assert not found.keys() & {"UNSET", "PRIVATE", "COWFOLD_STORE"}


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "windows"])
def test_env_file(cowfold, tmp_path, start, end):
    lines = ["A=1", "", "# a comment", "  B=two words", "PASSED", "C=file", "D=unterminated"]
    (tmp_path / "env").write_bytes((start + end.join(lines)).encode())
    found = environment(cowfold, "-e", "C=flag", "--env-file", tmp_path / "env",
                        env={"PASSED": "yes"})
    expected = {"A": "1", "B": "two words", "PASSED": "yes", "C": "flag", "D": "unterminated"}
    assert found.items() >= expected.items()


@pytest.mark.parametrize("directory", ["/tmp", "/not/there/yet"])
def test_workdir(cowfold, directory):
    assert cowfold.sh("pwd", "-w", directory) == directory + "\n"


@as_identity("root", "user")
def test_user(cowfold):
    for user, ids in [("nobody", "65534 65534"), ("1234", "1234 0"), ("12:34", "12 34"),
                      ("nobody:tty", "65534 5")]:
        script = "echo $(id -u) $(id -g); touch /bin/x 2>/dev/null || echo denied >/dev/stdout"
        assert cowfold.sh(script, "-u", user) == f"{ids}\ndenied\n"


@as_identity("root", "user")
def test_files_can_belong_to_other_ids(cowfold):
    script = "mkdir /d; touch /d/f; chown -R 1000:2000 /d; chmod 0 /d; stat -c %u:%g /d/f"
    assert cowfold.sh(script) == "1000:2000\n"
    cowfold.wait_until_clean()


@as_identity("single")
def test_another_user_needs_a_subuid_range(cowfold):
    assert "subuid" in cowfold.refuse("run", "-u", "nobody", "busybox", "id", expect=125)


def test_commands_are_found_as_a_shell_finds_them(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "mkdir /a /b; touch /a/job /a/data; echo 'echo $0 $1' >/b/job; "
                          "cp /b/job here; chmod +x /b/job here")

    def run(name, expect=0):
        return cowfold("exec", "-e", "PATH=/none:/etc/passwd:/a:/b:", sandbox, name, "word",
                       expect=expect).stdout

    assert run("job") == "/b/job word\n"
    assert run("here") == "here word\n"
    run("data", expect=126)
    run("absent", expect=127)


@every_identity
def test_a_command_has_its_callers_processors_and_scheduling(cowfold):
    script = "busybox taskset -p $$ | cut -d: -f2; cut -d ' ' -f 19,41 /proc/self/stat"
    assert cowfold.sh(script) == subprocess.check_output(script, shell=True, text=True)


def test_terminal(cowfold):
    assert cowfold.sh("test -t 0 || test -t 1 || echo none") == "none\n"
    script = "test -t 0 && test -t 1 && test -t 2 && tty >/dev/tty; exit 4"
    assert cowfold.sh(script, "-t", expect=4) == "/dev/pts/0\r\n"


def test_terminal_takes_input(cowfold):
    assert "got:hi" in cowfold.sh("read line; echo got:$line", "-it", input="hi\n")


def test_cap_drop(cowfold):
    def bounding(*options):
        return int(cowfold.sh("grep CapBnd /proc/self/status", *options).split()[1], 16)

    chown, kill = 1 << 0, 1 << 5
    assert bounding() - bounding("--cap-drop", "chown", "--cap-drop", "CAP_KILL") == chown | kill
    assert bounding("--cap-drop", "ALL") == 0
    assert cowfold.sh("chown 1 /tmp 2>&1", "--cap-drop", "ALL", expect=1).endswith("permitted\n")


def test_user_can_be_chosen_with_no_capabilities(cowfold):
    assert cowfold.sh("id -u", "--cap-drop", "ALL", "-u", "nobody") == "65534\n"


@every_identity
def test_read_only(cowfold):
    script = "touch /x /etc/x 2>&1; echo fine >/dev/null && echo fine >/dev/shm/x"
    assert cowfold.sh(script, "--read-only").count("Read-only file system") == 2


@as_identity("root", "user")
@pytest.mark.images()
@pytest.mark.parametrize("name", ["long" * 40, "a,b:c=d \\e"], ids=["long", "punctuation"])
def test_awkward_store_paths(cowfold, machine, identity, name):
    with Cowfold(machine, identity, cowfold.home / name) as other:
        other.load_images("busybox")
        assert other.exec(other.create(), "echo hi") == "hi\n"


@every_identity
def test_an_unusual_caller(cowfold):
    """A closed umask and an ignored SIGCHLD must not reach the sandbox or upset the launch."""
    def unusual():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    script = "umask; stat -c %a / /dev /etc/hosts; exit 3"
    assert cowfold.sh(script, umask=0o077, preexec_fn=unusual, expect=3) == "0022\n755\n755\n644\n"


@every_identity
def test_many_runs_at_once(cowfold):
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(cowfold.spawn("run", "busybox", "echo", n)) for n in range(12)]
        assert [run.stdout.read() for run in runs] == [b"%d\n" % n for n in range(12)]
        assert [run.wait(30 * SLOWDOWN) for run in runs] == [0] * 12
