"""Images on their way into a store, and out of it."""

import gzip
import os

from harness.archives import digest, directory, file, hardlink, layer, oci_archive, opaque
from harness.archives import symlink, whiteout
from harness.projects import read_tree

from .base import Scenario

NOTED = {"pax_headers": {"SCHILY.xattr.user.note": "kept"}}


class Import(Scenario):
    """Into a store that is yet to be made."""

    images = []
    LAYERS = [layer(directory("d", 0o750, uid=1, **NOTED), directory("e", **NOTED), file("gone"),
                    file("d/a", "a" * 5000, 0o4755, **NOTED), hardlink("b", "d/a"),
                    symlink("c", "b"), file("e/old")),
              layer(whiteout("gone"), directory("e"), opaque("e"), hardlink("again", "b"),
                    file("d/new", "new", uid=2, mtime=5))]

    def prepare(self):
        self.archive = oci_archive(self.cowfold.home / "image.tar", self.LAYERS,
                                   compress=("gzip", lambda data: gzip.compress(data, mtime=0)))

    def command(self):
        return ["image", "import", self.archive, "made"]

    def layers(self):
        top = self.cowfold.store / "layers"
        return {path: (entry, (status := (top / path).lstat()).st_uid, status.st_nlink,
                       sorted(name for name in os.listxattr(top / path, follow_symlinks=False)
                              if name.startswith(("user.overlay.", "user.note"))))
                for path, entry in read_tree(top).items()}

    def check(self):
        if not self.succeeded and not self.listed("image", "ls"):
            self.cowfold(*self.command())
        assert len(self.listed("image", "ls")) == 1
        self.same("layers", self.layers())
        self.same("entries", "\n".join(sorted(self.cowfold.store_entries())))


class Pull(Import):
    """The test's registry holds the same layers under this name."""

    NAME = "made:1"

    def prepare(self):
        pass

    def command(self):
        return ["image", "pull", f"127.0.0.1:5000/{self.NAME}"]


class Export(Import):
    def prepare(self):
        super().prepare()
        self.cowfold(*super().command())
        self.output = self.cowfold.home / "exported.tar"
        self.output.write_text("older")

    def command(self):
        return ["image", "export", "made", self.output]

    def check(self):
        if self.succeeded or self.output.read_bytes() != b"older":
            self.same("archives", {"digest": digest(self.output.read_bytes())})
        assert list(self.cowfold.home.glob("exported*")) == [self.output]
