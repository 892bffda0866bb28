"""Starting sandboxes and commands, and removing them."""

from harness import wait_until
from harness.projects import Link, Project

from .base import LIMITS, REPOSITORY, SHOW, WORKED, Named, Scenario, guards

SHARED = """
ls -A . /bound; cat .env /bound/.env /bound/key a
for path in /root/new /bound/.git/hooks/new /bound/.git/config /bound/tools/hook; do
    true >>$path
done
touch /tmp/f; chmod u+s /tmp/f 2>/dev/null || echo refused; stat -c %A /tmp/f
"""


class Run(Scenario):
    def command(self):
        return ["run", *LIMITS, "busybox", "sh", "-c", guards()]

    def check(self):
        self.same_guards(self.outcome.stdout, self.succeeded)
        assert self.listed("ls") == []


class Shared(Scenario):
    """With a project, a writable bind, and secrets and hooks in both."""

    def prepare(self):
        self.project = Project(self.cowfold, {"a": "old\n", ".env": "secret", **REPOSITORY})
        self.bound = Project(self.cowfold, {".env": Link("key"), "key": "secret", **REPOSITORY},
                             name="bound")
        self.options = [*LIMITS, "--project", self.project, "-v", f"{self.bound}:/bound:rw",
                        "--read-only"]

    def check_host(self):
        self.same("the project's files", self.project.tree())
        self.same("the bound files", self.bound.tree())
        if not self.reference:
            assert "hook: Read-only file system\nrefused\n-rw-r--r--\n" in self.outcome.stdout


class RunShared(Shared):
    def command(self):
        return ["run", *self.options, "busybox", "sh", "-c", guards(SHARED)]

    def check(self):
        self.check_host()
        self.same_guards(self.outcome.stdout, self.succeeded)
        assert self.listed("ls") == []


class RunOnline(Scenario):
    """The test serves allowed.test, and sees to it that nothing reaches denied.test."""

    def command(self):
        wget = f"timeout {1 if self.reference else 10} wget -qO-"
        fetch = f"for host in denied allowed; do {wget} $host.test || echo failed >&2; done"
        return ["run", "--allow", "allowed.test", "busybox", "sh", "-c", fetch]

    def check(self):
        assert self.outcome.stdout in (["ok", ""] if self.reference else ["ok"])
        # That the workload could not connect is an error of its own, which it has reported.
        assert not self.succeeded or self.outcome.stdout or self.outcome.stderr.count("failed") > 1


class Create(Scenario):
    def command(self):
        return ["create", "--name", "box", *LIMITS, "busybox"]

    def check(self):
        if not self.succeeded and not self.listed("ls"):
            self.cowfold(*self.command())
        self.same_guards(self.exec(guards()))


class Exec(Shared):
    """The host has changed the project, so the keeper mounts it afresh."""

    def prepare(self):
        super().prepare()
        self.cowfold.create("--name", "box", *self.options)
        self.exec("echo work >b")
        self.project.write({"a": "new\n", "d/.env": "secret"})

    def command(self):
        return ["exec", "box", "sh", "-c", guards(SHARED + "cat b d/.env")]

    def check(self):
        self.check_host()
        self.same_guards(self.outcome.stdout, self.succeeded)
        self.same_guards(self.cowfold(*self.command()).stdout)


class Resume(Named):
    def prepare(self):
        super().prepare()
        self.cowfold("stop", "box")
        wait_until(lambda: not self.cowfold.machine.processes(), "the keeper has gone")

    def command(self):
        return ["exec", "-u", "65534", "box", "sh", "-c", guards("echo $HOME")]

    def check(self):
        self.same_guards(self.outcome.stdout, self.succeeded)
        assert self.exec(SHOW) == WORKED


class Remove(Named):
    def prepare(self):
        super().prepare()
        self.cowfold("snapshot", "create", "box", "kept")
        self.exec("touch later")
        self.start_sleeper()
        self.descriptors = self.cowfold.descriptors()

    def command(self):
        return ["rm", "box"]

    def check(self):
        if self.succeeded or not self.listed("ls"):
            assert self.listed("ls") == []
            self.cowfold.wait_until_clean()
        else:
            assert self.exec(SHOW) == WORKED
        assert self.forked("kept") == WORKED
