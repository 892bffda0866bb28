#!/usr/bin/python3
"""Runs fuzz targets, prints what each did, and fails if any found something.

inputs/NAME.seeds holds a target's first inputs, each after a line that starts with "===". There
\\xNN is a byte, and a backslash at the end of a line joins it to the next. inputs/NAME.dict is its
dictionary, in libFuzzer's format.
"""

import argparse
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INPUTS = Path(__file__).resolve().parent / "inputs"

# For --quick: about two seconds of each.
QUICK_RUNS = {"api": 2000, "config": 4000, "credentials": 3000, "dockerfile": 3000,
              "layer": 2000, "manifest": 3000, "registry": 3000, "rpc": 3000}
USUAL_QUICK_RUNS = 12000


def read_seeds(name):
    text = (INPUTS / f"{name}.seeds").read_bytes().replace(b"\\\n", b"")
    for seed in re.split(rb"(?m)^===.*\n", text)[1:]:
        yield re.sub(rb"\\x(..)", lambda found: bytes([int(found[1], 16)]), seed[:-1])


def empty(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)


def processor_seconds(pid):
    """Its own, and those of the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def finish(process, seconds):
    """Returns its status. The time is the processor's, so a busy machine does no less fuzzing."""
    while seconds and process.poll() is None and processor_seconds(process.pid) < seconds:
        time.sleep(0.5)
    if seconds:
        process.send_signal(signal.SIGUSR1)  # libFuzzer's cue to stop, and print its counts
    return process.wait()


def fuzz(name, options):
    """Returns the target's row of the table, and its report if it failed."""
    home = options.build / ("quick" if options.quick else "long") / name
    empty(home / "seeds")
    for number, seed in enumerate(read_seeds(name)):
        (home / "seeds" / str(number)).write_bytes(seed)
    if options.quick or not (home / "corpus").exists():
        empty(home / "corpus")
    # The fuzzer learns from comparisons, those of addresses too, so these must not vary.
    program = ["setarch", "-R", options.build / "bin" / name]
    length = [f"-runs={QUICK_RUNS.get(name, USUAL_QUICK_RUNS)}", "-seed=1"] if options.quick else []
    with open(home / "log", "w+", errors="replace") as log:
        process = subprocess.Popen(
            [*program, *length, f"-dict={INPUTS / name}.dict", "-max_len=4096", "-timeout=30",
             "-malloc_limit_mb=160", "-reload=0", "-print_final_stats=1", "corpus", "seeds"],
            cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            env={"PATH": os.environ["PATH"], "UBSAN_OPTIONS": "print_stacktrace=1",
                 "ASAN_OPTIONS": "quarantine_size_mb=16:malloc_context_size=8"})
        status = finish(process, options.seconds)
        log.seek(0)
        text = log.read()
    runs = re.findall(r"number_of_executed_units: (\d+)", text)
    edges, kept = (re.findall(r" cov: (\d+) .* corp: (\d+)", text) or [(0, 0)])[-1]
    row = (name, int(runs[0]) if runs else 0, int(edges), int(kept))
    if status == 0:
        return row, None
    report = re.split(r"(?m)^(?:#\d+\t|INFO: .*seed).*\n", text)[-1]
    report = re.sub(r"(?m)^(?:.* in fuzzer::|0x|stat::).*\n| \(BuildId: .*", "", report)
    return row, f"{report}\nTo see it again: cd {home} && {program[-1]} FILE"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=int)
    length.add_argument("--quick", action="store_true")
    parser.add_argument("build", type=lambda path: Path(path).resolve())
    parser.add_argument("targets", nargs="+")
    options = parser.parse_args()

    print(f"{'target':12}{'runs':>14}{'edges':>8}{'inputs':>8}", flush=True)
    total, findings = 0, []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for row, report in pool.map(lambda name: fuzz(name, options), options.targets):
            print("{:12}{:14,}{:8}{:8}".format(*row) + ("  FAILED" if report else ""), flush=True)
            total += row[1]
            findings += [report] if report else []
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(*findings, f"{total:,} runs in {used.ru_utime + used.ru_stime:.0f} s of processor time, "
          f"{len(findings)} findings", sep="\n")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
