"""A main process: run -d, exec -d, logs, wait, start, stop, kill and port, and health checks."""

import json
import os
import signal
import socket
import urllib.request

import pytest

from harness import as_identity, every_identity, wait_until
from harness.archives import busybox_layer, oci_archive

MS = 1_000_000
POLITE = "trap 'echo got {0}; exit 7' {0}; echo ready; while :; do sleep 0.02; done"
DEAF = "trap '' TERM; echo ready; while :; do sleep 0.02; done"


def serve(cowfold, script, *options, image="busybox", name="svc", **call):
    return cowfold("run", "-d", "--name", name, *options, image, "sh", "-c", script, **call)


def await_log(cowfold, text, *process):
    wait_until(lambda: text in cowfold("logs", "svc", *process).stdout, f"the log has {text!r}")


def store_image(cowfold, **config):
    archive = oci_archive(cowfold.home / "image.tar", [busybox_layer()], config=config)
    cowfold("image", "import", archive, "own")


def main_state(cowfold):
    (path,) = cowfold.store.glob("sandboxes/*/main")
    return json.loads(path.read_text())


def keeper_of(cowfold, sandbox):
    with socket.socket(socket.AF_UNIX) as client:
        directory = os.open(cowfold.store / "sandboxes" / sandbox, os.O_PATH)
        client.connect(f"/proc/self/fd/{directory}/socket")
        os.close(directory)
        return client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)


@every_identity
def test_a_run_outlives_its_command_line_and_keeps_what_it_left(cowfold):
    script = "echo out; echo err >&2; until test -e /go; do sleep 0.01; done; echo x >>/f; exit 3"
    sandbox = serve(cowfold, script).stdout.strip()
    waiter, follower = cowfold.spawn("wait", "svc"), cowfold.spawn("logs", "-f", sandbox[:8])
    cowfold("exec", "-d", "svc", "touch", "/go")
    assert waiter.communicate()[0] == b"3\n" and follower.communicate()[0] == b"out\nerr\n"
    assert cowfold("inspect", "svc").json()["status"] == "stopped"
    wait_until(lambda: not cowfold.machine.processes(), "no process is left")
    assert cowfold("wait", "svc", "svc").stdout == "3\n3\n"

    assert cowfold("start", "--attach", "svc", expect=3).stdout == "out\nerr\n"
    assert cowfold("logs", "svc").stdout == "out\nerr\n" * 2
    looked = cowfold("exec", "svc", "cat", "/f")
    assert looked.stdout == "x\nx\n" and "exited with status 3" in looked.stderr
    assert cowfold("wait", "svc").stdout == "3\n"
    assert cowfold("start", "svc").stdout == "svc\n" and cowfold("wait", "svc").stdout == "3\n"
    assert cowfold("logs", "svc").stdout == "out\nerr\n" * 3


def test_a_sandbox_that_was_started_for_its_files_stops_again(cowfold):
    serve(cowfold, "echo kept > /f")
    cowfold("wait", "svc")
    cowfold("cp", "svc:/f", "f")
    assert (cowfold.home / "f").read_text() == "kept\n"
    wait_until(lambda: not cowfold.machine.processes(), "the keeper has gone", timeout=20)
    assert cowfold("logs", "svc").stdout == ""


@as_identity("root", "user")
def test_rm_leaves_nothing_and_a_follower_still_reads_the_end(cowfold):
    serve(cowfold, POLITE.format("TERM"), "--rm")
    follower = cowfold.spawn("logs", "-f", "svc")
    assert follower.stdout.readline() == b"ready\n"
    assert "would be removed" in cowfold.refuse("restart", "svc")
    cowfold("stop", "svc")
    assert cowfold("ls", "-q").stdout == "" and follower.communicate()[0] == b"got TERM\n"
    serve(cowfold, "true", "--rm")
    cowfold.wait_until_clean()


@pytest.mark.parametrize("removed", [False, True])
def test_a_killed_keeper_ends_the_wait(cowfold, removed):
    sandbox = serve(cowfold, "sleep 600", "--health-cmd=true", "--wait", f"--rm={removed}")
    os.kill(keeper_of(cowfold, sandbox.stdout.strip()), signal.SIGKILL)
    wait_until(lambda: not cowfold.machine.processes(), "the sandbox has died")
    assert cowfold("wait", "svc", expect=int(removed)).stdout == ("" if removed else "137\n")
    assert bool(cowfold("ls", "-q").stdout) is not removed


