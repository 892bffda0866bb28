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


def make(goal, home="/nowhere", **variables):
    """Runs a goal on the build as it stands."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    subprocess.run(["make", "-s", "-C", CHECKOUT, "--assume-old=all", f"BUILD={BUILD}", goal,
                    *settings], env={"PATH": os.environ["PATH"], "HOME": str(home)}, check=True)


class Session(contextlib.ExitStack):
    """A scratch directory with copies of the programs (`bin`) and of the fixture images.

    They are copied because the checkout may be closed to the test users, or read-only.
    """

    def __enter__(self):
        super().__enter__()
        os.umask(0o022)
        self.dir = Path(tempfile.mkdtemp(prefix="cowfold-test-"))
        self.callback(remove_tree, self.dir)
        self.enter_context(linux.private_namespaces())
        self._mount_scratch_filesystem()
        self.dir.chmod(0o755)
        self.bin = self.dir / "bin"
        self.bin.mkdir()
        for program in BUILD.glob("cowfold*"):
            if program.is_file() and os.access(program, os.X_OK):
                Path(shutil.copyfile(program, self.bin / program.name)).chmod(0o755)
        linux.adopt_orphans()
        return self

    def _mount_scratch_filesystem(self):
        """Puts a throw-away ext4 on the directory, where the machine has loop devices.

        It takes an overlay whatever /tmp is, and spares the tests a real disk's flushes and
        discards, which can cost more than all else that they do.
        """
        with tempfile.NamedTemporaryFile(dir=self.dir.parent, prefix="cowfold-disk-") as disk:
            disk.truncate(16 << 30)
            script = ('PATH=$PATH:/usr/sbin; test -e /dev/loop-control && '
                      'mkfs.ext4 -q -O ^has_journal -E nodiscard,lazy_itable_init "$1" && '
                      'mount -o loop,nobarrier,noinit_itable "$1" "$2"')
            if subprocess.run(["sh", "-c", script, "sh", disk.name, self.dir]).returncode == 0:
                self.callback(subprocess.run, ["umount", "--lazy", self.dir], check=True)

    def runsc(self):
        """Returns a path of gVisor's runsc that all can run."""
        source, copy = FIXTURES / "gvisor/runsc", self.dir / "runsc"
        if not copy.exists():
            assert source.exists(), f"{source} is missing: run `make test-gvisor`"
            Path(shutil.copyfile(source, copy)).chmod(0o755)
        return copy

    def archive(self, image):
        """Returns a path, readable by all, of the OCI archive "busybox" or "debian"."""
        source, copy = FIXTURES / f"{image}.tar", self.dir / f"{image}.tar"
        if not copy.exists():
            assert source.exists(), f"{source} is missing: run `make fixtures`"
            shutil.copyfile(source, copy)
        return copy
