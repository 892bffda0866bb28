"""Directories of the host for a sandbox to work on.

    project = Project(cowfold, {"src/a.c": "int a;\\n", "link": Link("src/a.c"), "empty/": None})
    sandbox = cowfold.create("--project", project)
"""

import os
import stat
import subprocess
from pathlib import Path

GIT_IDENTITY = "git -c user.name=Test -c user.email=test@example.com"


class Link(str):
    """The text of a symbolic link."""


def read_tree(top, skip=(".git",)):
    """Returns {path: (mode, bytes or link text)} of everything beneath `top`."""
    found = {}
    for directory, dirs, files in os.walk(top):
        dirs[:] = [name for name in dirs if name not in skip]
        for path in (Path(directory, name) for name in dirs + files):
            mode = path.lstat().st_mode
            content = (os.readlink(path) if stat.S_ISLNK(mode)
                       else path.read_bytes() if stat.S_ISREG(mode) else None)
            found[str(path.relative_to(top))] = (mode, content)
    return found


def changes(cowfold, sandbox, *paths):
    """Returns {path: kind} from `cowfold diff`, with a "!" after the kind of a conflict."""
    return {change["path"]: change["kind"] + "!" * change["conflict"]
            for change in cowfold("diff", "--json", sandbox, *paths).json()}


def apply(cowfold, sandbox, *args, expect=0):
    """Returns the paths that `cowfold apply` wrote, and {path: reason} of those it refused."""
    reply = cowfold("apply", "--json", sandbox, *args, expect=expect).json()
    return set(reply["applied"]), {item["path"]: item["reason"] for item in reply["refused"]}


class Project(os.PathLike):
    """A directory in the identity's home, which `owner` owns if that is another uid."""

    def __init__(self, cowfold, files=None, name="project", owner=None):
        self.cowfold = cowfold
        self.owner = cowfold.identity.uid if owner is None else owner
        self.path = cowfold.home / name
        self._make_dirs(self.path)
        self.write(files or {})

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name):
        return self.path / name

    def _make_dirs(self, path):
        if not path.exists():
            self._make_dirs(path.parent)
            path.mkdir()
            os.chown(path, self.owner, self.owner)

    def write(self, files):
        """Writes each file in place. A name that ends in a slash is a directory."""
        for name, content in files.items():
            path = self.path / name
            self._make_dirs(path if name.endswith("/") else path.parent)
            if isinstance(content, Link):
                path.symlink_to(content)
            elif content is not None:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            os.lchown(path, self.owner, self.owner)

    def save(self, name, content):
        """Writes a file as editors do, by renaming a new one over it."""
        self.write({f"{name}~": content})
        (self.path / f"{name}~").rename(self.path / name)

    def sh(self, script, **options):
        """Runs a script on the host, in the directory and as its owner. $GIT can commit."""
        return subprocess.run(["sh", "-ec", script], cwd=self.path, check=True, user=self.owner,
                              group=self.owner, env={**self.cowfold.env, "GIT": GIT_IDENTITY},
                              stdout=subprocess.PIPE, **options).stdout.decode()

    def commit(self):
        self.sh("git init -qb main; git add -A; $GIT commit -qm first")
        return self

    def tree(self, skip=()):
        return read_tree(self.path, skip)
