"""-i and -t, from a real terminal."""

import os
import signal
import termios

import pytest

from harness import as_identity, every_identity, wait_until
from harness.terminal import Terminal, shell


@every_identity
def test_a_shell_has_its_own_terminal_with_size_and_job_control(cowfold, machine):
    terminal = shell(cowfold, "run", "busybox")
    terminal.type("stty size; tty; stat -L -c dev=%d /dev/stdin\r")
    terminal.expect("30 100\r\n/dev/pts/0\r\ndev=")
    assert int(terminal.expect("\r\n")) != os.fstat(terminal.slave).st_dev
    terminal.type("sh -c 'trap \"stty size\" WINCH; sleep 600 & wait; exec sleep 601'\r")
    wait_until(lambda: machine.running("sleep", "600"), "the trap is set")
    terminal.resize(50, 132)
    terminal.expect("50 132")
    wait_until(lambda: machine.running("sleep", "601"), "the job runs")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\r")
    terminal.expect("fg\r\n")
    terminal.expect("\r\n")
    wait_until(lambda: terminal.type("\x03") or not machine.running("sleep", "601"), "Ctrl-C acts")
    terminal.type("echo status=$?; exit 9\r")
    terminal.expect("status=130")
    assert terminal.wait() == 9


@as_identity("root", "user")
def test_vi_edits_a_file_through_exec(cowfold):
    sandbox = cowfold.create("-u", "1000")
    terminal = Terminal(cowfold, "exec", "-it", sandbox, "vi", "note")
    terminal.expect("\x1b[30;1H")
    terminal.type("ione\rtwo")
    terminal.expect("I note [Modified]")
    terminal.type("\x1b")
    terminal.expect("- note [Modified]")
    terminal.type(":wq\r")
    assert terminal.wait() == 0
    assert cowfold.exec(sandbox, "cat note") == "one\ntwo\n"


@pytest.mark.parametrize("flags", [[], ["-i"], ["-t"], ["-it"]])
def test_ctrl_c_ends_a_whole_pipeline(cowfold, machine, flags):
    sandbox = cowfold.create()
    terminal = Terminal(cowfold, "exec", *flags, sandbox, "sh", "-c", "sleep 600 | sleep 601")
    wait_until(lambda: machine.running("sleep", "600") and machine.running("sleep", "601"), "runs")
    terminal.type("\x03")
    assert terminal.wait() == 130
    wait_until(lambda: not machine.processes("sleep"), "the pipeline has gone")


@pytest.mark.parametrize("key, name", [("\x03", "INT"), ("\x1c", "QUIT"), ("\x1a", "TSTP")])
def test_a_signal_key_overtakes_and_discards_unread_lines(cowfold, key, name):
    script = f"""import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}]); print("ready")
signal.sigwait([signal.SIG{name}]); print("caught"); print("read", input()[-4:])"""
    terminal = Terminal(cowfold, "run", "-it", "host", "python3", "-c", script)
    terminal.expect("ready")
    terminal.type("one\rtwo\r")
    terminal.expect("one")
    terminal.type(f"three\r{key}")
    terminal.expect("caught")
    terminal.type("next\r")
    terminal.expect("read next")
    assert terminal.wait() == 0


def test_without_t_the_command_never_holds_our_terminal(cowfold):
    script = "test -t 0 || test -t 1 || test -t 2 || (: < /dev/tty) || tr a-z A-Z"
    terminal = Terminal(cowfold, "run", "-i", "busybox", "sh", "-c", script)
    terminal.type("typed\r\x04")
    terminal.expect("TYPED")
    assert terminal.wait() == 0


@pytest.mark.parametrize("ending, code", [("signal", 143), ("timeout", 124), ("rm", 137)])
def test_the_terminal_is_restored_however_the_command_ends(cowfold, ending, code):
    timeout = ["--timeout", "500ms"] if ending == "timeout" else []
    terminal = Terminal(cowfold, "run", "-it", "--name", "box", *timeout, "busybox", "sh", "-c",
                        "echo ready; exec sleep 600")
    terminal.expect("ready")
    assert termios.tcgetattr(terminal.slave) != terminal.before
    if ending == "signal":
        terminal.process.send_signal(signal.SIGTERM)
    elif ending == "rm":
        cowfold("rm", "box")
    assert terminal.wait() == code


def test_closing_the_terminal_hangs_up_the_shell(cowfold):
    terminal = shell(cowfold, "run", "busybox")
    terminal.hang_up()
    terminal.process.wait(20)
    cowfold.wait_until_clean()


def test_a_terminal_loses_no_output_and_no_input(cowfold):
    lines = cowfold("run", "-t", "busybox", "seq", "50000").stdout.split("\r\n")
    assert lines == [*map(str, range(1, 50001)), ""]
    counted = cowfold.sh("wc -c > /tmp/n; echo; cat /tmp/n", "-it", input="line\n" * 20000 + "end")
    assert counted.split()[-1] == "100003"


@pytest.mark.parametrize("flags", [[], ["-t"]])
def test_a_reader_that_has_had_enough_ends_the_command(cowfold, flags):
    process = cowfold.spawn("exec", *flags, cowfold.create(), "yes")
    assert process.stdout.read(1) == b"y"
    process.stdout.close()
    assert process.wait(20) in (128 + signal.SIGPIPE, 128 + signal.SIGHUP)
    assert process.stderr.read() == b""


def test_output_that_cannot_be_written_is_a_failure(cowfold):
    with open("/dev/full", "wb") as full:
        assert "No space" in cowfold.refuse("run", "busybox", "echo", "x", stdout=full, expect=125)


def test_without_i_the_keyboard_is_left_alone(cowfold):
    terminal = Terminal(cowfold, "run", "-t", "busybox", "sh", "-c", "echo ready; sleep 0.2")
    terminal.type("for the shell\r")
    terminal.expect("ready")
    assert termios.tcgetattr(terminal.slave) == terminal.before
    assert terminal.wait() == 0 and os.read(terminal.slave, 100) == b"for the shell\n"


def test_errors_that_cannot_be_written_fail_the_run(cowfold):
    with open("/dev/full", "wb") as full:
        cowfold("run", "busybox", "sh", "-c", "echo lost >&2", stderr=full, expect=125)


def test_input_that_the_host_cuts_short_fails_the_run(cowfold):
    box, plain = cowfold.create(), cowfold.argv
    cowfold.argv = lambda *words: ["strace", "-o", "/dev/null", "-e", "splice",
                                   "-e", "inject=splice:error=ENOMEM:when=1", *plain(*words)]
    said = cowfold.refuse("exec", "-i", box, "cat", input="data", expect=125,
                          env={"LSAN_OPTIONS": "detect_leaks=0"})
    cowfold.argv = plain
    assert "all of its input" in said
