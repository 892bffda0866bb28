"""What cowfold is asked to do while it is struck, and what must hold afterwards.

With no `reference`, a scenario is the undisturbed one: it must succeed, and keeps what it saw.
"""

import difflib
import gzip
import os
import re
import signal

from harness import wait_until
from harness.archives import directory, file, hardlink, layer, oci_archive, opaque, symlink
from harness.archives import whiteout
from harness.mcp import McpClient
from harness.projects import Link, Project, read_tree
from harness.runner import Result

LIMITS = ["-m", "64m", "--cpus", "1", "--pids-limit", "50", "--disk", "100m"]
NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]
GUARDS = """exec 2>&1; cd /proc/self
cat uid_map gid_map cgroup limits oom_score_adj /proc/1/environ /sys/class/net/*/flags
grep -E '^(Uid|Gid|Groups|Umask|Cap|NoNewPrivs|Seccomp|SigBlk|Cpus_allowed)' status
awk '{ print $5, $6, $7, $(NF - 2) | "sort" }' mountinfo
ls /proc/self/fd /sys/class/net
for ns in %s; do [ "$(readlink ns/${ns%%%%:*})" = "$ns" ] || echo new ${ns%%%%:*}; done
cd /sys/fs/cgroup
grep -s . *.max */pids.max */memory.limit_in_bytes */memory.memsw.limit_in_bytes */cpu.cfs_quota_us
grep -slx $$ cgroup.procs */cgroup.procs
cd /workspace
"""
SHARED = """
ls -A . /bound; cat .env /bound/.env /bound/key a
for path in /root/new /bound/.git/hooks/new /bound/.git/config /bound/tools/hook; do
    true >>$path
done
touch /tmp/f; chmod u+s /tmp/f
"""
WORK = "mkdir -p d/e; echo one >d/e/f; ln d/e/f g; ln -s g h; echo root >/note; rm /bin/vi"
SHOW = "exec 2>&1; cat d/e/f g h /note; stat -c %h g; ls /bin/vi; true"
WORKED = "one\none\none\nroot\n2\nls: /bin/vi: No such file or directory\n"
REPOSITORY = {".git/HEAD": "ref: refs/heads/main\n", ".git/refs/": None, ".git/hooks/": None,
              ".git/config": "[core]\n\thooksPath = tools\n", "tools/hook": "harmless\n"}


def guards(more=""):
    """A script that prints all that confines it, the same in every sandbox of the same options."""
    outside = [os.readlink(f"/proc/thread-self/ns/{kind}") for kind in NAMESPACES]
    return GUARDS % " ".join(f"'{link}'" for link in outside) + more + "\necho end"


def assert_confined(text):
    lines = text.splitlines()
    assert {"NoNewPrivs:\t1", "Seccomp:\t2", *(f"new {kind}" for kind in NAMESPACES)} <= set(lines)
    assert re.search(r"pids\.max:\d+$", text, re.M) and "cgroup.procs" in text
    assert "secret" not in text and lines[-1] == "end"


class Scenario:
    images = ["busybox"]
    descriptors = 0  # the most that its processes may rightly hold, if more than they do unstruck

    def __init__(self, cowfold, reference):
        self.cowfold = cowfold
        self.reference = reference
        self.outcome = None
        self.seen = {}

    def prepare(self):
        pass

    def act(self):
        self.outcome = self.cowfold(*self.command(), expect=None, timeout=20)

    @property
    def succeeded(self):
        """Whether the command did. If it did not, and was not killed, it must have said why."""
        code, stderr = self.outcome.code, self.outcome.stderr
        assert code == 0 or self.reference, stderr
        if code == -signal.SIGKILL:
            assert self.cowfold.blow.victim == "front"
        elif code == 128 + signal.SIGKILL:
            assert re.search(r"^cowfold: \S", stderr, re.M), "killed without a word"
        elif code != 0 and stderr != "cowfold: out of memory\n":
            assert code > 0 and re.search(r"^cowfold: \S.*\n(.*\n)*cowfold: hint: \S", stderr, re.M)
        return code == 0

    def same(self, what, value, whole=True):
        """`value` must be what the undisturbed run saw, or if not `whole`, the start of it."""
        self.seen[what] = value
        expected = (self.reference or self).seen[what]
        if value != (expected if whole else expected[:len(value)]):
            texts = [each.splitlines() if isinstance(each, str) else sorted(map(repr, each.items()))
                     for each in (expected, value)]
            changed = [line for line in difflib.ndiff(*texts) if line[0] in "+-"]
            raise AssertionError(f"{what} differ: {changed}")

    def same_guards(self, text, whole=True):
        if not self.reference:
            assert_confined(text)
        self.same("guards", text, whole)

    def listed(self, *command):
        return [row.get("name") for row in self.cowfold(*command, "--json").json()]

    def exec(self, script):
        return self.cowfold.exec("box", script)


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


