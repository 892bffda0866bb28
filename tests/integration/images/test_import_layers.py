"""What a sandbox sees of its image's layers, and that no entry gets out of its layer."""

import io
import os
import random
import stat
import struct
import subprocess
import tarfile

import pytest

from harness import as_identity, every_identity
from harness.archives import (busybox_layer, directory, entry, file, hardlink, layer, oci_archive,
                              oci_files, opaque, symlink, whiteout, write_layout)
from harness.pulling import refused, top_layer

pytestmark = pytest.mark.images()


@pytest.fixture
def load(cowfold, tmp_path):
    """Imports busybox and these layers as "app", and returns the warnings."""
    def run(*layers):
        archive = oci_archive(tmp_path / "app.tar", [busybox_layer(), *layers])
        return cowfold("image", "import", archive, "app").stderr
    return run


def lines(cowfold, script):
    return cowfold.sh(script, image="app").splitlines()


def listing(cowfold, path="/t"):
    """Through readdir alone, which is where a stray whiteout shows."""
    return [line for line in lines(cowfold, f"cd {path} && ls -AR 2>&1") if line]


@every_identity
def test_whiteouts_hide_lower_layers_only_in_any_order(cowfold, load):
    lower = [file(f"t/{name}/sub/old") for name in ("a", "b", "c", "d", "e", "gone")]
    load(layer(*lower), layer(
        whiteout("t/a"), file("t/a/new"),
        file("t/b/new"), whiteout("t/b"),
        whiteout("t/c/sub/old"), file("t/c/new"), opaque("t/c"), directory("t/c"),
        file("t/d"), directory("t/d"),
        whiteout("t/e/sub"), directory("t/e"), whiteout("t/gone"), whiteout("t/gone/sub"),
        file("t/own"), whiteout("t/own"), file("t/n/new"), whiteout("t/n/nothing"),
        whiteout("t/nowhere/x"), file(".wh..wh.plnk/1.2"), file(".wh..wh.aufs")))
    assert listing(cowfold) == [".:", "a", "b", "c", "d", "e", "n", "own", "./a:", "new", "./b:",
                                "new", "./c:", "new", "./d:", "./e:", "./n:", "new"]


@pytest.mark.guest
def test_an_opaque_root(cowfold, load):
    marker = layer(file("t/new"), opaque(""))[:1024]
    load(layer(file("t/old"), file("stale")), marker + busybox_layer())
    assert lines(cowfold, "ls /t; ls / | grep -c stale || :") == ["new", "0"]


@as_identity("root", "user")
def test_missing_parents_keep_what_is_below(cowfold, load):
    load(layer(directory("t/tmp", 0o1777, uid=3, gid=4, mtime=99), directory("t/usr/lib"),
               symlink("t/lib", "usr/lib"), symlink("t/abs", "/t/lib/../lib"),
               symlink("t/was", "usr"), directory(".", 0o700)),
         layer(file("t/tmp/x"), file("t/lib/a"), file("t/abs/b"), file("t/was/c"),
               directory("t/was"), file("t/fresh/d")))
    assert lines(cowfold, "cd /t; stat -c '%a %u %g %Y' tmp; stat -c %F lib was; ls usr/lib usr/c;"
                          "stat -c %a / fresh") == [
        "1777 3 4 99", "symbolic link", "directory", "usr/c", "", "usr/lib:", "a", "b",
        "755", "755"]


@as_identity("root", "user")
def test_owners_modes_links_and_special_files(cowfold, load):
    load(layer(file("t/low", "below", 0o4750, uid=8, gid=9), file("t/null")), layer(
        directory("t/shut", 0, mtime=77), file("t/shut/in", "x", 0),
        directory("t/shared", 0o2775, gid=5), file("t/shared/roots"), file("t/shared/d/f"),
        file("t/suid", "x", 0o6755, uid=1000, gid=1001), hardlink("t/twin", "./t/suid"),
        hardlink("t/up", "/t/low"), hardlink("t/up", "t/up"), entry("t/fifo", tarfile.FIFOTYPE),
        entry("t/null", tarfile.CHRTYPE, devmajor=1, devminor=3), file("t/shut/late")))
    assert lines(cowfold, "cd /t; stat -c '%a %Y' shut; cat up; echo; stat -c %F fifo; ls | xargs;"
                          "stat -c '%a %u:%g %h' shared/roots twin low") == [
        "0 77", "below", "fifo", "fifo low shared shut suid twin up",
        "644 0:0 1", "6755 1000:1001 2", "4750 8:9 2"]