def test_stop_signals_then_waits_then_kills(cowfold):
    store_image(cowfold, StopSignal="SIGUSR1")
    for script, made, stopped, code in [
            (POLITE.format("USR1"), [], [], 7),
            (POLITE.format("HUP"), ["--stop-signal", "hup"], [], 7),
            (POLITE.format("USR2"), [], ["-s", "12"], 7),
            (POLITE.format("USR1"), [], ["-t", "0"], 137),
            (DEAF, ["--stop-signal=TERM", "--stop-timeout=100ms"], [], 137),
            (DEAF, ["--stop-signal=TERM", "--stop-timeout=1h"], ["--time", "100ms"], 137)]:
        serve(cowfold, script, *made, image="own")
        await_log(cowfold, "ready")
        cowfold("stop", *stopped, "svc")
        assert cowfold("wait", "svc").stdout == f"{code}\n", (script, made, stopped)
        cowfold("rm", "svc")


def test_the_images_settings_outlast_the_image(cowfold):
    store_image(cowfold, StopSignal="SIGUSR1", WorkingDir="/srv",
                Cmd=["sh", "-c", "pwd; " + POLITE.format("USR1")])
    cowfold.create("--name", "svc", image="own")
    cowfold("rmi", "own")
    assert cowfold("logs", "svc").stdout == ""
    assert "has not been started" in cowfold.refuse("wait", "svc")
    cowfold("start", "svc", "svc")
    await_log(cowfold, "ready")
    cowfold("restart", "svc")
    await_log(cowfold, "/srv\nready\ngot USR1\n/srv\nready\n")


def test_kill(cowfold):
    serve(cowfold, "trap 'echo hup' HUP; " + DEAF, "--stop-timeout=1h")
    await_log(cowfold, "ready")
    assert cowfold("kill", "-s", "SIGHUP", "svc").stdout == "svc\n"
    await_log(cowfold, "hup")
    assert "no signal 'HOP'" in cowfold.refuse("kill", "-s", "HOP", "svc")
    cowfold("kill", "svc")
    assert cowfold("wait", "svc").stdout == "137\n"
    assert "not running" in cowfold.refuse("kill", "svc")


def test_a_sandbox_with_no_main_process(cowfold):
    cowfold.create("--name", "box")
    for command in [["wait"], ["logs"], ["kill", "-s", "TERM"], ["start", "-a"]]:
        assert "no main process" in cowfold.refuse(*command, "box")
    for command, status in [("kill", "stopped"), ("start", "running")]:
        cowfold(command, "box")
        assert cowfold("inspect", "box").json()["status"] == status
    cowfold("create", "--name", "job", "busybox", "sh", "-c", "echo $0", "--name")
    assert cowfold("start", "-a", "job").stdout == "--name\n"


@as_identity("root", "user")
def test_a_command_that_cannot_start_fails_at_once_and_leaves_nothing(cowfold):
    for arguments, code, text in [(["busybox", "nope"], 127, "cannot run 'nope'"),
                                  (["--rm", "busybox", "/etc"], 126, "cannot run '/etc'"),
                                  (["-u", "who", "busybox", "true"], 125, "no such user"),
                                  (["--stop-signal=X", "busybox"], 125, "no signal"),
                                  (["--stop-timeout=soon", "busybox"], 125, "--stop-timeout"),
                                  (["--report=r", "busybox"], 125, "--report")]:
        assert text in cowfold.refuse("run", "-d", *arguments, expect=code)
    assert "run -d" in cowfold.refuse("run", "--wait", "busybox", "true", expect=125)
    cowfold.wait_until_clean()


def test_exec_detached(cowfold):
    store_image(cowfold, WorkingDir="/srv")
    cowfold("run", "-dit", "--name", "svc", "own", "sh")
    name = cowfold("exec", "-d", "-e", "A=1", "svc", "sh", "-c", "echo $A $PWD; sleep 600").stderr
    await_log(cowfold, "1 /srv\n", name.split("`")[1].split()[-1])
    assert "cannot run 'nope'" in cowfold.refuse("exec", "-d", "svc", "nope", expect=127)
    name = cowfold("exec", "-d", "--timeout=50ms", "svc", "sleep", "600").stderr
    cowfold("logs", "-f", "svc", name.split("`")[1].split()[-1])
    assert cowfold("stats", "--json").json()[0]["processes"] >= 2


def test_a_timeout_ends_the_main_process(cowfold):
    serve(cowfold, "sleep 600", "--timeout", "50ms")
    assert cowfold("wait", "svc").stdout == "124\n"


