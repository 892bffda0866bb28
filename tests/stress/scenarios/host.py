"""The `host` image, on a machine whose /etc has one of each kind of entry.

A real /etc repeats the same few steps for thousands of files, and differs between machines.
"""

import hashlib
import os
import shutil

from harness import linux
from harness.projects import Project

from .base import LIMITS, Scenario, guards
from .launch import Run

REAL = ["passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "ld.so.cache"]
FILES = {"tool/shipped": "one\n", "tool/from-usr": "two\n", "tool/edited": "secret\n",
         "tool/closed": "secret\n", "closed/open": "one\n", "machine-id": "secret\n",
         "ssl/openssl.cnf": "secret\n", "ssl/certs/site.crt": "public\n",
         "ssl/certs/site.pem": "-----BEGIN PRIVATE KEY-----\nsecret\n"}
LINKS = {"alternatives/awk": os.path.realpath("/usr/bin/awk"), "tool/outward": "/root/.netrc"}
COPIED = {"/etc/ld.so.cache", "/etc/tool/shipped", "/etc/tool/from-usr", "/etc/alternatives/awk",
          "/etc/ssl/openssl.cnf", "/etc/ssl/certs/site.crt"}


def digest(name):
    return hashlib.md5(FILES[name].encode()).hexdigest()


def shrink_etc(machine):
    etc, dpkg = machine.mkdir("small-etc"), machine.mkdir("dpkg/info").parent
    for name in REAL:
        shutil.copy(f"/etc/{name}", etc)
    for name in [*FILES, *LINKS]:
        (etc / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (etc / name).write_text(text)
    for name, target in LINKS.items():
        (etc / name).symlink_to(target)
    (etc / "tool/closed").chmod(0o640)
    (etc / "closed").chmod(0o750)
    (dpkg / "status").write_text(
        f"Package: tool\nConffiles:\n /etc/tool/shipped {digest('tool/shipped')}\n")
    (dpkg / "info/tool.md5sums").write_text(f"{digest('tool/from-usr')}  usr/share/tool/template\n")
    linux.mount(etc, "/etc", flags=linux.MS_BIND)
    linux.mount(dpkg, "/var/lib/dpkg", flags=linux.MS_BIND)


class RunHost(Run):
    """On the host's programs, in a linked worktree where git tracks a hidden file."""

    def prepare(self):
        Project(self.cowfold, {"a": "", "d/.env": "secret"}).commit().sh(
            "git worktree add -q ../linked; chmod 750 ../linked/d")
        self.cowfold("run", "host", "true")  # see CopyEtc
        self.cowfold.wait_until_clean()

    def command(self):
        return ["run", *LIMITS, "--project", "linked", "host", "sh", "-c",
                guards("ls / /etc /etc/ssl; stat -c %a d; git status --short; git log --format=%s")]


class CopyEtc(Scenario):
    """A store's first run on the host's programs. The copy of /etc that it leaves must be whole."""

    def command(self):
        return ["run", "host", "true"]

    def check(self):
        assert self.succeeded or self.listed("ls") == []
        script = r"find /etc -printf '%p %M %U %l\n' -type f -printf '%p %s\n' | sort"
        self.same("the files of /etc", self.cowfold.sh(script, image="host"))
        found = {line.split()[0] for line in self.seen["the files of /etc"].splitlines()}
        assert found & {f"/etc/{name}" for name in ["ld.so.cache", *FILES, *LINKS]} == COPIED
