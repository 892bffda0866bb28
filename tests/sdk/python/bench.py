"""As typescript/bench.js: does the job that each line of input names, and prints its measure."""

import itertools
import re
import sys
import time

from cowfold import Sandbox

SETTINGS = {"image": "busybox", "memory": "512m", "cpus": 1, "pids_limit": 256}
GIGABYTE = 10**9


def peak():
    """In MB. getrusage would count the program that started this one."""
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1000


def timed(work):
    start = time.perf_counter()
    assert work()
    return (time.perf_counter() - start) * 1000


def create():
    start = time.perf_counter()
    with Sandbox(**SETTINGS) as box:
        assert box.run("true").ok
        elapsed = (time.perf_counter() - start) * 1000
        time.sleep(.02)
    return elapsed


def stream():
    chunks = live.stream(["cat"], stdin=itertools.repeat(b"s" * 10**6, 1000))
    return GIGABYTE / 1000 / timed(lambda: sum(len(chunk.bytes) for chunk in chunks) == GIGABYTE)


JOBS = {"create": create, "run": lambda: timed(lambda: live.run("true").ok), "stream": stream,
        "peak": peak}

with Sandbox(**SETTINGS) as live:
    for name in sys.stdin:
        print(JOBS[name.strip()](), flush=True)
