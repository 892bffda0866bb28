"""One scenario, once, with one blow at one step, and the check that it left nothing."""

import contextlib
import errno
import json
import os
import re
import signal
import time
from itertools import takewhile
from typing import NamedTuple

from harness import SLOWDOWN, linux
from harness.runner import Cowfold, Result
from harness.session import BUILD, remove_tree
from harness.waiting import settled

QUIET = 0.5 * SLOWDOWN  # seconds: longer than a keeper puts off any work


class Step(NamedTuple):
    """The `nth` time that `process`, as tracer.c names it, makes the system call `call`."""

    process: str
    call: str
    nth: int


class Blow(NamedTuple):
    """When the step comes, fails it with `error`, such as "EIO", or kills the process `victim`."""

    step: Step = Step("-", "read", 0)
    victim: str = "-"
    error: str = ""


class TracedCowfold(Cowfold):
    """Within `with traced()`, the one command that starts is traced, with every live sandbox."""

    def __init__(self, machine, identity, blow):
        super().__init__(machine, identity)
        self.blow = blow
        self.log = machine.dir / "trace"
        self.tracer = []

    def argv(self, *args):
        """The tracer stays out of the test's cgroup, which on v2 a front must have to itself."""
        return [*self.tracer, *super().argv(*args)]

    @contextlib.contextmanager
    def traced(self):
        (process, call, nth), victim, error = self.blow
        live = [each for each in self.machine.processes() if each.comm.startswith("cowfold-")]
        workers = {each.pid for each in live for parent in live
                   if (parent.pid, parent.comm) == (each.parent, each.comm)}
        self.tracer = [*map(str, [BUILD / "tests/tracer", self.log, process,
                                  linux.syscall_numbers()[call], nth,
                                  getattr(errno, error) if error else victim,
                                  *(each.pid for each in live if each.pid not in workers), "--"])]
        try:
            yield
        finally:
            self.tracer = []
            self._end_tracer()

    def _end_tracer(self):
        """Work goes on after a front has exited, so this waits a moment for the blow."""
        deadline = time.monotonic() + QUIET
        while (tracers := self.machine.processes("tracer")) and time.monotonic() < deadline:
            time.sleep(0.002)
        for tracer in tracers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(tracer.pid, signal.SIGTERM)
        assert not settled(lambda: self.machine.processes("tracer"))
        assert "broken:" not in self.log.read_text(), self.log.read_text()

    def descriptors(self):
        """Counts those of the fronts, keepers and inits that are alive."""
        total = 0
        for process in self.machine.processes():
            with contextlib.suppress(OSError):
                if process.comm in ("cowfold", "cowfold-keeper", "cowfold-init"):
                    total += len(os.listdir(f"/proc/{process.pid}/fd"))
        return total

    def store_entries(self):
        return {str(path.relative_to(self.store))
                for pattern in ("*", "*/*") for path in self.store.glob(pattern)}

    def strays(self):
        """Returns what the store holds that no sandbox or snapshot accounts for."""
        records = ""
        for path in [*self.store.glob("sandboxes/*/record"), *self.store.glob("snapshots/*")]:
            with contextlib.suppress(OSError):
                text = path.read_text()
                records += text if path.name == "record" else str(json.loads(text)["sealed"])
        with contextlib.suppress(FileNotFoundError):
            return [entry for entry in self.store_entries()
                    if re.match(r"(tmp|trash)/|(.*/)?\.|sweep", entry)
                    or re.match("sealed/|sandboxes/|names/", entry)
                    and entry.split("/")[1] not in records]
        return ["the store is changing"]


class Trial:
    """After run(): `struck`, `error` (what went wrong, if anything) and the `scenario`."""

    def __init__(self, kind, machine, identity, blow=Blow(), reference=None):
        self.machine = machine
        self.cowfold = TracedCowfold(machine, identity, blow)
        self.scenario = kind(self.cowfold, reference and reference.scenario)
        self.reference = reference
        self.struck = self.error = None

    def run(self):
        try:
            with self.cowfold:
                self._play()
        except Exception as error:
            self.error = error
        self.struck = re.search("^struck(.*)", self.cowfold.log.read_text(), re.M)
        self._clear()
        return self

    def steps(self, about=""):
        """Of a trial with no blow: each step in order, with its process's comm at the time.

        `about` is a pattern for the call's name and the file that it is made on.
        """
        names = {number: name for name, number in linux.syscall_numbers().items()}
        rows = takewhile(lambda row: names[int(row[2])] != self.scenario.ends_at,
                         (line.split(" ", 4) for line in self.trace.splitlines()))
        return [(Step(process, names[int(call)], int(nth)), comm)
                for process, comm, call, nth, what in rows
                if re.search(about, f"{names[int(call)]} {what}")]

    def _play(self):
        cowfold, scenario = self.cowfold, self.scenario
        cowfold.log.write_text("")
        cowfold.load_images(*scenario.images)
        scenario.prepare()
        with cowfold.traced():
            scenario.act()
        self.trace = cowfold.log.read_text()

        # What a dying keeper still holds, a command must leave to the one after it.
        def after_next_command():
            cowfold("ls")
            return settled(cowfold.strays, timeout=0.2)

        strays = settled(after_next_command, timeout=2)
        assert not strays, f"left in the store: {strays}"
        if self.reference:
            most = self.reference.descriptors
            assert not settled(lambda: cowfold.descriptors() > most, timeout=2), "descriptors leak"
        else:
            self.descriptors = max(cowfold.descriptors(), scenario.descriptors)
        scenario.check()
        for sandbox in cowfold.store.glob("sandboxes/*"):
            cowfold("rm", "--force", sandbox.name)
        cowfold.wait_until_clean()

    def _clear(self):
        """Lets the next trial start afresh, whatever this one did."""
        settled(self.machine.kill_and_reap)
        for cgroup in reversed(self.machine.sandbox_cgroups()):
            cgroup.rmdir()
        remove_tree(self.cowfold.home)


def rehearse(kind, machine, identity):
    """Returns a trial with no blow, which the others are compared with."""
    with Cowfold(machine, identity) as cowfold:
        cowfold.delegate_cgroups()
    trial = Trial(kind, machine, identity).run()
    if trial.error:
        raise trial.error
    return trial


def campaign(reference, blows):
    """Runs a trial for each blow. Returns those that struck, and a line for each that went ill."""
    struck, failures = [], []
    for blow in blows:
        trial = Trial(type(reference.scenario), reference.machine, reference.cowfold.identity, blow,
                      reference).run()
        if trial.struck:
            struck.append(blow)
        if trial.error:
            where = trial.struck[1] if trial.struck else " (not reached)"
            outcome = trial.scenario.outcome
            said = (outcome.code, outcome.stderr) if isinstance(outcome, Result) else outcome
            failures.append(f"{' '.join(map(str, blow.step))} {blow.error or blow.victim}{where}: "
                            f"{str(trial.error)[:500]}\n    after {said!r:.400}")
    return struck, failures
