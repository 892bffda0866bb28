"""Users and their files: ids, modes and homes, as Docker's and Podman's users expect them."""

import os
import stat
import subprocess

import pytest

from harness import as_identity, every_identity
from harness.archives import busybox_layer, directory, file, layer, oci_archive
from harness.projects import Project
from harness.runtime import GVISOR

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
    on_a_file = "ok" if GVISOR else "EPERM"  # gVisor sets the rest of the mode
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
""", "-v", f"{data}:/data") == ["ok"] * 4 + [on_a_file] * 8 + ["ok"] * 4 + [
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


def owners(project):
    return {(project / path).lstat()[4:6] for path in [".", *project.tree()]}


@pytest.mark.parametrize("identity, owner", [("root", 1001), ("root", 1234567890), ("user", None),
                                             ("single", None)], indirect=["identity"])
def test_the_owner_of_a_volume_or_project_can_write_to_it(cowfold, owner):
    data, project = (Project(cowfold, {"old": ""}, name, owner) for name in ["data", "project"])
    ids = f"{data.owner}:{data.owner}"
    sandbox = cowfold.create("-u", ids, "-v", f"{data}:/data", "--project", project, image="host")
    script = """set -e; for dir in /data /workspace; do
            cd $dir; echo x >>old; mkdir -m 2700 d; touch d/new; stat -c %u:%g . old d/new
        done | uniq; echo $(id -u):$(id -g); touch ~/own; id -un"""
    assert cowfold.exec(sandbox, script).split() == [ids, ids, f"user{data.owner}"]
    assert cowfold.exec(sandbox, "test -O $(tty) && id -u", "-t").split() == [str(data.owner)]
    cowfold("cp", data / "old", f"{sandbox}:/data/copied")
    assert cowfold.exec(sandbox, "id -u; stat -c %u /data/d", "-u", "0") == "0\n0\n"
    cowfold("apply", sandbox, "old")
    assert (project / "old").read_text() == "x\n"
    assert owners(data) == owners(project) == {(data.owner, data.owner)}


@every_identity
def test_the_owner_gains_no_capability_and_no_namespace(cowfold, identity):
    data = Project(cowfold, {"d/f": ""}, owner=identity.uid or 1001)
    sandbox = cowfold.create("--allow-setuid", "--cap-drop", "KILL", "--project", data,
                             image="host")
    script = "grep -E '^(Cap|NoNew)' /proc/self/status; unshare -U true 2>&1; mv d e; ls e"
    assert cowfold.exec(sandbox, script, "-u", data.owner).split() == (
        "CapInh: {0} CapPrm: {0} CapEff: {0} CapBnd: 00000000800405db CapAmb: {0} NoNewPrivs: 1 "
        "unshare: unshare failed: Operation not permitted f").format("0" * 16).split()
    assert "not permitted" in cowfold.exec(sandbox, "! unshare -U true 2>&1")


@as_identity("root", "user")
def test_the_owner_can_also_use_what_the_image_gave_that_number(cowfold, identity, tmp_path):
    data = Project(cowfold, owner=identity.uid or 1001)
    number = data.owner
    entries = layer(file("etc/passwd", f"node:x:{number}:{number}::/home/node:/bin/sh\n"),
                    directory("home/node", 0o700, uid=number, gid=number),
                    file("other", uid=65534, gid=5))
    archive = oci_archive(tmp_path / "a.tar", [busybox_layer(), entries],
                          config={"User": str(number)})
    cowfold("image", "import", archive, "node")
    script = "touch ~/f /data/f && chmod 755 ~ && id -un && stat -c %u:%g /other"
    output = cowfold.sh(script, "-u", number, "-v", f"{data}:/data", image="node")
    assert output == "node\n65534:5\n"
    sandbox = cowfold.create("-v", f"{data}:/data", image="host")
    cowfold.exec(sandbox, f"echo node:x:{number}:0::/srv:/bin/sh >>/etc/passwd; chown node /srv")
    cowfold.exec(sandbox, "/usr/bin/test -w /srv", "-u", number)
    # The image's own choice of that number does not make it the owner.
    cowfold.sh("touch ~/f && ! touch /bin/f", "-v", f"{data}:/data", image="node")


@every_identity
def test_users_can_be_themselves_with_no_volume_and_nobody_else_owns_one(cowfold, identity):
    assert cowfold.sh("id -u", "-u", identity.uid, image="host") == f"{identity.uid}\n"
    data = Project(cowfold, owner=identity.uid or 1001)
    cowfold.sh("touch /data/f", "-u", "1002", "-v", f"{data}:/data", image="host",
               expect=125 if identity.name == "single" else 1)
    assert "owns" in cowfold.refuse("run", "-u", "7654321", "host", "true", expect=125)


@as_identity("root", "user")
def test_an_entrypoint_gives_its_volume_to_its_own_user_who_is_nobody_on_the_host(cowfold):
    data = Project(cowfold, {"seed": ""})
    script = """set -e; stat -c %u /data; chown -R 999:33 /data; chmod 700 /data
        setpriv --reuid 999 --regid 33 --clear-groups sh -c 'echo run >>/data/log; cat /data/log'"""
    for first, runs in [("0", 1), ("999", 2)]:
        output = cowfold.sh(script, "-v", f"{data}:/data", image="host")
        assert output.split() == [first, *["run"] * runs]
    ((uid, gid),) = owners(data)
    assert uid - 999 == gid - 33 >= (cowfold.identity.subids or [1 << 30])[0] - 1


@as_identity("root", "user")
@pytest.mark.parametrize("options", [[], ["--read-only"]])
def test_an_unknown_id_gets_a_name_and_a_home(cowfold, options):
    script = "id -un; id -gn; touch ~/f ~user1234/g; grep -c 1234 /etc/passwd"
    sandbox = cowfold.create("-u", "1234:567", *options, image="host")
    for _ in range(2):
        assert cowfold.exec(sandbox, script).split() == ["user1234", "group567", "1"]
    if not options:
        assert cowfold.exec(sandbox, "id -un; id -gn; touch ~/f", "-u", "77") == "user77\nroot\n"


def test_the_account_is_no_write_of_the_commands(cowfold):
    cowfold.sh("touch /tmp/f; id -un", "-u", "1234", "--only-write", "/tmp/**", image="host")


def test_an_account_is_written_whole_and_through_no_link(cowfold):
    data = Project(cowfold, {"canary": ""})
    sandbox = cowfold.create("-v", f"{data}:/data", image="host")
    cowfold.exec(sandbox, "printf root:x:0:0::/root:/bin/sh >/etc/passwd")
    assert cowfold.exec(sandbox, "id -un; id -un 0", "-u", "5") == "user5\nroot\n"
    cowfold.exec(sandbox, "ln -sf /data/canary /etc/passwd")
    cowfold.exec(sandbox, "true", "-u", "6")
    cowfold.exec(sandbox, "rm -r /home /etc/passwd; ln -s /data /home")
    cowfold.exec(sandbox, "true", "-u", "7")
    assert [content for _, content in data.tree().values()] == [b""]


@as_identity("root", "user")
@pytest.mark.images("debian")
def test_allow_setuid_lets_a_user_become_the_sandboxs_root_and_no_more(cowfold):
    data = Project(cowfold)
    script = "su -c 'id -u; grep CapEff /proc/self/status; touch /data/f; ! chmod u+s /data/f'"
    for options, expect in [([], 1), (["--allow-setuid"], 0)]:
        sandbox = cowfold.create("-u", "nobody", "-v", f"{data}:/data", "--cap-drop", "KILL",
                                 *options, image="debian")
        cowfold.exec(sandbox, "passwd -d root", "-u", "0")
        output = cowfold.exec(sandbox, script, expect=expect)
    assert output.split() == ["0", "CapEff:", "00000000000405db"]
    assert owners(data) == {(data.owner, data.owner)}


def test_only_the_operator_allows_setuid(cowfold):
    cowfold.create("--name", "lax", "--allow-setuid", image="host")
    probe = "grep NoNewPrivs /proc/self/status"
    lax = cowfold.mcp("--default-image", "host", "--allow-setuid")
    assert lax.sh(probe).split()[1] == lax.sh(probe, sandboxId="lax").split()[1] == "0"
    strict = cowfold.mcp("--default-image", "host")
    assert strict.sh(probe).split()[1] == "1"
    strict.refuse("execute_command", sandboxId="lax", command="true")
    strict.refuse("create_sandbox", allowSetuid=True)


@as_identity("user")
@pytest.mark.images("busybox")
def test_the_id_mappers_leave_a_sandbox_every_processor_and_are_named_if_missing(cowfold):
    assert int(cowfold.sh("nproc", "--runtime", "native")) == len(os.sched_getaffinity(0))
    argv = cowfold.argv("run", "busybox", "true")
    at = argv.index(str(cowfold.binary))
    result = subprocess.run([*argv[:at], "env", "PATH=/nowhere", *argv[at:]], env=cowfold.env,
                            capture_output=True, text=True)
    assert result.returncode == 125
    assert "cannot start 'newuidmap'" in result.stderr and "Install uidmap" in result.stderr
