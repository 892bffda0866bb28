"""One test's private view of the machine, and the check that the test left nothing on it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from . import linux
from .cgroups import Cgroups
from .identity import IDENTITIES
from .runtime import GVISOR, guest_process
from .session import remove_tree
from .waiting import settled

USERS = [identity for identity in IDENTITIES.values() if identity.uid]

# All that LeakSanitizer writes if its process is killed during the check: no finding.
KILLED_WHILE_CHECKED = re.compile(r"(==\d+==Unable to get registers from thread \d+\.\n)?")


class Machine(contextlib.ExitStack):
    """Namespaces with no way out, private accounts and name service, and a scratch `dir`."""

    def __init__(self, session):
        super().__init__()
        self.session = session
        self.etc = {}
        self.sandbox_ids = set()

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="t", dir=self.session.dir))
        self.callback(remove_tree, self.dir)
        self.dir.chmod(0o755)
        self.reports = self.mkdir("sanitizer")
        self.reports.chmod(0o1777)
        self.enter_context(linux.private_namespaces())
        self._replace_etc()
        if GVISOR:
            self.write_etc("cowfold/config.json",
                           json.dumps({"runtime": "gvisor", "runsc": str(self.session.runsc())}))
        self.cgroups = Cgroups(f"test-{os.getpid()}-{self.dir.name}")
        self.callback(self.cgroups.remove)
        self.earlier = {process.pid for process in linux.descendants()}
        self.callback(self._check_nothing_left)
        return self

    def mkdir(self, name, owner=0):
        """Makes a directory in the test's scratch space, if it is not there yet."""
        path = self.dir / name
        path.mkdir(parents=True, exist_ok=True)
        os.chown(path, owner, owner)
        return path

    def add_address(self, address, *names):
        """Gives loopback an address (a "public" one is from 203.0.113.0/24) and names for it."""
        subprocess.run(["ip", "address", "replace", address, "dev", "lo"], check=True)
        if names:
            self.add_host(address, *names)

    def add_host(self, address, *names):
        """Adds a line to the test's hosts file. Other names go to a resolver on 127.0.0.1."""
        self.write_etc("hosts", f"{self.etc['hosts'].read_text()}{address} {' '.join(names)}\n")

    def write_etc(self, name, text):
        """Makes /etc/`name` hold `text`, for this test only."""
        if name not in self.etc:
            target = Path("/etc", name)
            if not target.is_file():
                self._make_in_etc(target)
            self.etc[name] = self.mkdir("etc") / str(len(self.etc))
            self.etc[name].touch()
            linux.mount(self.etc[name], target, flags=linux.MS_BIND)
        self.etc[name].write_text(text)

    def processes(self, comm=None):
        """Returns the live processes that this test started, directly or not."""
        return [process for process in linux.descendants()
                if process.alive and process.pid not in self.earlier
                and comm in (None, process.comm)]

    @contextlib.contextmanager
    def sparing(self):
        """Within it, the processes that are alive now do not count as the test's."""
        before = self.earlier
        self.earlier = {process.pid for process in linux.descendants()}
        try:
            yield
        finally:
            self.earlier = before

    def running(self, *argv):
        """Returns those of the test's processes whose command line is exactly `argv`."""
        # Several processes of the host stand for each of a guest's.
        found = {process.pid if process.argv == list(argv)
                 else GVISOR and guest_process(process, argv): process
                 for process in self.processes()}
        return [process for name, process in found.items() if name]

    def zombies(self, parent):
        return [each for each in linux.descendants() if each.parent == parent and not each.alive]

    def sandbox_cgroups(self):
        """Returns the cgroups that the test's commands made."""
        return self.cgroups.made(self.sandbox_ids)

    def _replace_etc(self):
        homes = {user: self.dir / "home" / user.login for user in USERS}
        ranges = "".join(f"{u.login}:{u.subids.start}:{len(u.subids)}\n" for u in USERS if u.subids)
        for name, text in {
            "passwd": Path("/etc/passwd").read_text() + "".join(
                f"{u.login}:x:{u.uid}:{u.uid}::{home}:/bin/sh\n" for u, home in homes.items()),
            "group": Path("/etc/group").read_text() + "".join(
                f"{user.login}:x:{user.uid}:\n" for user in USERS),
            "subuid": ranges,
            "subgid": ranges,
            "hosts": "127.0.0.1 localhost\n::1 localhost\n",
            "resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
            # Other name services answer through sockets that lead out of the namespace.
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        }.items():
            self.write_etc(name, text)
        if os.path.isdir("/etc/cowfold"):
            linux.mount("tmpfs", "/etc/cowfold", "tmpfs", options="mode=755")

    def _make_in_etc(self, target):
        """Makes a mount point that the real /etc lacks, in an overlay that hides the real one."""
        layer = self.dir / "etc-layer"
        if not layer.exists():
            layer.mkdir()
            linux.mount("tmpfs", layer, "tmpfs")
            (layer / "upper").mkdir()
            (layer / "work").mkdir()
            linux.mount("overlay", "/etc", "overlay",
                        options=f"lowerdir=/etc,upperdir={layer}/upper,workdir={layer}/work")
            if os.path.isdir("/etc/cowfold"):
                linux.mount("tmpfs", "/etc/cowfold", "tmpfs", options="mode=755")
            for name, source in self.etc.items():
                linux.mount(source, Path("/etc", name), flags=linux.MS_BIND)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.touch()

    def _check_nothing_left(self):
        processes = [(process, process.argv) for process in settled(self.processes)]
        cgroups = settled(self.sandbox_cgroups)
        settled(self.kill_and_reap)
        reports = [path.read_text(errors="replace") for path in self.reports.iterdir()]
        reports = [text for text in reports if not KILLED_WHILE_CHECKED.fullmatch(text)]
        assert not reports, "sanitizer reports:\n" + "\n".join(reports)
        assert not processes, f"processes were left: {processes}"
        assert not cgroups, f"cgroups were left: {cgroups}"

    def kill_and_reap(self):
        """Kills the test's processes, and returns those that there were, dead or alive."""
        left = [process for process in linux.descendants() if process.pid not in self.earlier]
        for process in left:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(process.pid, signal.SIGKILL)
                os.waitpid(process.pid, os.WNOHANG)
        return left
