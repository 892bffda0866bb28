"""Whatever a sandbox leaves in a snapshot, its export can be imported, and shows the same."""

import gzip
import json
import re
import subprocess
import tarfile

import pytest

from harness import as_identity
from harness.archives import busybox_layer, directory, file, layer, oci_archive
from harness.pulling import refused, top_layer

pytestmark = pytest.mark.images("busybox")

IMPORTED = "cowfold-snapshot:s"

# Runs in the host image. Walks by descriptor, since the paths may be too long to name.
DESCRIBE = """
import os, stat, zlib
top = os.stat('.')
def walk(path):
    for name in sorted(os.listdir(b'.')):
        s = os.lstat(name)
        row = [path + name, oct(s.st_mode), s.st_uid - top.st_uid, s.st_gid - top.st_gid,
               s.st_mtime_ns // 10**9]
        if stat.S_ISLNK(s.st_mode):
            row += [os.readlink(name)]
        else:
            row += sorted((key, os.getxattr(name, key)) for key in os.listxattr(name)
                          if not key.startswith('user.overlay.'))
        if stat.S_ISREG(s.st_mode):
            row += [s.st_nlink, s.st_size, zlib.crc32(open(name, 'rb').read())]
        print(ascii(row))
        if stat.S_ISDIR(s.st_mode):
            os.chdir(name), walk(path + name + b'/'), os.chdir('..')
walk(b'')
"""


def python(cowfold, sandbox, code):
    return cowfold("exec", sandbox, "python3", "-c", "import os, socket\n" + code).stdout


def carry_over(cowfold, sandbox, *options):
    """Snapshots, exports and imports. Returns the export's warnings."""
    cowfold("snapshot", "create", sandbox, "s")
    warnings = cowfold("image", "export", "snapshot:s", "s.tar").stderr
    cowfold("image", "import", *options, "s.tar")
    return warnings


def describe_imported(cowfold):
    return subprocess.check_output(["/usr/bin/python3", "-c", DESCRIBE], text=True,
                                   cwd=top_layer(cowfold, IMPORTED) / "workspace")


def test_odd_files_come_back_the_same(cowfold):
    sandbox = cowfold.create(image="host")
    before = python(cowfold, sandbox, r"""
names = [b'\xff\xfe', 'e\u0301'.encode(), b'a\nb', b'a\\b', b' ', b'a.wh.b', b'.wh', b'PaxHeader',
         b'n' * 100, b'n' * 255, b'\xe9' * 255]
for number, name in enumerate(names):
    os.mkdir(name, 0o3750)
    open(name + b'/' + name, 'wb').write(name)
    os.link(name + b'/' + name, f'hard{number}')
    os.symlink(name, name + b'/link')
    with open(name + b'/holes' + name[5:], 'wb') as holes:
        holes.write(name), holes.truncate(65 << 20 if number in (0, 2) else 1 << 20)
os.symlink('x' * 4095, 'far'), os.link('far', 'far2', follow_symlinks=False)
os.mkfifo('fifo', 0o640), os.link('fifo', 'fifo2')
for number, time in enumerate([-2**31, -1, 0, 2**33]):
    open(f'time{number}', 'w').close(), os.utime(f'time{number}', (time, time))
open('owned', 'w').close(), os.chown('owned', 65535, 65534), os.chmod('owned', 0)
for number, key in enumerate([b'plain', b'a/b:c', b'k' * 100]):
    open(f'marked{number}', 'w').close()
    os.setxattr(f'marked{number}', b'user.' + key, bytes(range(256)))
    os.setxattr(f'marked{number}', b'user.empty', b'')
""" + DESCRIBE)
    assert "leaves out" not in carry_over(cowfold, sandbox)
    assert describe_imported(cowfold).splitlines() == before.splitlines()


@pytest.mark.parametrize("name, levels, dropped", [("d", 512, 1), ("d" * 255, 15, 2)],
                         ids=["deep", "long"])
def test_paths_up_to_the_limit_are_kept_and_the_rest_is_named(cowfold, name, levels, dropped):
    sandbox = cowfold.create(image="host")
    python(cowfold, sandbox, f"""
for level in range({levels} + 2):
    for length in (1, 245, 246):
        open('f' * length, 'w').close()
    os.mkdir({name!r}), os.chdir({name!r})""")
    # Until then gVisor shows the times of its own clock, which can be a moment off the host's.
    cowfold("stop", sandbox)
    before = python(cowfold, sandbox, DESCRIBE)
    assert f"leaves out {dropped} of the paths" in carry_over(cowfold, sandbox)

    def fits(row):
        path = "workspace/" + row.split("'")[1]
        return len(path) <= 4095 and path.count("/") + ("'0o40" in row) <= 512

    kept = list(filter(fits, before.splitlines()))
    assert describe_imported(cowfold).splitlines() == kept != before.splitlines()


@as_identity("root", "user")
def test_a_name_like_a_whiteout_is_left_out_and_deletes_nothing(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "cd /bin; touch .wh..wh..opq .wh.ls; mkdir .wh.cat; echo 1 >.wh.cat/a;"
                 "ln .wh.cat/a kept")
    cowfold("snapshot", "create", sandbox, "earlier")
    cowfold.exec(sandbox, "rm /bin/.wh.ls")
    assert re.search(r"leaves out 3 .*'bin/\.wh\.\.wh\.\.opq'", carry_over(cowfold, sandbox))
    script = "cat /bin/kept; ls /bin"
    assert cowfold.sh(script + " -A", image=IMPORTED) == cowfold.exec(sandbox, script)


