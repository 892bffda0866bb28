"""What one pytest process keeps between tests."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import linux

CHECKOUT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("COWFOLD_BUILD", CHECKOUT / "build")).resolve()
FIXTURES = Path(os.environ.get("COWFOLD_FIXTURES", CHECKOUT / "build/fixtures")).resolve()


def remove_tree(path):
    subprocess.run(["rm", "-rf", "--one-file-system", "--", path], check=True)


class Session(contextlib.ExitStack):
    """A scratch directory with copies of the programs (`bin`) and of the fixture images.

    They are copied because the checkout may be closed to the test users, or read-only.
    """

    def __enter__(self):
        super().__enter__()
        os.umask(0o022)
        self.dir = Path(tempfile.mkdtemp(prefix="cowfold-test-"))
        self.callback(remove_tree, self.dir)
        self.dir.chmod(0o755)
        self.bin = self.dir / "bin"
        self.bin.mkdir()
        for program in BUILD.glob("cowfold*"):
            if program.is_file() and os.access(program, os.X_OK):
                Path(shutil.copyfile(program, self.bin / program.name)).chmod(0o755)
        linux.adopt_orphans()
        self.enter_context(linux.private_namespaces())
        return self

    def archive(self, image):
        """Returns a path, readable by all, of the OCI archive "busybox" or "debian"."""
        source, copy = FIXTURES / f"{image}.tar", self.dir / f"{image}.tar"
        if not copy.exists():
            assert source.exists(), f"{source} is missing: run `make fixtures`"
            shutil.copyfile(source, copy)
        return copy
