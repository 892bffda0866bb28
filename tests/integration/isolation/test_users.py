"""Users and their files: ids, modes and homes, as Docker's and Podman's users expect them."""

import stat

import pytest

from harness import as_identity, every_identity
from harness.projects import Project

pytestmark = pytest.mark.images()

ATTEMPT = """
import ctypes, errno, os, threading
def attempt(call, *args, **options):
    try:
        call(*args, **options)
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def python(cowfold, script, *options):
    return cowfold("run", *options, "host", "python3", "-Sc", ATTEMPT + script).stdout.split()


def special_modes(project):
    return {path for path, (mode, _) in project.tree().items()
            if mode & (stat.S_ISUID | stat.S_ISGID)}


@every_identity
def test_a_writable_bind_takes_setgid_directories_and_no_such_file(cowfold):
    data = Project(cowfold, {"a/": None, "b/": None, "c/": None, "d/": None, "file": ""})
    assert python(cowfold, """
os.chdir("/data"); os.symlink("file", "link"); open("/tmp/own", "w")
def ways(a, b, c, d, mode):
    print(attempt(os.chmod, a, mode), attempt(os.fchmod, os.open(b, os.O_RDONLY), mode),
          attempt(os.chmod, c, mode, dir_fd=os.open(".", os.O_PATH)),
          attempt(os.chmod, f"/proc/self/fd/{os.open(d, os.O_PATH)}", mode))
ways(*"abcd", 0o2775)
ways(*["file"] * 4, 0o2775)
ways(*["link"] * 4, 0o4755)
ways(*["/tmp/own"] * 4, 0o4755)
print(attempt(os.chmod, "missing", 0o2775), attempt(os.chmod, "", 0o2775),
      attempt(os.link, "/tmp/own", "own"), attempt(os.open, "new", os.O_CREAT, 0o4755))
""", "-v", f"{data}:/data") == ["ok"] * 4 + ["EPERM"] * 8 + ["ok"] * 4 + [
        "ENOENT", "ENOENT", "EXDEV", "EPERM"]
    assert special_modes(data) == set("abcd")
    cowfold.sh("git init -q --shared /data/shared", "-v", f"{data}:/data", image="host")
    assert "shared/.git/objects" in special_modes(data)


@every_identity
def test_no_race_with_the_supervisor_makes_a_setuid_file(cowfold):
    data = Project(cowfold, {"d/": None, "f": ""})
    assert python(cowfold, """
os.chdir("/data")
libc, path, seen = ctypes.CDLL(None), ctypes.create_string_buffer(b"d"), []
def swap():
    while True:
        path.value = b"f" if path.value == b"d" else b"d"
threading.Thread(target=swap, daemon=True).start()
__import__("sys").setswitchinterval(1e-5)
while len(seen) < 200 or len(set(seen)) < 2:
    seen.append(libc.chmod(path, 0o6755))
print(*sorted(set(seen)))
""", "-v", f"{data}:/data") == ["-1", "0"]
    assert special_modes(data) == {"d"}


@as_identity("root", "user")
def test_the_supervisor_changes_a_mode_only_as_the_caller_could(cowfold):
    data = Project(cowfold, {"roots/": None})
    assert python(cowfold, """
for name in ["/tmp/jail", "/tmp/outside", "/tmp/jail/own", "/tmp/closed", "/tmp/closed/own"]:
    os.mkdir(name, 0o700 if name == "/tmp/closed" else 0o755)
    os.chown(name, 0 if name == "/tmp/closed" else 7, 9)
os.symlink("/tmp/outside", "/tmp/jail/link")
os.seteuid(7)
print(attempt(os.chmod, "/data/roots", 0o2777), attempt(os.chmod, "/tmp/closed/own", 0o2777),
      attempt(os.chmod, "/proc/1/root/tmp/outside", 0o2777) == "ok")
os.seteuid(0); os.chdir("/tmp/jail"); os.chroot("."); os.setuid(7)
print(attempt(os.chmod, "../outside", 0o2777), attempt(os.chmod, "link", 0o2777),
      attempt(os.chmod, "/own", 0o2777), oct(os.stat("own").st_mode))
""", "-v", f"{data}:/data") == ["EPERM", "EACCES", "False", "ENOENT", "ENOENT", "ok", "0o40777"]
