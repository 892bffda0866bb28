"""What cgroup v2 and systemd add to a start. `make bench-vm` runs this in the guest, as root.

The guest is emulated, so its times compare only with each other. The kernel's waits for an RCU
grace period, which a fast host can hide, are therefore counted and not timed.
"""

import collections
import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "integration"))

from harness import linux  # noqa: E402
from harness.cgroups import cgroups_of  # noqa: E402
from measure import Bench, command  # noqa: E402

TRACING = Path("/sys/kernel/tracing")
WAITS = "synchronize_rcu rcu_barrier percpu_down_write"
LIMITS = ["-m", "512m", "--cpus", "1"]
RUNS = 15


def run(*options):
    return command("/cowfold/build/cowfold", "run", *options, "busybox", "sh", "-c", "true",
                   env={"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"})


def count_waits(title, contender):
    if not TRACING.is_mount():
        linux.mount("tracefs", TRACING, "tracefs")
    (TRACING / "set_ftrace_filter").write_text(WAITS)
    (TRACING / "current_tracer").write_text("function")
    for _ in range(RUNS):
        contender()
    calls = re.findall(r"^ *(\S+)-\d+ .*: (\w+) <-(\w+)", (TRACING / "trace").read_text(), re.M)
    (TRACING / "current_tracer").write_text("nop")
    waits = collections.Counter(call for call in calls if not call[0].startswith("kworker"))
    print(f"\nWaits in {RUNS} runs {title}: {waits.total()}")
    for (process, wait, caller), count in waits.most_common():
        print(f"  {count:4} {process}: {wait} from {caller}")


def compare(title, contenders):
    Bench(None, quick=False).compare(title, contenders, rounds=RUNS, pause=0.2)


def in_scope():
    """Where cowfold finds itself after another has made the scope ready."""
    leaf = cgroups_of(os.getpid())[0] / "cowfold.front"
    leaf.mkdir()
    (leaf / "cgroup.procs").write_text("0")
    compare(f"In a delegated cgroup, as uid {os.getuid()}",
            {"no limits": run(), " ".join(LIMITS): run(*LIMITS)})
    if os.getuid() == 0:
        count_waits("with limits, in a delegated cgroup", run(*LIMITS))


@contextlib.contextmanager
def another_run():
    with subprocess.Popen(["/cowfold/build/cowfold", "run", "-i", *LIMITS, "busybox", "sh", "-c",
                           "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline()
        yield


def beside_another(where):
    compare(f"While another run lives, as uid {os.getuid()}{where}",
            {"no limits, so no scope": run(), " ".join(LIMITS): run(*LIMITS)})


def outside():
    subprocess.run(["/cowfold/build/cowfold", "image", "import", "/cowfold/fixtures/busybox.tar",
                    "busybox"], check=True, stdout=subprocess.DEVNULL)
    compare(f"Asking systemd for a scope, as uid {os.getuid()}",
            {"no limits, so no scope": run(), " ".join(LIMITS): run(*LIMITS)})
    if os.getuid() == 0:
        count_waits("that each ask for a scope", run(*LIMITS))
    with another_run():
        beside_another("")
        if os.getuid() == 0:
            count_waits("that share a scope", run(*LIMITS))
        else:
            in_new_scope("terminal")
    in_new_scope("scope", "-p", "Delegate=yes")


def in_new_scope(part, *properties):
    sys.stdout.flush()
    subprocess.run(["systemd-run", *["--user"] * bool(os.getuid()), "--quiet", "--scope",
                    *properties, sys.executable, __file__, part], check=True)


if __name__ == "__main__":
    assert Path("/cowfold/build").is_dir(), "this changes the machine: run `make bench-vm`"
    os.environ.setdefault("HOME", "/root")
    if sys.argv[1:] == ["scope"]:
        in_scope()
    elif sys.argv[1:] == ["terminal"]:
        beside_another(" in a desktop's terminal")
    else:
        outside()
    if os.getuid() == 0 and not sys.argv[1:]:
        subprocess.run(["runuser", "-l", "user", "-c", f"{sys.executable} {__file__}"], check=True)
