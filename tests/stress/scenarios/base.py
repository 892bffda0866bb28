"""What scenarios share: judging an outcome, and the scripts that show a sandbox's state."""

import difflib
import os
import re
import signal

from harness import wait_until

LIMITS = ["-m", "64m", "--cpus", "1", "--pids-limit", "50", "--disk", "100m"]
NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]
GUARDS = """exec 2>&1; cd /proc/self
while read -r line; do case $line in SigBlk*) echo $line;; esac; done <status  # before any fork
cat uid_map gid_map cgroup limits oom_score_adj /proc/1/environ /sys/class/net/*/flags
grep -E '^(Uid|Gid|Groups|Umask|Cap|NoNewPrivs|Seccomp|Cpus_allowed)' status
awk '{ print $5, $6, $7, $(NF - 2) | "sort" }' mountinfo
ls /proc/self/fd /sys/class/net
for ns in %s; do [ "$(readlink ns/${ns%%%%:*})" = "$ns" ] || echo new ${ns%%%%:*}; done
cd /sys/fs/cgroup
grep -s . *.max */pids.max */memory.limit_in_bytes */memory.memsw.limit_in_bytes */cpu.cfs_quota_us
grep -slx $$ cgroup.procs */cgroup.procs
cd /workspace
"""
WORK = "mkdir -p d/e; echo one >d/e/f; ln d/e/f g; ln -s g h; echo root >/note; rm /bin/vi"
SHOW = "exec 2>&1; cat d/e/f g h /note; stat -c %h g; ls /bin/vi; true"
WORKED = "one\none\none\nroot\n2\nls: /bin/vi: No such file or directory\n"
REPOSITORY = {".git/HEAD": "ref: refs/heads/main\n", ".git/refs/": None, ".git/hooks/": None,
              ".git/objects/": None, ".git/config": "[core]\n\thooksPath = tools\n",
              "tools/hook": "harmless\n"}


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
    ends_at = None  # the call from which on its steps are those of another scenario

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
        if not whole:  # init may be on its way out
            text = text.replace("environ': No such process", "environ': Permission denied")
        self.same("guards", text, whole)

    def listed(self, *command):
        return [row.get("name") for row in self.cowfold(*command, "--json").json()]

    def exec(self, script):
        return self.cowfold.exec("box", script)


class Named(Scenario):
    """With a named sandbox that has done some work."""

    limits = LIMITS

    def prepare(self):
        self.cowfold.create("--name", "box", *self.limits)
        self.exec(WORK)

    def start_sleeper(self):
        self.exec("sleep 600 &")
        wait_until(lambda: self.cowfold.machine.running("sleep", "600"), "the sleeper runs")

    def forked(self, name):
        return self.cowfold.sh(SHOW, "-w", "/workspace", image=f"snapshot:{name}")