@every_identity
def test_ids_beyond_the_map_squash(cowfold, load, identity):
    assert "belong to root instead" in load(layer(
        file("t/npm", "x", 0o6755, uid=718322462, gid=718322462), file("t/user", uid=1000)))
    assert lines(cowfold, "stat -c '%a %u %g' /t/npm /t/user") == [
        "755 0 0", "644 0 0" if identity.name == "single" else "644 1000 0"]


@as_identity("root", "user")
def test_extended_attributes(cowfold, load):
    def attributes(**pairs):
        return {"pax_headers": {f"SCHILY.xattr.{key.replace('_', '.')}": value
                                for key, value in pairs.items()}}

    capability = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0).decode()
    load(layer(file("t/d/old")), layer(
        file("t/ping", "x", 0o755, uid=5, **attributes(security_capability=capability, user_a="b")),
        directory("t/d", **attributes(user_overlay_opaque="y", user_overlay_redirect="/etc",
                                      trusted_overlay_opaque="y"))))
    top = top_layer(cowfold, "app")
    assert sorted(os.listxattr(top / "t/ping")) == ["security.capability", "user.a"]
    assert os.listxattr(top / "t/d") == [] and lines(cowfold, "ls /t/d") == ["old"]


def test_tars_as_real_tools_write_them(cowfold, load, tmp_path):
    (tmp_path / "t").mkdir()
    with open(tmp_path / "t/sparse", "wb") as sparse:
        sparse.seek(1 << 20), sparse.write(b"middle"), sparse.truncate(3 << 20)
    holey = [subprocess.run(["tar", "-cS", f"--format={form}", "-C", tmp_path, "t"],
                            capture_output=True, check=True).stdout for form in ("gnu", "pax")]
    odd = ["e\u0301", "\u00e9", "\udcff", "a,b:c\\", "x" * 255]
    cowfold.env["LC_ALL"] = "C.UTF-8"
    for data in holey:
        load(data)
        made = top_layer(cowfold, "app") / "t/sparse"
        assert made.read_bytes() == (tmp_path / "t/sparse").read_bytes()
        assert made.stat().st_blocks < 100
    assert "size limit" in refused(cowfold, "image", "import", "--max-image-size", "2m",
                                   oci_archive(tmp_path / "holes.tar", holey))
    load(b"", bytes(1024), layer(file("t/unpadded", "abc"))[:515],
         layer(*(file(name) for name in odd)) + b"after the end")
    assert sorted(os.listdir(top_layer(cowfold, "app"))) == sorted(odd)
    assert lines(cowfold, "cat /t/unpadded") == ["abc"]


@as_identity("root", "user")
def test_no_entry_gets_outside_its_layer(cowfold, load, tmp_path):
    victim = tmp_path / "victim"
    victim.mkdir()
    victim.chmod(0o777)
    (victim / "file").write_text("safe")
    (victim / "file").chmod(0o666)
    load(layer(symlink("t/low", victim)))
    below = top_layer(cowfold, "app")
    load(layer(symlink("t/low", victim)), layer(
        symlink("t/abs", victim), file("t/abs/a"), file("t/low/b"), whiteout("t/low/file"),
        symlink("t/up", "../" * 30 + str(victim)), file("t/up/c"), file(f"{victim}/d"),
        symlink("t/near", "../.."), file("t/near/e"),
        symlink("t/last", victim / "file"), file("t/last", "mine"),
        symlink("t/dir", victim), directory("t/dir", 0o700)))
    assert lines(cowfold, "cat /t/last; ls /e") == ["mine/e"]
    assert sorted(os.listdir(f"{top_layer(cowfold, 'app')}{victim}")) == ["a", "b", "c", "d"]
    for entries, message in [
        ([file("../out")], "outside the layer"), ([file("t/../../out")], "outside the layer"),
        ([hardlink("h", "../../format")], "outside the layer"),
        ([hardlink("h", victim / "file")], "not in the image"),
        ([symlink("s", victim), hardlink("h", "s/file")], "not in the image"),
        ([file("t/.wh...")], "names no file"), ([file(".wh.")], "names no file"),
        ([symlink("loop", "loop"), file("loop/x")], "symbolic links"),
        ([file("f"), file("f/x")], "Not a directory"), ([file("d/" * 600 + "x")], "too long"),
        ([file("\x1b[2J/../..")], "\\x1b"),
    ]:
        archive = oci_archive(tmp_path / "bad.tar", [layer(*entries)])
        assert message in refused(cowfold, "image", "import", archive), message
    assert os.listdir(victim) == ["file"] and (victim / "file").read_text() == "safe"
    assert stat.S_IMODE(victim.stat().st_mode) == 0o777 and os.listdir(below / "t") == ["low"]


