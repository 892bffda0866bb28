"""Taking snapshots, going back to them, and keeping what they stand on."""

import json

from harness import wait_until

from .base import SHOW, WORKED, Named, guards


class SnapshotIdle(Named):
    def command(self):
        return ["snapshot", "create", "box", "taken"]

    def check(self):
        assert self.exec(SHOW) == WORKED
        assert self.exec("pgrep -l . | while read p _; do grep -s 'State:.T' /proc/$p/status; done;"
                         "true") == "", "a process was left frozen"
        self.same_guards(self.exec(guards()))
        if not self.succeeded and not self.listed("snapshot", "ls"):
            self.cowfold(*self.command())
        self.exec("echo later >g")
        assert self.forked("taken") == WORKED


class SnapshotBusy(SnapshotIdle):
    def prepare(self):
        super().prepare()
        self.start_sleeper()


class SnapshotFold(Named):
    """One snapshot too many for the sandbox to stand on, so the newer ones are merged."""

    ends_at = "clone3"
    limits = []  # so that no worker measures the disk, and the first is the one that folds
    GENERATIONS = 16
    EDITS = ["mkdir -m 750 new; echo 1 >new/a; rm h", "echo 2 >new/b; rm -r d; mkdir d; touch d/c"]
    LIST = "find . -mindepth 1 | sort | xargs stat -c '%n %A %u'; cat new/*"

    def prepare(self):
        super().prepare()
        server = self.cowfold.mcp()
        for number in range(self.GENERATIONS):
            server.call("snapshot_sandbox", sandboxId="box", name=f"s{number}")
            if number < len(self.EDITS):
                server.sh(self.EDITS[number], sandboxId="box")
        server.close()
        # Which syncs them, so that no earlier work falls among the steps.
        self.cowfold("stop", "box")
        wait_until(lambda: not self.cowfold.machine.processes(), "the keeper has gone")
        self.before = self.exec(self.LIST)

    def command(self):
        return ["snapshot", "create", "box", "taken"]

    def check(self):
        if not self.succeeded and "taken" not in self.listed("snapshot", "ls"):
            self.cowfold(*self.command())
        assert len(json.loads((self.cowfold.store / "snapshots/taken").read_text())["sealed"]) < 5
        assert self.exec(self.LIST) == self.before
        assert self.cowfold.sh(self.LIST, "-w", "/workspace", image="snapshot:taken") == self.before


class Restore(Named):
    def prepare(self):
        super().prepare()
        self.cowfold("snapshot", "create", "box", "kept")
        self.exec("echo two >g; rm /note")
        self.before = self.exec(SHOW)

    def command(self):
        return ["snapshot", "restore", "box", "kept"]

    def check(self):
        assert self.exec(SHOW) in ([WORKED] if self.succeeded else [WORKED, self.before])
        self.same_guards(self.exec(guards()))
        assert self.forked("kept") == WORKED


class Prune(Named):
    """A sandbox and a snapshot stand on files that have no other name, and must keep them."""

    def prepare(self):
        super().prepare()
        self.cowfold("snapshot", "create", "box", "kept")
        self.cowfold("rm", "box")
        self.cowfold("image", "rm", "busybox")
        wait_until(lambda: not self.cowfold.machine.processes(), "the keeper has gone")

    def command(self):
        return ["image", "prune"]

    def check(self):
        if not self.succeeded:
            self.cowfold(*self.command())
        assert self.forked("kept") == WORKED
