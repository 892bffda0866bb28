"""What a guest has written reaches the host: its output, and the files that it has closed."""

import os
import signal
from glob import glob

import pytest

from harness import as_identity, wait_until
from harness.projects import Project
from harness.runtime import on_gvisor

SIZE = 700_000


def test_one_large_write_comes_whole(cowfold):
    script = f"import sys; print('o' * {SIZE}); print('e' * {SIZE}, file=sys.stderr)"
    result = cowfold("run", *on_gvisor(cowfold), "host", "python3", "-u", "-c", script)
    assert (result.stdout.count("o"), result.stderr.count("e" * 1000)) == (SIZE, SIZE // 1000)


@as_identity("root", "user")
def test_any_user_can_open_the_streams_again(cowfold):
    result = cowfold("run", *on_gvisor(cowfold), "-u", "7", "busybox", "sh", "-c",
                     "echo out >/dev/stdout; echo err >/dev/stderr")
    assert result.stdout == "out\n" and result.stderr.endswith("err\n")


def test_streams_that_are_one_keep_their_order(cowfold):
    script = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    server = cowfold.mcp("--default-image", "busybox", *on_gvisor(cowfold))
    server.call("start_process", name="both", command=script)
    wait_until(lambda: server.call("process_logs", name="both", cursor=0)["output"]
               == "".join(f"{i}\n{i}\n" for i in range(1, 201)), "the lines come in order")


def test_a_writer_whose_reader_has_gone_gets_sigpipe(cowfold):
    process = cowfold.spawn("exec", cowfold.create(*on_gvisor(cowfold)), "yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("killed", [False, True])
def test_a_command_that_ends_before_its_output_is_read(cowfold, killed):
    """The guest's pipe is made to hold more than all of the host's buffers."""
    sandbox = cowfold.create(*on_gvisor(cowfold), image="host")
    script = f"""import fcntl, os
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(1, b'x' * {SIZE}); os.mkdir('/tmp/done')"""
    # With so small a pipe, cowfold never moves enough at once to widen its own.
    process = cowfold.spawn("exec", *["--timeout", "5s"] * killed, sandbox, "python3", "-c", script,
                            pipesize=4096)
    wait_until(lambda: cowfold.exec(sandbox, "ls /tmp; pidof python3; true") == "done\n",
               "it has ended")
    if killed:  # a later timeout of the same length shows that the first has passed
        cowfold("exec", "--timeout", "5s", sandbox, "sleep", "600", expect=124)
    out, _ = process.communicate(timeout=30)
    assert (process.returncode, len(out) == SIZE) == ((124, False) if killed else (0, True))


@as_identity("root", "user")
def test_sync_merges_a_closed_file_while_a_process_runs(cowfold):
    project = Project(cowfold, {"a": "1\n2\n3\n4\n"}).commit()
    sandbox = cowfold.create(*on_gvisor(cowfold), "--project", project)
    cowfold("exec", "-d", sandbox, "sleep", "600")
    cowfold.exec(sandbox, "echo 5 >>a")
    project.save("a", "one\n2\n3\n4\n")
    cowfold("sync", sandbox)
    assert cowfold.exec(sandbox, "cat a") == "one\n2\n3\n4\n5\n"


def test_the_host_can_run_what_a_command_wrote_to_a_bind(cowfold):
    project = Project(cowfold)
    sandbox = cowfold.create(*on_gvisor(cowfold), "-v", f"{project}:/out")
    cowfold.exec(sandbox, "printf '#!/bin/sh\\necho ran' >/out/made; chmod +x /out/made")
    assert project.sh("./made") == "ran\n"


def test_no_file_stays_open_on_the_host_wherever_gvisors_batch_of_closes_stood(cowfold, machine):
    """Fails with a runsc whose batch is larger than guest_push_closes fills."""
    project = Project(cowfold)
    sandbox = cowfold.create(*on_gvisor(cowfold), "-v", f"{project}:/out")
    (server,) = (each for each in machine.processes() if each.argv[:1] == ["runsc-gofer"])
    for count in range(1, 30, 5):
        cowfold.exec(sandbox, f"for name in $(seq {count}); do echo >/out/$name; done")
        held = map(os.path.realpath, glob(f"/proc/{server.pid}/fd/*"))
        assert [path for path in held if "/out/" in path] == []


@pytest.mark.parametrize("typed", ["word\n", "word"])
def test_a_late_reader_of_a_terminal_sees_the_end_of_piped_input(cowfold, typed):
    result = cowfold("run", *on_gvisor(cowfold), "-it", "busybox", "sh", "-c",
                     "sleep 0.3; tr w W; sleep 0.3; cat; echo $((6*7))", input=typed, timeout=8)
    assert "Word" in result.stdout and "42" in result.stdout
