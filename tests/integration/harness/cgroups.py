"""Where a test's commands start: in cgroups of their own, which a user may be given."""

import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
UNIFIED = (ROOT / "cgroup.controllers").exists()
CONTROLLERS = {"memory", "cpu", "cpuacct", "pids"}
LIMIT_FILES = ["memory.max", "memory.swap.max", "cpu.max", "pids.max", "memory.limit_in_bytes",
               "memory.memsw.limit_in_bytes", "cpu.cfs_quota_us", "cpu.cfs_period_us"]


def cgroups_of(pid):
    """Returns a process's cgroup in each hierarchy that limits it."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    if UNIFIED:
        return [ROOT / path.lstrip("/") for number, _, path in lines if number == "0"]
    return [ROOT / min(wanted) / path.lstrip("/") for _, controllers, path in lines
            if (wanted := CONTROLLERS.intersection(controllers.split(",")))]


class LegacyCgroups:
    """v1: a child of the cgroup that pytest started in, in each hierarchy."""

    def __init__(self, name):
        self.dirs = [directory / name for directory in cgroups_of("self")]
        for directory in self.dirs:
            directory.mkdir()

    def delegate(self, uid):
        for directory in self.dirs:
            for path in [directory, directory / "tasks", directory / "cgroup.procs"]:
                os.chown(path, uid, uid)

    def limit_cpu(self, percent):
        (quota,) = [path for top in self.dirs for path in top.glob("cpu.cfs_quota_us")]
        quota.write_text(str(percent * 1000))

    def join(self):
        """Moves the calling process in, for a caller that cannot afford command()'s shell."""
        for directory in self.dirs:
            (directory / "cgroup.procs").write_text("0")

    def command(self, argv):
        join = 'until [ "$1" = -- ]; do echo 0 >"$1/tasks" || exit; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", join, "join", *map(str, self.dirs), "--", *argv]

    def cpu_seconds(self):
        """Returns the processor time of all that the test's commands have started."""
        (usage,) = [path for top in self.dirs for path in top.glob("cpuacct.usage")]
        return int(usage.read_text()) / 1e9

    def made(self, _sandbox_ids):
        return [Path(path) for top in self.dirs for path, _, _ in list(os.walk(top))[1:]]

    def remove(self):
        for path in reversed([*self.dirs, *self.made(())]):
            path.rmdir()


class UnifiedCgroups:
    """v2: a cgroup that holds pytest cannot have limited children, so systemd delegates one."""

    def __init__(self, _name):
        self.owner = None
        self.properties = ["--property=Delegate=yes"]

    def delegate(self, uid):
        self.owner = uid

    def limit_cpu(self, percent):
        self.properties.append(f"--property=CPUQuota={percent}%")

    def join(self):
        """There is nothing to join: a delegated cgroup serves only a front that is alone in it."""

    def command(self, argv):
        if self.owner is None:
            return argv
        script = Path(__file__).with_name("own-cgroup.sh")
        return ["systemd-run", "--quiet", "--scope", *self.properties,
                "/bin/sh", str(script), str(self.owner), *argv]

    def cpu_seconds(self):
        """Returns that of the whole machine, since the commands share no cgroup of their own."""
        return int((ROOT / "cpu.stat").read_text().split()[1]) / 1e6

    def made(self, sandbox_ids):
        names = {f"cowfold-{sandbox}" for sandbox in sandbox_ids}
        return [Path(path) for path, _, _ in os.walk(ROOT) if os.path.basename(path) in names]

    def remove(self):
        """systemd removes a scope once it is empty."""


Cgroups = UnifiedCgroups if UNIFIED else LegacyCgroups


def limits_on(pid):
    """Returns the `memory` and `swap` (bytes), `cpus` and `pids` that a sandbox's cgroups allow."""
    files = {}
    for directory in cgroups_of(pid):
        while "/cowfold-" in str(directory):
            for name in LIMIT_FILES:
                if (directory / name).exists():
                    files.setdefault(name, []).append((directory / name).read_text().split())
            directory = directory.parent

    def tightest(*names, parse=lambda words: int(words[0])):
        values = [parse(words) for name in names for words in files.get(name, [])
                  if words[0].isdigit() and int(words[0]) < 1 << 62]
        return min(values, default=None)

    memory = tightest("memory.max", "memory.limit_in_bytes")
    if UNIFIED:
        swap = tightest("memory.swap.max")
        cpus = tightest("cpu.max", parse=lambda words: int(words[0]) / int(words[1]))
    else:
        both, quota = tightest("memory.memsw.limit_in_bytes"), tightest("cpu.cfs_quota_us")
        swap = both and both - memory
        cpus = quota and quota / tightest("cpu.cfs_period_us")
    return {"memory": memory, "swap": swap, "cpus": cpus, "pids": tightest("pids.max")}
