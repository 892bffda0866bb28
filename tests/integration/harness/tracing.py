"""Watching, or holding up, the system calls of cowfold's processes."""

import contextlib
import os
import re
import signal
import subprocess

from .waiting import wait_until


def calls_of(cowfold, calls, *args):
    """Runs a command, and returns those calls of all its processes."""
    trace, plain = cowfold.machine.dir / "trace", cowfold.argv
    cowfold.argv = lambda *words: ["strace", "--seccomp-bpf", "-fo", trace, "-e", calls,
                                   *plain(*words)]
    try:
        cowfold(*args, env={"LSAN_OPTIONS": "detect_leaks=0"})
    finally:
        cowfold.argv = plain
    return trace.read_text()


@contextlib.contextmanager
def traced(machine, calls, *options, comm="cowfold-keeper"):
    """Yields the file in which strace notes those calls of that process and of its children, each
    after the pid that made it."""
    # A worker has the same name, and the keeper for its parent.
    (process,) = wait_until(lambda: len(found := machine.processes(comm)) == 1 and found,
                            f"there is one {comm}")
    log = machine.dir / "trace"
    tracer = subprocess.Popen(["strace", "-fyo", log, "-p", str(process.pid),
                               "-e", f"trace={calls}", *options], stderr=subprocess.PIPE)
    try:
        assert b"attached" in tracer.stderr.readline()
        yield log
    finally:
        tracer.terminate()
        tracer.communicate()


@contextlib.contextmanager
def stopped_at(machine, call, start):
    """Calls start(), and yields its result once a worker has been stopped at its first `call`."""
    with traced(machine, call, "-e", f"inject={call}:signal=STOP:when=1") as log:
        started = start()
        worker = wait_until(lambda: re.search(r"^(\d+) +--- stopped", log.read_text(), re.M),
                            f"a worker calls {call}")
    try:
        yield started
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(worker[1]), signal.SIGCONT)
