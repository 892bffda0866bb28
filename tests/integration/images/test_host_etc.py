"""Which of the host's /etc the `host` image has, and that its copy stays true."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from harness import as_identity, every_identity, linux, wait_until

pytestmark = pytest.mark.images()
both_kinds = as_identity("root", "user")
CANARY = "cowfold-canary-4711"


class Packages:
    """A dpkg database of the test's own."""

    def __init__(self, machine):
        self.machine = machine
        self.dir = machine.mkdir("dpkg/info").parent
        self.status = "Package: tool\nStatus: install ok installed\nConffiles:\n"
        linux.mount(self.dir, "/var/lib/dpkg", flags=linux.MS_BIND)

    def ship(self, name, text):
        self.machine.write_etc(name, text)
        self.status += f" /etc/{name} {hashlib.md5(text.encode()).hexdigest()}\n"
        (self.dir / "status").write_text(self.status)


@pytest.fixture
def packages(machine):
    return Packages(machine)


def files_in(cowfold, directory):
    return cowfold.sh(f"cd {directory} && find . ! -type d | sort", image="host").split()


@every_identity
def test_what_packages_put_in_etc_is_there(cowfold):
    listing = subprocess.check_output(["dpkg-query", "-W", "-f", "${Conffiles}\n"], text=True)
    sums = ""
    for name, digest, *_ in (line.split() for line in listing.splitlines() if line):
        path = Path(name)
        if (name.startswith("/etc/") and not name.startswith(("/etc/ssh/", "/etc/sudoers"))
                and path.is_file()
                and all(each.stat().st_mode & 4 for each in [path, *path.parents])
                and hashlib.md5(path.read_bytes()).hexdigest() == digest):
            sums += f"{digest}  {name}\n"
    assert sums.count("\n") > 50
    assert cowfold.sh("md5sum --quiet -c", "-i", image="host", input=sums) == ""


@both_kinds
def test_the_rule_goes_by_content(cowfold, machine, packages):
    packages.ship("tool/as-shipped", "one\n")
    packages.ship("tool/edited", "two\n")
    machine.write_etc("tool/edited", "two, and more\n")
    machine.write_etc("tool/local", "three\n")
    machine.write_etc("tool/from-usr", "four\n")
    (packages.dir / "info/tool.md5sums").write_text(
        hashlib.md5(b"four\n").hexdigest() + "  usr/share/tool/template\n")
    os.symlink("../../usr/bin/env", "/etc/tool/link")
    os.symlink("/root/.netrc", "/etc/tool/outward")
    assert files_in(cowfold, "/etc/tool") == ["./as-shipped", "./from-usr", "./link"]
    assert cowfold.sh("echo more >>/etc/tool/as-shipped; cat /etc/tool/as-shipped",
                      image="host") == "one\nmore\n"
    assert cowfold.sh("cat /etc/tool/as-shipped", image="host") == "one\n"


@every_identity
@pytest.mark.parametrize("has_dpkg", [True, False])
def test_no_secret_comes_with_it(cowfold, machine, packages, has_dpkg):
    secret = f"token = {CANARY}\n"
    key = f"-----BEGIN PRIVATE KEY-----\n{CANARY}\n"
    for name in ["npmrc", "pip.conf", "gitconfig", "apt/auth.conf", "apt/auth.conf.d/site.conf",
                 "apt/apt.conf.d/99proxy", "environment", "profile.d/token.sh", "machine-id",
                 "shadow", "passwd-", "ssl/certs/site.p12", "java-0/management/jmxremote.password",
                 "ssl/openssl.cnf", "pki/tls/openssl.cnf"]:
        machine.write_etc(name, secret)
    for name in ["passwd", "group"]:
        machine.write_etc(name, Path("/etc", name).read_text() + f"{CANARY}:x:52999:52999::/:\n")
    machine.write_etc("ssl/certs/site.pem", key)
    machine.write_etc("fonts/closed.conf", secret)
    os.chmod("/etc/fonts/closed.conf", 0o600)
    if has_dpkg:
        for name in ["maven/settings.xml", "wgetrc", "java-0/net.properties"]:
            packages.ship(name, "# as shipped\n")
            machine.write_etc(name, "# as shipped\n" + secret)
        # Not even a package brings these along.
        for name in ["tool/closed", "closed/open", "ssh/ssh_config", "sudoers.d/tool"]:
            packages.ship(name, f"{CANARY} {name}\n")
        packages.ship("tool/key", key)
        os.chmod("/etc/tool/closed", 0o640)
        os.chmod("/etc/closed", 0o750)
    machine.write_etc("fonts/open.conf", f"{CANARY}\n")
    assert cowfold.sh(f"grep -rl {CANARY} /etc", image="host") == "/etc/fonts/open.conf\n"
    cowfold.wait_until_clean()
    (stored,) = subprocess.check_output(["grep", "-rl", CANARY, cowfold.store], text=True).split()
    assert stored.endswith("/open.conf")


