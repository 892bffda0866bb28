"""Runs the built cowfold as one identity, on one store, in a stripped environment."""

import contextlib
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import services
from .mcp import HANDSHAKE, McpClient
from .waiting import SLOWDOWN, settled

SANITIZER_REPORT = re.compile(r"==ERROR: \w+Sanitizer|\.[ch]:\d+:\d+: runtime error: ")


@dataclass
class Result:
    code: int
    raw: bytes  # stdout, undecoded
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


class Cowfold(contextlib.ExitStack):
    """`cowfold("ls", "--json")` runs a command to its end and checks that it exits 0.

    `home` is the identity's own directory and the working directory, `store` the store, and `env`
    the whole environment. For a second store, enter another Cowfold with another `store`.
    """

    def __init__(self, machine, identity, store=None):
        super().__init__()
        self.machine = machine
        self.identity = identity
        self.binary = machine.session.bin / "cowfold"
        self.home = machine.mkdir(f"home/{identity.login}", identity.uid)
        self.store = store or self.home / "store"
        sanitizer = f"log_path={machine.reports}/report:print_stacktrace=1"
        self.env = {
            "HOME": str(self.home), "LOGNAME": identity.login, "USER": identity.login,
            "PATH": "/usr/local/bin:/usr/bin:/bin", "SHELL": "/bin/sh", "TERM": "dumb",
            "COWFOLD_STORE": str(self.store), "ASAN_OPTIONS": sanitizer, "UBSAN_OPTIONS": sanitizer,
        }
        self.callback(self._remove_sandboxes)

    def __call__(self, *args, expect=0, input=b"", env=None, timeout=30, **popen):
        """Returns a Result. `expect` is the exit code, or None for any; `env` adds variables."""
        data = input.encode() if isinstance(input, str) else input
        process = self.spawn(*args, env=env, **popen)
        out, err = process.communicate(data if process.stdin else None, timeout * SLOWDOWN)
        out, err = out or b"", (err or b"").decode(errors="replace")
        self.sandbox_dirs()
        assert not SANITIZER_REPORT.search(err), err
        assert expect in (None, process.returncode), \
            f"cowfold {args} exited {process.returncode}, not {expect}:\n{err}{out[:2000]}"
        return Result(process.returncode, out, out.decode(errors="replace"), err)

    def refuse(self, *args, expect=1, **options):
        """Runs a command that must fail with a cause and a remedy, and returns its stderr."""
        stderr = self(*args, expect=expect, **options).stderr
        assert re.search(r"^cowfold: (?!hint:|warning:)\S", stderr, re.M), f"no cause: {stderr}"
        assert re.search(r"^cowfold: hint: \S", stderr, re.M), f"no remedy: {stderr}"
        return stderr

    def sh(self, script, *options, image="busybox", **call):
        """Returns the stdout of a shell script, run in a new sandbox."""
        return self("run", *options, image, "--", "/bin/sh", "-c", script, **call).stdout

    def create(self, *options, image="busybox"):
        """Returns the id of a new persistent sandbox, which is removed after the test."""
        return self("create", *options, image).stdout.strip()

    def exec(self, sandbox, script, *options, **call):
        """Returns the stdout of a shell script, run in a live sandbox."""
        return self("exec", *options, sandbox, "--", "/bin/sh", "-c", script, **call).stdout

    def mcp(self, *options, version=HANDSHAKE, **popen):
        """Starts a server and returns its McpClient. With version=None, nothing is sent."""
        client = McpClient(self, options, **popen)
        self.callback(client.finish)
        if version:
            client.connect(version)
        return client

    def spawn(self, *args, env=None, **popen):
        """Starts a command with piped streams. The Popen's pid is cowfold's own."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(self.argv(*args), env={**self.env, **(env or {})},
                                   **{"cwd": self.home, **pipes, **popen})
        self.callback(self._stop, process)
        return process

    def argv(self, *args):
        """Returns the command line by which root runs `cowfold ARGS` as this identity."""
        return self.machine.cgroups.command(self.identity.command(*map(str, [self.binary, *args])))

    def delegate_cgroups(self):
        """Lets this identity enforce limits. Without it a user has no cgroup to write to."""
        self.machine.cgroups.delegate(self.identity.uid)

    def load_images(self, *names):
        """Fills a store not yet made with fixture images, each imported once per session."""
        if not names:
            return
        session = self.machine.session
        template = session.dir / "-".join(["store", self.identity.name, *names])
        if not template.exists():
            for name in names:
                archive = (services.archive(session, name) if name in services.IMAGES
                           else session.archive(name))
                self("image", "import", archive, name, timeout=120)
            self.store.rename(template)
        # Layers are immutable, so tests can share their files.
        shared = [path for path in template.iterdir() if path.name in ("layers", "originals")]
        rest = [path for path in template.iterdir() if path not in shared]
        self.store.mkdir(template.stat().st_mode)
        os.chown(self.store, self.identity.uid, self.identity.uid)
        subprocess.run(["cp", "-a", "--link", *shared, self.store], check=True)
        subprocess.run(["cp", "-a", *rest, self.store], check=True)

    def sandbox_dirs(self):
        """Returns the directories of live sandboxes, and of those still being deleted."""
        found = [*self.store.glob("sandboxes/*"), *self.store.glob("trash/*")]
        self.machine.sandbox_ids.update(path.name for path in found)
        return found

    def leftovers(self):
        """Returns whatever remains of sandboxes: processes, cgroups, mounts and directories."""
        mounts = Path("/proc/thread-self/mountinfo").read_text(errors="replace").splitlines()
        return [*self.sandbox_dirs(), *self.machine.sandbox_cgroups(), *self.machine.processes(),
                *(line for line in mounts if f"{self.store}/" in line)]

    def wait_until_clean(self):
        left = settled(self.leftovers)
        assert not left, f"left behind: {left}"

    @staticmethod
    def _stop(process):
        process.kill()
        with process:
            pass

    def _remove_sandboxes(self):
        """Removes the persistent sandboxes. The others must go by themselves."""
        if any(self.store.glob("sandboxes/*")):
            # A sandbox whose server has just closed may be listed and then be gone.
            for sandbox in self("ls", "--json").json():
                self("rm", sandbox["sandboxId"], expect=None)
        left = settled(self.sandbox_dirs)
        assert not left, f"sandbox directories were left: {left}"
        assert f"{self.store}/" not in Path("/proc/thread-self/mountinfo").read_text()