class Stack:
    """Random layers beneath `root`. A model of the tree keeps each entry one that can apply."""

    def __init__(self, seed, root):
        self.random, self.root = random.Random(seed), root
        self.tree = {}  # path: kind, or for a link to a directory its target
        self.fresh = set()

    def layer(self):
        self.fresh = set()
        return [self.change() for _ in range(self.random.randrange(2, 12))]

    def remove(self, path, spare=(), inside=False):
        self.tree = {name: kind for name, kind in self.tree.items() if name in spare or not (
            name.startswith(path + "/") or (name == path and not inside))}

    def change(self):
        pick = self.random.choice
        directories = [self.root, *(path for path, kind in self.tree.items() if kind == "dir")]
        real = named = pick(directories)
        aliases = [path for path, kind in self.tree.items() if kind == "/" + real]
        name = pick("abcd")
        action = pick(["file", "file", "dir", "dir", "link", "hard", "whiteout", "opaque"])
        if action == "opaque" and real != self.root:
            self.remove(real, self.fresh, inside=True)
            return opaque(real)
        if action == "whiteout":
            self.remove(f"{real}/{name}", self.fresh)
            return whiteout(f"{real}/{name}")
        if aliases and self.random.random() < 0.7:
            named = pick(aliases)
        return self.add(action, f"{real}/{name}", f"{named}/{name}", pick(directories))

    def add(self, action, path, named, target):
        pick = self.random.choice
        if action != "dir" or self.tree.get(path) != "dir":
            self.remove(path)
        files = [name for name, kind in self.tree.items() if kind == "file"]
        self.tree[path] = {"dir": "dir", "link": "/" + target}.get(action, "file")
        self.fresh.update(path[:end] for end, at in enumerate(path + "/") if at == "/")
        owner = {"uid": pick([0, 0, 33, 65534]), "gid": pick([0, 0, 42]), "mtime": pick([1, 10**9])}
        if action == "dir":
            return directory(named, pick([0o755, 0o1777, 0o2750, 0o500, 0]), **owner)
        if action == "link":
            return symlink(named, pick(["/" + target, os.path.relpath(
                target, os.path.dirname(path))]), **owner)
        if action == "hard" and files:
            return hardlink(named, pick(files))
        return file(named, self.random.randbytes(pick([0, 5, 700])), pick([0o644, 0o4755, 0]),
                    **owner)


def described(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: (member.mode & 0o7777, member.uid, member.gid, (
            "dir" if member.isdir() else (member.mtime, member.linkname if member.issym()
                                          else tar.extractfile(member).read())))
                for member in tar}


@pytest.mark.parametrize("identity, seed", [("root", 1), ("user", 2)], indirect=["identity"])
def test_random_stacks_equal_what_umoci_unpacks(cowfold, tmp_path, seed):
    stacks = [Stack(f"{seed} {number}", f"t/{number}") for number in range(60)]
    layers = [busybox_layer(), *(
        layer(*(item for stack in stacks for item in stack.layer())) for _ in range(6))]
    layout = write_layout(tmp_path / "layout", oci_files(layers, name="v"))
    subprocess.run(["umoci", "raw", "unpack", "--image", f"{layout}:v", tmp_path / "root"],
                   check=True)
    theirs = subprocess.run(["busybox", "tar", "-cC", tmp_path / "root", "t"], check=True,
                            capture_output=True).stdout
    ours = cowfold("run", f"oci:{layout}", "tar", "-cC", "/", "t").raw
    assert described(ours) == described(theirs) and len(described(ours)) > 300
