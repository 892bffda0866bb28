"""--hostname, --add-host, --tmpfs and --shm-size, and volumes of the host's public files."""

import json
import os
import re

import pytest

from harness import as_identity
from harness.projects import Project
from harness.runtime import GVISOR

both_kinds = as_identity("root", "user")
NAMES = "hostname; cat /etc/hostname; echo $HOSTNAME; hostname -i"


def mount_options(cowfold, path, *options):
    line = cowfold.sh(f"grep ' {path} ' /proc/mounts", *options).splitlines()[-1]
    options = re.sub(r"size=(\d+)\b", lambda size: f"size={int(size[1]) >> 10}k", line.split()[3])
    return set(options.split(","))


@both_kinds
@pytest.mark.parametrize("flag", ["-h", "-ih", "--hostname"])
def test_hostname(cowfold, flag):
    assert cowfold.sh(NAMES, flag, "build.test") == "build.test\n" * 3 + "127.0.1.1\n"


def test_h_is_help_only_without_a_value(cowfold):
    cowfold("run", "-h", "builder", "busybox", "false", expect=1)
    for words in (["run", "-h"], ["run", "-h", "--rm"], ["-h", "run"], ["ls", "-h", "word"]):
        assert "Usage" in cowfold(*words).stdout


@both_kinds
def test_add_host(cowfold):
    hosts = ["db:203.0.113.5", "six=[2001:DB8::1]", "bare:::1", "out:host-gateway"]
    lines = cowfold.sh("cat /etc/hosts", "--network", "public",
                       *(f"--add-host={host}" for host in hosts)).splitlines()
    found = {line.split()[1]: line.split()[0] for line in lines}
    assert [found[name] for name in ("db", "six", "bare", "out")] == [
        "203.0.113.5", "2001:db8::1", "::1", found["host.cowfold.internal"]]


@both_kinds
def test_shm_size(cowfold):
    assert {"size=65536k", "noexec"} <= mount_options(cowfold, "/dev/shm")
    assert "size=1048576k" in mount_options(cowfold, "/dev/shm", "--shm-size", "1g")
    options = mount_options(cowfold, "/dev/shm", "--tmpfs", "/dev/shm:exec,size=2m")
    assert "size=2048k" in options and "noexec" not in options


@both_kinds
def test_tmpfs(cowfold):
    inert = {"noexec"} if GVISOR else {"nosuid", "nodev", "noexec"}
    assert {"rw", *inert} <= mount_options(cowfold, "/a/b", "--tmpfs", "/a/b")
    assert "ro" in mount_options(cowfold, "/a", "--tmpfs", "/a:ro")
    script = """stat -c '%a %u %g' /a /a/b; cp /bin/busybox /a/b/echo; /a/b/echo ran
                head -c 2000000 /dev/zero >/a/full || echo full"""
    assert cowfold.sh(script, "--read-only", "--tmpfs", "/a/b:exec",
                      "--tmpfs", "/a:rw,nosuid,size=1m,mode=750,uid=5,gid=6") \
        == "750 5 6\n1777 0 0\nran\nfull\n"


@both_kinds
def test_a_tmpfs_follows_the_images_links_but_covers_nothing_of_ours(cowfold):
    sandbox = cowfold.create()
    cowfold.exec(sandbox, "mkdir /real; ln -s /real /link; ln -s /proc /sly; ln -s /../.. /top")
    cowfold("snapshot", "create", sandbox, "links")
    script = "stat -fc %T /real/in /proc"
    assert cowfold.sh(script, "--tmpfs", "/link/in", "--tmpfs", "/sly", image="snapshot:links") \
        == "tmpfs\nproc\n"
    assert "link" in cowfold.refuse("run", "--tmpfs", "/top", "snapshot:links", "true", expect=125)


