"""Measures cowfold beside its peers, in a network namespace with no way out. Run as root.

    make bench                          every topic
    make bench BENCH_ARGS='start mcp'   only these; --quick takes a tenth of the rounds

A topic is a module in topics/ with a function run(bench). It gets a fresh machine, as an
integration test does, and must leave no process behind:

    def run(bench):
        cowfold = bench.cowfold("busybox")
        bench.compare("Start and exit", rounds=200, contenders={
            "cowfold": command(cowfold.binary, "run", "busybox", "true", env=cowfold.env),
            "bare": command("/bin/true"),
        })

measure.py has the whole interface, and harness.engine a private Docker daemon.
"""

import argparse
import importlib
import os
import platform
import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "integration"))

import chart  # noqa: E402
from harness.cgroups import UNIFIED  # noqa: E402
from harness.machine import Machine  # noqa: E402
from harness.session import BUILD, Session  # noqa: E402
from measure import Bench  # noqa: E402


def describe_host():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    print(f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, "
          f"Linux {platform.release()}, cgroup v{2 if UNIFIED else 1}, "
          f"load {os.getloadavg()[0]:.1f}")
    print("A ratio is that row's median over the first row's.")


def main():
    topics = sorted(path.stem for path in HERE.glob("topics/*.py"))
    parser = argparse.ArgumentParser(prog="bench", description=__doc__.splitlines()[0])
    parser.add_argument("topic", nargs="*", help=f"any of: {', '.join(topics)}")
    parser.add_argument("--quick", action="store_true", help="take a tenth of the rounds")
    options = parser.parse_args()
    if unknown := set(options.topic) - set(topics):
        parser.error(f"no topic '{min(unknown)}': choose from {', '.join(topics)}")
    if os.geteuid() != 0:
        parser.error("the benchmark makes namespaces and accounts: run as root")

    describe_host()
    medians = {}
    with Session() as session:
        for topic in options.topic or topics:
            with Machine(session) as machine, Bench(machine, options.quick) as bench:
                importlib.import_module(f"topics.{topic}").run(bench)
                medians[topic] = bench.medians()
    if chart.TOPICS <= medians.keys():
        chart.draw(medians.get, BUILD / "speed.svg")
        print(f"\nThe chart is in {BUILD / 'speed.svg'}")


if __name__ == "__main__":
    main()