def test_a_socket_is_left_out_and_what_it_replaced_stays_gone(cowfold):
    sandbox = cowfold.create(image="host")
    cowfold.exec(sandbox, "touch old kept")
    cowfold("snapshot", "create", sandbox, "earlier")
    python(cowfold, sandbox, "os.remove('old')\n"
           "for name in ('old', 'new'): socket.socket(socket.AF_UNIX).bind(name)")
    carry_over(cowfold, sandbox)
    (hidden,) = (top_layer(cowfold, IMPORTED) / "workspace").iterdir()
    assert hidden.name == "old" and hidden.is_char_device()
    # Other runtimes would list a whiteout that hides nothing.
    assert b".wh.new" not in (cowfold.home / "s.tar").read_bytes()


def test_large_holes_stay_holes_and_are_no_bomb(cowfold, tmp_path):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "echo first >f; truncate -s 9G f; echo last >>f; truncate -s 10G f;"
                 "ln f g; truncate -s 1G empty")
    assert carry_over(cowfold, sandbox) == ""
    archive = cowfold.home / "s.tar"
    assert archive.stat().st_size < 8 << 20
    cowfold("image", "rm", IMPORTED)
    cowfold("image", "import", "-", input=gzip.compress(archive.read_bytes(), 1))
    script = "stat -c '%s %h' f empty; head -n1 g; dd if=f bs=1024 skip=9437184 count=1 | head -n1"
    assert cowfold.sh("cd /workspace; " + script, image=IMPORTED) == (
        f"{10 << 30} 2\n{1 << 30} 1\nfirst\nlast\n")
    with tarfile.open(archive) as outer:
        top = json.load(outer.extractfile("manifest.json"))[0]["Layers"][-1]
        subprocess.run(["tar", "-xC", tmp_path], input=outer.extractfile(top).read(), check=True)
    with open(tmp_path / "workspace/f", "rb") as unpacked:
        unpacked.seek(9 << 30)
        assert unpacked.read(6) == b"last\n\0"


def test_a_sparse_file_keeps_its_path(cowfold):
    """The longest that are written as sparse without being ASCII, and one that is not."""
    paths = ["é" * 47, "b" * 139 + "/" + "é" * 47, "d" * 139 + "/" + "é" * 23 + "/" + "f" * 47,
             "g" * 255 + "/" + "h" * 255, "é" * 100 + "/i"]
    sandbox = cowfold.create()
    cowfold.exec(sandbox, f"for p in {' '.join(paths)}; do mkdir -p $(dirname $p);"
                 "truncate -s 64M $p; done")
    carry_over(cowfold, sandbox)
    assert (cowfold.home / "s.tar").stat().st_size < 72 << 20
    found = cowfold.sh("cd /workspace; find * -size +1000", image=IMPORTED)
    assert sorted(found.split()) == sorted(paths)


def test_an_export_past_the_size_limit_says_how_to_import_it(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "truncate -s 1024G f")
    assert "--max-image-size 1025g" in carry_over(cowfold, sandbox, "--max-image-size", "1025g")
    assert (top_layer(cowfold, IMPORTED) / "workspace/f").stat().st_size == 1 << 40
    cowfold("image", "rm", IMPORTED)
    assert "size limit" in refused(cowfold, "image", "import", "s.tar")
    cowfold.exec(sandbox, "for n in 1 2 3 4 5 6 7 8; do truncate -s 8192G $n; done")
    cowfold("snapshot", "create", sandbox, "huge")
    failed = cowfold("image", "export", "snapshot:huge", "-", expect=1)
    # With an end marker, the layers that it had written would pass for a whole tar.
    whole = (cowfold.home / "s.tar").read_bytes()
    assert "60 TiB" in failed.stderr and failed.raw and whole.startswith(failed.raw)


def test_attributes_that_a_header_cannot_carry_are_left_out(cowfold):
    """Unlike ext4, tmpfs and XFS hold that many."""
    subprocess.run(["mount", "-t", "tmpfs", "none", cowfold.store], check=True)
    try:
        sandbox = cowfold.create(image="host")
        python(cowfold, sandbox, "open('f', 'w').write('kept')\n"
               "for n in range(20): os.setxattr('f', f'user.{n}', bytes(60000))\n"
               "for key in ('a=b', 'a b', '%41', '\\xe9'): os.setxattr('f', 'user.' + key, b'')")
        assert "leaves out 22 of the extended attributes" in carry_over(cowfold, sandbox)
        assert (top_layer(cowfold, IMPORTED) / "workspace/f").read_text() == "kept"
        cowfold("rm", sandbox)
    finally:
        subprocess.run(["umount", "-l", cowfold.store], check=True)


def test_snapshots_of_the_tallest_image_fold_into_its_top_layer(cowfold, tmp_path):
    low = layer(*(file(f"t/{name}/old") for name in "abcde"), directory("t/f"))
    layers = [busybox_layer(), low, *[layer()] * 477, layer(file("t/a/top"), file("t/b/top"))]
    cowfold("image", "import", oci_archive(tmp_path / "a", layers), "tall")
    sandbox = cowfold.create(image="tall")
    for number, edit in enumerate([
            "rm -r a c; echo 1 >g; ln g h; touch d/one; rm -r e; touch e; mkdir i; touch i/x",
            "mkdir a; touch a/new; rm b/top d/old; chmod 700 d; rm e; mkdir e; rm -r i"]):
        cowfold.exec(sandbox, "cd /t; " + edit)
        cowfold("snapshot", "create", sandbox, f"s{number}")
    cowfold.exec(sandbox, "cd /t; touch a/newer d/two; rmdir f; ln -s d f")
    carry_over(cowfold, sandbox)
    script = "cd /t; ls -AR; find . | sort | xargs stat -c '%N %f'; stat -c %h g; cat h"
    assert cowfold.sh(script, image=IMPORTED) == cowfold.exec(sandbox, script)
    assert len(cowfold("image", "inspect", IMPORTED).json()["layers"]) == 480