@both_kinds
def test_the_configuration_sets_them_and_the_sandbox_keeps_them(cowfold):
    config = cowfold.home / "config.json"
    config.write_text(json.dumps({"hostname": "kept", "add-host": ["db:203.0.113.5"],
                                  "tmpfs": ["/scratch"], "shm-size": "8m"}))
    sandbox = cowfold.create("--config", config, "--tmpfs", "/more")
    cowfold("stop", sandbox)
    script = "hostname; grep db /etc/hosts; stat -fc %T /scratch /more; stat -fc %b /dev/shm"
    assert cowfold.exec(sandbox, script).split() == [
        "kept", "203.0.113.5", "db", "tmpfs", "tmpfs", str((8 << 20) // os.sysconf("SC_PAGESIZE"))]


def test_inspect_shows_them(cowfold):
    sandbox = cowfold.create("-h", "db", "--add-host", "web:203.0.113.5", "--tmpfs", "/a:size=1m",
                             "--shm-size", "8m")
    assert json.loads(cowfold("inspect", sandbox).stdout)["system"] == {
        "hostname": "db", "add-host": ["web:203.0.113.5"], "tmpfs": ["/a:size=1m"],
        "shm-size": 8 << 20}


def test_malformed_values_are_refused(cowfold):
    project = Project(cowfold)
    for *options, cause in [
        *(("--hostname", name, "host name") for name in ["a b", "a\n1.2.3.4 b", "x" * 65, "-a"]),
        *(("--add-host", host, "valid") for host in [
            "db", "db:", ":1.2.3.4", "db:name", "a b:1.2.3.4", "db:1.2.3.4\n5.6.7.8 x", "db:["]),
        *(("--tmpfs", f"/a:{option}", "option") for option in [
            "suid", "dev", "size=", "size=1m huge", "size=101%", "mode=9", "uid=-1", "mpol=local"]),
        *(("--tmpfs", path, "no tmpfs") for path in ["/", "/proc/sys", "/dev", "/a/../sys"]),
        ("--tmpfs", "relative", "valid"), ("--tmpfs", "/a", "--tmpfs", "/a/", "already"),
        ("--project", project, "--tmpfs", "/workspace/out", "under the mount"),
        ("--cache", "c:/c", "--tmpfs", "/c", "under the mount"), ("--shm-size", "0", "shm-size"),
    ]:
        assert cause in cowfold.refuse("run", *options, "busybox", "true", expect=125), options


@both_kinds
def test_a_public_system_file_can_be_a_read_only_volume(cowfold, machine):
    machine.write_etc("tool/shown", "public")
    assert cowfold.sh("cat /etc/x; echo >/etc/x || echo .", "-v", "/etc/tool/shown:/etc/x:ro") \
        == "public.\n"

    def refused(volume):
        return "system" in cowfold.refuse("run", "-v", volume, "busybox", "true", expect=125)

    assert refused("/etc/tool/shown:/x") and refused("/etc/tool:/x:ro")
    assert refused("/etc/group:/x:ro") and refused("/proc/version:/x:ro")
    os.chown("/etc/tool", cowfold.identity.uid, -1)
    os.chmod("/etc/tool", 0o750)
    assert refused("/etc/tool/shown:/x:ro")
    os.chmod("/etc/tool", 0o755)
    os.chmod("/etc/tool/shown", 0o640)
    assert refused("/etc/tool/shown:/x:ro")


def test_a_volume_in_dockers_manner_gets_the_remedy(cowfold, machine):
    def message(volume):
        return cowfold.refuse("run", "-v", volume, "busybox", "true", expect=125)

    machine.write_etc("tool/shown", "public")
    assert "Add :ro" in message("/etc/tool/shown:/x")
    assert ":ro" not in message("/etc/group:/x")
    (cowfold.home / "config.json").write_text(json.dumps({"volume": ["pgdata:/data"]}))
    assert "--cache NAME:DEST" in cowfold.refuse("run", "--config", "config.json", "busybox",
                                                 "true", expect=125)


def test_gits_settings_are_joined(cowfold):
    script = "git config user.name; git config safe.directory"
    assert cowfold.sh(script, "--project", Project(cowfold), "-e",
                      "GIT_CONFIG_PARAMETERS='user.name=Own'", image="host") \
        .startswith("Own\n/")
