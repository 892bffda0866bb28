"""A random day's work on one project by a person and an agent, with an account of every line.

Each line that is written is unique. It is owed until one of the two removes it, having it before
their eyes, or until a restore that they asked for discards it.
"""

import contextlib
import os
import random
import re
import shlex
import signal
import time

from .projects import GIT_IDENTITY, Project, apply, changes
from .waiting import wait_until

NAMES = ["a", "b", "c", "src/d", "src/e", "lib/f"]
DIRECTORIES = ["src", "lib", "moved"]
FILES = "find . -name .git -prune -o -type f"
LINE = re.compile(r"^(?:first|host|box)-\d+$", re.M)


class History:
    def __init__(self, cowfold, machine, seed):
        self.cowfold, self.machine = cowfold, machine
        self.random = random.Random(seed)
        self.name = f"history-{seed}"
        self.log = [f"seed {seed}"]
        self.owed, self.written = set(), 0
        self.snapshots = {}
        self.project = Project(cowfold, {
            name: "".join(self.new_line("first") + "\n" for _ in range(8)) for name in NAMES[:5]
        }, name=self.name).commit()
        self.options = ["--project", self.project, "--network", "none", "--project-mode",
                        self.random.choice(["overlay"] * 3 + ["copy"])]
        self.log.append(" ".join(map(str, self.options)))
        self.server = None
        if self.random.random() < 0.3:
            self.serve()
        else:
            self.sandbox = cowfold.create(*self.options, image="host")

    def serve(self):
        self.server = self.cowfold.mcp("--default-image", "host", "--resume", *self.options)
        self.server.sh("true")
        (self.sandbox,) = (row["sandboxId"] for row in self.cowfold("ls", "--json").json())

    def new_line(self, side):
        self.written += 1
        self.owed.add(line := f"{side}-{self.written}")
        return line

    def run(self, side, script):
        self.log.append(f"{side}: {script}")
        if side == "host":
            return self.project.sh(script)
        return self.cowfold.exec(self.sandbox, f"set -e; {script}")

    def lines(self, side):
        if side == "host":
            return {line for _, content in self.project.tree([".git"]).values() if content
                    for line in LINE.findall(content.decode())}
        return set(LINE.findall(self.cowfold.exec(self.sandbox, FILES + " -exec cat {} +")))

    # What either side does.

    def insert(self, side):
        name, line = self.random.choice(NAMES), self.new_line(side)
        place = self.random.randint(1, 9)
        awk = f"awk 'NR=={place} {{print \"{line}\"}} 1; END {{if (NR<{place}) print \"{line}\"}}'"
        save = self.random.choice([f"mv {name}~ {name}", f"cat {name}~ >{name}; rm {name}~"])
        self.run(side, f"mkdir -p ./{os.path.dirname(name)}; : >>{name}; {awk} {name} >{name}~; "
                       + save)

    def remove(self, side, script):
        self.owed -= set(LINE.findall(self.run(side, script)))

    def remove_line(self, side):
        name, place = self.random.choice(NAMES), self.random.randint(1, 9)
        self.remove(side, f"[ ! -f {name} ] || sed -i -e '{place}w /dev/stdout' -e {place}d {name}")

    def remove_file(self, side):
        name = self.random.choice(NAMES)
        self.remove(side, f"[ ! -f {name} ] || {{ cat {name}; rm {name}; }}")

    def rename(self, side):
        old, new = self.random.sample(self.random.choice([NAMES, DIRECTORIES]), 2)
        self.run(side, f"[ ! -e {old} ] || [ -e {new} ] || "
                       f"{{ mkdir -p ./{os.path.dirname(new)}; mv {old} {new}; }}")

    def touch(self, side):
        name = self.random.choice(NAMES)
        self.run(side, f"[ ! -f {name} ] || {{ sed -i s/nothing/x/ {name}; touch {name}; }}")

    def commit(self, side):
        name = self.random.choice(NAMES)
        touched = self.run(side, f"[ ! -f {name} ] || git add {name}; "
                                 f"{GIT_IDENTITY} commit -q --allow-empty -m {side}; "
                                 "git show --name-only --format=")
        assert touched.split() in ([], [name]), "the commit undid other work"

    # What is done with the sandbox.

    def command(self, *words, expect=0):
        self.log.append(shlex.join(words))
        return self.cowfold(*words, expect=expect)

    def apply(self):
        chosen = self.random.choice([[], [], [self.random.choice(NAMES)]])
        assert self.command("apply", self.sandbox, *chosen, expect=None).code in (0, 1)

    def sync(self):
        assert self.command("sync", self.sandbox, expect=None).code in (0, 1)

    def resolve(self):
        self.run("box", "grep -rlE --exclude-dir=.git '^[<>]{7}' . | "
                        "xargs -r sed -i -E '/^[<=>|]{7}/d'")

    def start_process(self):
        self.run("box", "sleep 600 >/dev/null 2>&1 &")

    def snapshot(self):
        name = f"{self.name}-{len(self.snapshots)}"
        self.command("snapshot", "create", self.sandbox, name)
        self.snapshots[name] = self.lines("box")

    def restore(self):
        if self.snapshots:
            name = self.random.choice(sorted(self.snapshots))
            self.owed &= self.lines("host") | self.snapshots[name]
            self.command("snapshot", "restore", self.sandbox, name)

    def kill_keeper(self):
        keepers = self.machine.processes("cowfold-keeper")
        for keeper in keepers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(keeper.pid, signal.SIGKILL)
        wait_until(lambda: not set(keepers) & set(self.machine.processes()), "the keeper is dead")

    def restart(self):
        """Whatever ends the sandbox, perhaps half-way through a change, it is used again."""
        ending = self.random.choice(["stop", "kill", "kill in apply", "kill in sync"])
        self.log.append(f"{ending} {'the server' if self.server else 'the sandbox'}")
        front = self.cowfold.spawn(ending.split()[-1], self.sandbox) if " " in ending else None
        time.sleep(self.random.uniform(0, 0.015) if front else 0)
        if ending != "stop" and (not self.server or self.random.random() < 0.5):
            self.kill_keeper()
        if front:
            front.communicate()
        if self.server:
            self.server.close() if ending == "stop" else self.server.process.kill()
            if front:
                self.cowfold("stop", self.sandbox, expect=None)  # that may have started it again
            wait_until(lambda: not self.machine.processes(), "the server's processes have ended")
            self.serve()
        elif ending == "stop":
            self.cowfold("stop", self.sandbox)

    # The account.

    def check(self):
        assert not self.owed - self.lines("host") - self.lines("box"), "lines are on neither side"

    def bring_home(self):
        """After the advised steps, only what is reported as refused may be missing on the host."""
        self.sync()
        self.resolve()
        self.log.append("apply")
        _, refused = apply(self.cowfold, self.sandbox, expect=None)
        refused.pop(".git", None)
        left = " ".join(refused) or "/dev/null"
        reported = LINE.findall(self.run("box", f"cat {left} 2>/dev/null || true"))
        assert not self.owed - self.lines("host") - set(reported), refused
        assert set(changes(self.cowfold, self.sandbox)) <= set(refused)

    def play(self, steps):
        edits = [self.insert] * 5 + [self.remove_line, self.remove_file, self.rename, self.touch,
                                     self.commit]
        others = [self.apply, self.sync, self.restart] * 2 + [
            self.resolve, self.start_process, self.snapshot, self.restore]
        try:
            for _ in range(steps):
                if self.random.random() < 0.65:
                    self.random.choice(edits)(self.random.choice(["host", "box"]))
                else:
                    self.random.choice(others)()
            self.check()
            self.bring_home()
            self.check()
        except AssertionError as failure:
            raise AssertionError("\n".join([*self.log, str(failure)])) from failure
        finally:
            self.cowfold("rm", "-f", self.sandbox)
            if self.server:
                self.server.close()
            if self.snapshots:
                self.cowfold("snapshot", "rm", *self.snapshots)
