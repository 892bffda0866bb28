"""Detached runs, and private networks."""

from harness import wait_until

from .base import LIMITS, SHOW, WORK, WORKED, Scenario, guards

HEALTH = ["--wait", "--health-cmd", "test -e /tmp/up", "--health-interval", "1h"]
CLOSED = ["--network", "ci", "--network", "none"]


class Detach(Scenario):
    """A service that is said to be healthy has run confined. One that is not can be replaced."""

    def command(self):
        return ["run", "-d", "--name", "box", *LIMITS, *HEALTH, "busybox", "sh", "-c",
                f"exec >/tmp/guards; {guards()}; touch /tmp/up; exec sleep 600"]

    def check(self):
        if self.listed("ls"):
            self.cowfold("stop", "-t", "0", "box")
            assert self.cowfold("inspect", "box").json()["status"] == "stopped"
            self.same_guards(self.exec("cat /tmp/guards || :"), self.succeeded)
            self.cowfold("rm", "box")
        else:
            assert not self.succeeded
        self.cowfold(*self.command())
        self.same_guards(self.exec("cat /tmp/guards"))


class Service(Scenario):
    """With a service that has done some work, and saves more when it is told to stop."""

    def prepare(self):
        self.cowfold("run", "-d", "--name", "box", "-w", "/workspace", *LIMITS, *HEALTH, "busybox",
                     "sh", "-c", f"test -e g || {{ {WORK}; }}; trap 'echo saved >/saved; exit 7' "
                     "TERM; touch /tmp/up; sleep 600 & wait")
        wait_until(lambda: self.cowfold.machine.running("sleep", "600"), "the service runs")
        self.descriptors = self.cowfold.descriptors()

    def status(self):
        return self.cowfold("inspect", "box").json()["status"]

    def check_restarts(self):
        self.cowfold("restart", "-t", "0", "box")
        wait_until(lambda: self.cowfold.machine.running("sleep", "600"), "the service runs again")
        assert self.exec(SHOW) == WORKED


class Stop(Service):
    def command(self):
        return ["stop", "-t", "5", "box"]

    def check(self):
        if not self.succeeded:
            self.cowfold(*self.command())
        assert self.status() == "stopped"
        # The service's own status is reported only if it did have its say.
        code = self.cowfold("wait", "box").stdout
        assert code in (["7\n", "137\n"] if self.reference else ["7\n"])
        assert code == "137\n" or self.exec("cat /saved") == "saved\n"
        self.check_restarts()


class Start(Service):
    def prepare(self):
        super().prepare()
        self.exec("rm /tmp/up")
        self.cowfold("stop", "box")
        wait_until(lambda: not self.cowfold.machine.processes(), "the keeper has gone")

    def command(self):
        return ["start", "--wait", "box"]

    def check(self):
        if self.succeeded:
            self.exec("test -e /tmp/up")
        self.check_restarts()


class Networked(Scenario):
    """Afterwards the network is whole: its members meet on one bridge, and it can be removed."""

    def serve(self):
        self.exec("echo peer >/tmp/index.html; pidof httpd || httpd -h /tmp")

    def check_network(self):
        self.serve()
        assert self.cowfold.sh("wget -qO- http://box/", *CLOSED) == "peer\n"
        self.cowfold("rm", "box")
        self.cowfold("network", "rm", "ci")
        assert not list(self.cowfold.store.glob("networks/*"))


class MakeNetwork(Networked):
    def command(self):
        return ["network", "create", "--internal", "ci"]

    def check(self):
        if not self.succeeded and not self.listed("network", "ls"):
            self.cowfold(*self.command())
        box = self.cowfold.create("--name", "box", "--network", "ci")
        assert self.cowfold("inspect", box).json()["networkPolicy"]["mode"] == "none"
        self.check_network()


class Found(Networked):
    """The first member makes the bridge."""

    def prepare(self):
        self.cowfold("network", "create", "ci")

    def command(self):
        return ["create", "--name", "box", *LIMITS, *CLOSED, "busybox"]

    def check(self):
        if not self.succeeded and not self.listed("ls"):
            self.cowfold(*self.command())
        self.same_guards(self.exec(guards()))
        self.check_network()


class Join(Networked):
    """The second borrows it, and looks the first up. The test sees to it that nothing gets out."""

    def prepare(self):
        self.cowfold("network", "create", "ci")
        self.cowfold.create("--name", "box", *CLOSED)
        self.serve()

    def command(self):
        wget = f"timeout {1 if self.reference else 10} wget -qO-"
        return ["run", *CLOSED, "busybox", "sh", "-c",
                f"for host in denied.test box; do {wget} $host || echo failed >&2; done"]

    def check(self):
        assert self.outcome.stdout in (["peer\n", ""] if self.reference else ["peer\n"])
        assert not self.succeeded or self.outcome.stdout or self.outcome.stderr.count("failed") > 1
        self.check_network()