def test_tail(cowfold):
    serve(cowfold, "seq 3; echo; printf last")
    cowfold("wait", "svc")
    whole = "1\n2\n3\n\nlast"
    for tail, text in [(0, ""), (1, "last"), (3, "3\n\nlast"), (9, whole), ("all", whole)]:
        assert cowfold("logs", "--tail", tail, "svc").stdout == text
    timed = cowfold("logs", "-t", "svc")
    assert timed.stdout == whole and "no effect" in timed.stderr
    assert "--tail" in cowfold.refuse("logs", "-n", "few", "svc")


def test_other_processes_neither_take_nor_evict_the_main_log(cowfold, server):
    serve(cowfold, "echo mine")
    cowfold("wait", "svc")
    server.create(name="svc")
    refusal = server.refuse("start_process", name="main-process", command="true")
    assert "cowfold's own" in refusal["message"]
    for _ in range(40):
        cowfold("exec", "-d", "svc", "true")
    assert cowfold("logs", "svc").stdout == "mine\n"


@as_identity("root", "user")
def test_port_and_a_wait_that_does_not_sit_out_the_interval(cowfold):
    serve(cowfold, "echo hi > index.html; exec httpd -f -p 80", "-p", "80", "--wait",
          "--health-cmd", "wget -qO- http://127.0.0.1/", "--health-interval", "1h")
    address = cowfold("port", "svc", "80/tcp").stdout.strip()
    assert cowfold("port", "svc").stdout == f"80/tcp -> {address}\n"
    assert urllib.request.urlopen(f"http://{address}/").read() == b"hi\n"
    assert "not published" in cowfold.refuse("port", "svc", "8")


def test_wait_fails_early_with_the_last_output(cowfold):
    failing = ["--wait", "--health-cmd", "echo no answer; exit 1"]
    result = serve(cowfold, r"seq 99; printf 'FATAL \033[2J\n'; exit 4", *failing, "--rm",
                   "--health-interval=1h", expect=125)
    assert "exited with status 4" in result.stderr and "| FATAL \\x1b" in result.stderr
    assert "| 99\n" in result.stderr and "| 1\n" not in result.stderr

    result = serve(cowfold, "sleep 600", *failing, "--health-interval=20ms", name="a", expect=125)
    assert "unhealthy" in result.stderr and "| no answer" in result.stderr
    assert cowfold("exec", result.stdout.strip(), "echo", "there").stdout == "there\n"

    result = serve(cowfold, "sleep 600", *failing, "--health-interval=10ms", "--health-retries=1",
                   "--health-start-period=1h", "--wait-timeout=300ms", name="b", expect=125)
    assert "not healthy yet" in result.stderr


def test_extra_checks_cannot_fail_a_service(cowfold):
    check = "echo >> /tries; test $(wc -l < /tries) -ge 5"
    serve(cowfold, "sleep 600", "--wait", "--health-cmd", check, "--health-retries=1",
          "--health-interval=1h")


def test_extra_checks_wait_for_an_exposed_port(cowfold):
    """As a database's image does, it first answers on a private socket, and only then serves."""
    store_image(cowfold, ExposedPorts={"80/tcp": {}, "53/udp": {}},
                Healthcheck={"Test": ["CMD", "true"], "Interval": 3_600_000 * MS})
    serve(cowfold, "sleep 0.5; touch /serving; exec httpd -f -p 80", "--wait", image="own")
    cowfold("exec", "svc", "test", "-e", "/serving")


def test_health_follows_the_images_check(cowfold):
    check = "test ! -e /sick || exec sleep 600"
    store_image(cowfold, Healthcheck={"Test": ["CMD-SHELL", check], "Interval": 20 * MS,
                                      "Timeout": 300 * MS, "Retries": 2})
    serve(cowfold, "exec tail -f /dev/null", image="own")
    for script, health in [(":", "healthy"), (": >/sick", "unhealthy"), ("rm /sick", "healthy")]:
        cowfold.exec("svc", script)
        wait_until(lambda: main_state(cowfold)["health"] == health, f"it is {health}")
    assert cowfold.exec("svc", "pidof sleep || :") == ""
    result = serve(cowfold, "sleep 600", "--no-healthcheck", "--wait", image="own", name="other")
    assert "no health check" in result.stderr


def test_a_damaged_record_is_not_taken_for_one_with_no_main_process(cowfold):
    sandbox = serve(cowfold, "sleep 600").stdout.strip()
    record = cowfold.store / "sandboxes" / sandbox / "record"
    whole = record.read_bytes()
    record.write_text("{")
    for command in "start", "restart", "wait":
        assert "record" in cowfold.refuse(command, sandbox)
    cowfold("stop", sandbox)
    record.write_bytes(whole)
