"""Takes interleaved samples and prints them. A contender that fails ends the benchmark."""

import contextlib
import gc
import json
import math
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
import traceback

from harness.identity import IDENTITIES
from harness.runner import Cowfold


def timed(function, *args, **options):
    """Returns the milliseconds that a call takes."""
    start = time.perf_counter()
    function(*args, **options)
    return (time.perf_counter() - start) * 1000


def spawn(argv, env=None, streams=None):
    """Starts a program with no shell or wrapper. `streams` maps its descriptors to ours."""
    actions = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    actions += [(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in (streams or {}).items()]
    return os.posix_spawn(argv[0], argv, env or {}, file_actions=actions)


def wait(pid, what):
    if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise RuntimeError(f"{what} exited {code}")


def command(program, *args, env=None):
    """Returns a contender that times a whole process, which must exit 0."""
    argv = [shutil.which(program) or sys.exit(f"{program} is missing: run `make setup bench`"),
            *args]
    argv = list(map(str, argv))
    return lambda: timed(lambda: wait(spawn(argv, env), argv))


def figure(value):
    """Formats a number to three significant digits, or whole if it has more."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


class Bench(contextlib.ExitStack):
    """What a topic is given. `machine` is a harness.machine.Machine."""

    def __init__(self, machine, quick):
        super().__init__()
        self.machine = machine
        self.quick = quick
        self.tables = self.enter_context(tempfile.TemporaryFile("a+"))  # run_as's child adds too

    def cowfold(self, *images, identity="root"):
        """Returns a harness.runner.Cowfold whose store holds these fixture images."""
        runner = self.enter_context(Cowfold(self.machine, IDENTITIES[identity]))
        runner.load_images(*images)
        return runner

    def sample(self, contenders, rounds, warmup=1, pause=0):
        """Returns {name: samples}. A contender checks its own success and returns one sample.

        Each round calls every contender once, in a shuffled order, so that noise and the wake
        of a neighbour fall on all alike. `pause` is the seconds of rest before each call.
        """
        rounds = math.ceil(rounds / 10) if self.quick else rounds
        samples = {name: [] for name in contenders}
        order = random.Random(0)
        gc.disable()
        for _ in range(warmup + rounds):
            for name in order.sample(list(contenders), len(contenders)):
                time.sleep(pause)
                samples[name].append(contenders[name]())
        gc.enable()
        return {name: values[warmup:] for name, values in samples.items()}

    def compare(self, title, contenders, rounds, unit="ms", **options):
        """Samples and reports. Name cowfold first: the ratios are to the first contender."""
        self.report(title, self.sample(contenders, rounds, **options), unit)

    def report(self, title, samples, unit="ms"):
        """Prints {name: samples}. For a rate (a unit ending in /s), p99 is the slow tail too."""
        print(f"\n{title}\n  {unit:<40}{'median':>10}{'p99':>10}{'ratio':>10}{'n':>7}")
        medians = {name: statistics.median(values) for name, values in samples.items()}
        print(json.dumps([title, medians]), file=self.tables, flush=True)
        first = next(iter(medians.values()))
        for name, values in samples.items():
            ranked = sorted(values, reverse=unit.endswith("/s"))
            median, tail = medians[name], ranked[math.ceil(len(ranked) * 0.99) - 1]
            print(f"  {name:<40}{figure(median):>10}{figure(tail):>10}"
                  f"{figure(median / first):>10}{len(ranked):>7}", flush=True)

    def medians(self):
        """Returns the title and {name: median} of each report so far."""
        self.tables.seek(0)
        return [json.loads(line) for line in self.tables]

    def run_as(self, cowfold, function):
        """Calls `function` in a child with that runner's identity, so that no wrapper is timed."""
        sys.stdout.flush()
        if pid := os.fork():
            return wait(pid, f"the benchmark as {cowfold.identity.name}")
        try:
            self.machine.cgroups.join()
            uid = cowfold.identity.uid
            os.setgroups([])
            os.setresgid(uid, uid, uid)
            os.setresuid(uid, uid, uid)
            os.chdir(cowfold.home)
            function()
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
