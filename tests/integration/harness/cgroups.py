"""Where a test's commands start: in cgroups of their own, which a user may be given."""

import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
UNIFIED = (ROOT / "cgroup.controllers").exists()
CONTROLLERS = {"memory", "cpu", "cpuacct", "pids"}


class LegacyCgroups:
    """v1: a child of the cgroup that pytest started in, in each hierarchy."""

    def __init__(self, name):
        self.dirs = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if wanted := CONTROLLERS.intersection(controllers.split(",")):
                self.dirs.append(ROOT / min(wanted) / path.lstrip("/") / name)
                self.dirs[-1].mkdir()

    def delegate(self, uid):
        for directory in self.dirs:
            for path in [directory, directory / "tasks", directory / "cgroup.procs"]:
                os.chown(path, uid, uid)

    def join(self):
        """Moves the calling process in, for a caller that cannot afford command()'s shell."""
        for directory in self.dirs:
            (directory / "cgroup.procs").write_text("0")

    def command(self, argv):
        join = 'until [ "$1" = -- ]; do echo 0 >"$1/tasks" || exit; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", join, "join", *map(str, self.dirs), "--", *argv]

    def made(self, _sandbox_ids):
        return [Path(path) for top in self.dirs for path, _, _ in list(os.walk(top))[1:]]

    def remove(self):
        for top in self.dirs:
            for path, _, _ in os.walk(top, topdown=False):
                os.rmdir(path)


class UnifiedCgroups:
    """v2: a cgroup that holds pytest cannot have limited children, so systemd delegates one."""

    def __init__(self, _name):
        self.owner = None

    def delegate(self, uid):
        self.owner = uid

    def join(self):
        """There is nothing to join: a delegated cgroup serves only a front that is alone in it."""

    def command(self, argv):
        if self.owner is None:
            return argv
        script = Path(__file__).with_name("own-cgroup.sh")
        return ["systemd-run", "--quiet", "--scope", "--property=Delegate=yes",
                "/bin/sh", str(script), str(self.owner), *argv]

    def made(self, sandbox_ids):
        names = {f"cowfold-{sandbox}" for sandbox in sandbox_ids}
        return [Path(path) for path, _, _ in os.walk(ROOT) if os.path.basename(path) in names]

    def remove(self):
        """systemd removes a scope once it is empty."""


Cgroups = UnifiedCgroups if UNIFIED else LegacyCgroups
