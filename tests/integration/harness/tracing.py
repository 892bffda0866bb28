"""Watching, or holding up, the system calls of a sandbox's keeper and its workers."""

import contextlib
import os
import re
import signal
import subprocess

from .waiting import wait_until


@contextlib.contextmanager
def traced(machine, calls, *options):
    """Yields the file in which strace notes those calls, each after the pid that made it."""
    # A worker has the same name, and the keeper for its parent.
    keepers = wait_until(lambda: len(found := machine.processes("cowfold-keeper")) == 1 and found,
                         "the keeper has no worker")
    log = machine.dir / "trace"
    tracer = subprocess.Popen(["strace", "-fyo", log, "-p", str(keepers[0].pid),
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