@both_kinds
def test_openssl_works_without_the_hosts_edited_settings(cowfold, machine, packages):
    shipped = "[req]\ndefault_bits = 3072\n"
    edited = f"{shipped}input_password = {CANARY}\n"
    show = "cat /etc/ssl/openssl.cnf"
    packages.ship("ssl/openssl.cnf", shipped)
    assert cowfold.sh(show, image="host") == shipped
    machine.write_etc("ssl/openssl.cnf", edited)
    packages.ship("tool/newer", "one\n")
    assert CANARY not in cowfold.sh(show, image="host")
    assert "CA:TRUE" in cowfold.sh(
        "openssl req -config /etc/ssl/openssl.cnf -x509 -newkey ed25519 -nodes -keyout /tmp/key"
        " -subj /CN=test -text", image="host")
    assert cowfold.sh(show, "-v", "/etc/ssl/openssl.cnf:/etc/ssl/openssl.cnf:ro",
                      image="host") == edited


@both_kinds
def test_the_copy_follows_the_host(cowfold, machine, packages):
    def copies():
        return {path.name for path in cowfold.store.glob("host-etc/*-*")}

    packages.ship("tool/first", "one\n")
    machine.write_etc("tool/later", "two\n")
    machine.write_etc("timezone", "Etc/UTC\n")
    sandbox = cowfold.create(image="host")
    (held,) = copies()
    assert files_in(cowfold, "/etc/tool") == ["./first"] and copies() == {held}

    packages.ship("tool/second", "two\n")
    assert files_in(cowfold, "/etc/tool") == ["./first", "./later", "./second"]
    os.symlink("first", "/etc/tool/link")
    assert "./link" in files_in(cowfold, "/etc/tool")
    machine.write_etc("timezone", "Etc/GMT\n")
    assert cowfold.sh("cat /etc/timezone", image="host") == "Etc/GMT\n"
    os.chmod("/etc/tool", 0o700)
    wait_until(lambda: len(cowfold.sandbox_dirs()) == 1, "the runs have been cleared away")
    cowfold("run", "host", "test", "!", "-e", "/etc/tool")

    # A sandbox keeps its copy until it starts again. The others have gone.
    assert held in copies() and len(copies()) == 2
    assert cowfold.exec(sandbox, "cat /etc/timezone /etc/tool/first") == "Etc/UTC\none\n"
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "cat /etc/timezone") == "Etc/GMT\n"


def test_first_launches_at_once_share_one_copy(cowfold):
    runs = [cowfold.spawn("run", "host", "test", "-s", "/etc/ld.so.cache") for _ in range(4)]
    assert [run.wait(60) for run in runs] == [0] * 4
    assert len(list(cowfold.store.glob("host-etc/*-*"))) == 1


def test_a_damaged_index_is_made_again(cowfold):
    cowfold("run", "host", "true")
    (cowfold.store / "host-etc/index").write_bytes(b"\xff" * 100)
    cowfold("run", "host", "test", "-s", "/etc/ld.so.cache")


def test_a_sandbox_starts_again_when_there_is_no_room_for_a_new_copy(cowfold, machine):
    machine.write_etc("timezone", "Etc/UTC\n")
    sandbox = cowfold.create(image="host")
    cowfold("stop", sandbox)
    copies = cowfold.store / "host-etc"
    (held,) = copies.glob("*-*")
    held.rename(cowfold.home / "held")
    linux.mount("tmpfs", copies, "tmpfs")
    subprocess.run(["cp", "-a", cowfold.home / "held", held], check=True)
    room = os.statvfs(copies)
    used = (room.f_blocks - room.f_bfree) * room.f_bsize
    subprocess.run(["mount", "-o", f"remount,size={used}", copies], check=True)
    machine.write_etc("timezone", "Etc/GMT\n")
    assert cowfold.exec(sandbox, "cat /etc/timezone") == "Etc/UTC\n"
    assert "space" in cowfold.refuse("run", "host", "true", expect=125)
    assert list(copies.iterdir()) == [held]
    cowfold("rm", sandbox)
    subprocess.run(["umount", copies], check=True)
