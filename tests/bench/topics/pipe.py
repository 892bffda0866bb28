"""A gigabyte through a sandbox's standard input and output."""

import os
import shutil

from measure import spawn, timed, wait

MEGABYTES = 1000


def pump(argv, env):
    """Runs `dd | ARGV | wc -c`, and checks that every byte arrived."""
    pipes = [os.pipe() for _ in range(3)]
    stages = [([shutil.which("dd"), "if=/dev/zero", "bs=1MB", f"count={MEGABYTES}", "status=none"],
               {1: pipes[0][1]}),
              (argv, {0: pipes[0][0], 1: pipes[1][1]}),
              ([shutil.which("wc"), "-c"], {0: pipes[1][0], 1: pipes[2][1]})]
    started = [(spawn(stage, env, streams), stage) for stage, streams in stages]
    for descriptor in (*pipes[0], *pipes[1], pipes[2][1]):
        os.close(descriptor)
    with open(pipes[2][0]) as count:
        assert int(count.read()) == MEGABYTES * 10**6
    for pid, stage in started:
        wait(pid, stage)


def run(bench):
    cowfold = bench.cowfold("busybox")

    def rate(*argv):
        return lambda: MEGABYTES / timed(pump, list(map(str, argv)), cowfold.env) * 1000

    bench.compare("1 GB through busybox's cat", rounds=7, unit="MB/s", contenders={
        "cowfold run -i": rate(cowfold.binary, "run", "-i", "busybox", "cat"),
        "bare pipe": rate(shutil.which("busybox"), "cat"),
    })