class Named(Scenario):
    """With a named sandbox that has done some work."""

    def prepare(self):
        self.cowfold.create("--name", "box", *LIMITS)
        self.exec(WORK)

    def start_sleeper(self):
        self.exec("sleep 600 &")
        wait_until(lambda: self.cowfold.machine.running("sleep", "600"), "the sleeper runs")

    def forked(self, name):
        return self.cowfold.sh(SHOW, "-w", "/workspace", image=f"snapshot:{name}")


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


class Apply(Scenario):
    FILES = {"changed": "old", "removed": "old", "both": "old", "was-dir/": None, "was-file": "old",
             "emptied/old": "old", "outside": Link("/etc"), ".mcp.json": Link("servers"),
             "servers": "harmless", **REPOSITORY}
    EDITS = """echo new | tee changed both tools/hook servers added >/dev/null; chmod +x added
        rm removed was-file; rmdir was-dir; echo new >was-dir; mkdir was-file; echo new >was-file/f
        rm -r emptied; mkdir emptied; ln -s added link; ln -s outside/passwd leak"""
    REFUSED = ["both", "tools/hook", "servers", "leak"]

    def prepare(self):
        self.project = Project(self.cowfold, self.FILES)
        self.cowfold.create("--name", "box", "--project", self.project)
        self.exec(self.EDITS)
        self.project.write({"both": "the host's"})
        self.before = self.project.tree()

    def command(self):
        return ["apply", "box"]

    def check(self):
        now = self.project.tree()
        assert self.outcome.code != 0 and (self.outcome.stderr or self.outcome.code < 0)
        for path in self.REFUSED:
            assert now.get(path) == self.before.get(path), f"{path} was applied"
        wanted = self.reference.seen["files"] if self.reference else now
        for path in {*self.before, *wanted}:
            assert now.get(path) in (self.before.get(path), wanted.get(path)), f"{path} is neither"
        self.cowfold(*self.command(), expect=1)
        self.same("files", self.project.tree())
        self.same("changes", self.cowfold("diff", "box").stdout)
        assert wanted["changed"][1] == b"new\n" and "emptied/old" not in wanted


class Import(Scenario):
    """Into a store that is yet to be made."""

    images = []
    LAYERS = [layer(directory("d", 0o750, uid=1), file("d/a", "a" * 5000, 0o4755), file("gone"),
                    hardlink("b", "d/a"), symlink("c", "b"), file("e/old")),
              layer(whiteout("gone"), opaque("e"), file("d/new", "new", uid=2, mtime=5))]

    def prepare(self):
        self.archive = oci_archive(self.cowfold.home / "image.tar", self.LAYERS,
                                   compress=("gzip", lambda data: gzip.compress(data, mtime=0)))

    def command(self):
        return ["image", "import", self.archive, "made"]

    def layers(self):
        top = self.cowfold.store / "layers"
        return {path: (entry, (status := (top / path).lstat()).st_uid, status.st_nlink,
                       sorted(name for name in os.listxattr(top / path, follow_symlinks=False)
                              if name.startswith("user.overlay.")))
                for path, entry in read_tree(top).items()}

    def check(self):
        if not self.succeeded and not self.listed("image", "ls"):
            self.cowfold(*self.command())
        assert len(self.listed("image", "ls")) == 1
        self.same("layers", self.layers())
        self.same("entries", "\n".join(sorted(self.cowfold.store_entries())))


class Serve(Scenario):
    """A server's calls each give the right result or an error, and the next ones work."""

    def act(self):
        self.server = McpClient(self.cowfold, ["--default-image", "busybox", "--limits", "strict"])
        self.cowfold.callback(self.server.release)
        self.outcome = []
        self.converse(self.outcome)

    def ask(self, tool, **arguments):
        """Returns the result, or None after an error or if the server has ended."""
        try:
            call = self.server.send("tools/call", {"name": tool, "arguments": arguments})
            reply = self.server.reply(call, timeout=20)
        except (OSError, AssertionError):
            assert self.server.process.wait(5) is not None
            return None
        return reply["result"].get("structuredContent")

    def converse(self, results):
        results.append(made := self.ask("create_sandbox"))
        if made:
            box = {"sandboxId": made["sandboxId"]}
            results.append(self.ask("execute_command", command=guards(), **box))
            results.append(self.ask("write_file", path="d/note", content="whole", **box))
            results.append(self.ask("read_file", path="d/note", **box))
            results.append(self.ask("destroy_sandbox", **box))
        return results

    def check_results(self, made, ran=None, written=None, read=None, destroyed=None):
        if ran:
            self.same_guards(ran["stdout"], ran["exitCode"] == 0)
        assert not read or read["content"] == "whole"

    def check(self):
        self.check_results(*self.outcome)
        assert self.reference or all(self.outcome)
        if self.server.process.poll() is None:
            again = self.converse([])
            assert all(again) or self.server.process.poll() is not None, again
            self.check_results(*again)
        gave_up = self.server.process.poll() is not None
        self.outcome = Result(self.server.close(), b"", "", self.server.stderr())
        assert self.succeeded != gave_up


SCENARIOS = [Run, RunShared, RunOnline, Create, Exec, Resume, Remove, SnapshotIdle, SnapshotBusy,
             Restore, Prune, Apply, Import, Serve]
