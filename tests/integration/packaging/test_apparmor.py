"""The profiles that Ubuntu 24.04 needs. Its sysctl and its parser are mocks: nothing is loaded."""

import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import as_identity, linux
from harness.session import CHECKOUT

pytestmark = pytest.mark.images()

PROFILES = Path("/etc/apparmor.d")
SCRIPT = CHECKOUT / "src/packaging/apparmor.sh"


class Ubuntu:
    """The test's own sysctl, /etc/apparmor.d and /srv, which is closed to others as /tmp is not."""

    def __init__(self, machine):
        machine.write_etc("apparmor.d/abi/4.0", "")
        for place in (PROFILES, "/srv"):
            linux.mount("tmpfs", place, "tmpfs", options="mode=755")
        (PROFILES / "abi").mkdir()
        (PROFILES / "abi/4.0").touch()
        self.sysctl = machine.mkdir("sysctls") / "apparmor_restrict_unprivileged_userns"
        self.sysctl.write_text("1\n")
        # Covering part of /proc is also what stops a sandbox here, with the same EPERM.
        linux.mount(self.sysctl.parent, "/proc/sys/kernel", flags=linux.MS_BIND)
        self.mocks = machine.mkdir("mocks")
        self.log = self.mocks / "loaded"
        self.log.touch()
        self.mock("apparmor_parser", f'[ -e "$2" ] || set -- - -; cat "$2" >>{self.log}')
        self.mock("sudo", 'exec "$@"')

    def mock(self, name, script):
        (self.mocks / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.mocks / name).chmod(0o755)

    def run(self, *argv, answer=None, expect=0):
        """Returns all that a command prints. With an answer, its input is a terminal."""
        ours, theirs = pty.openpty()
        os.write(ours, (answer or "").encode())
        done = subprocess.run(argv, stdin=theirs if answer else subprocess.DEVNULL, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60,
                              env={"PATH": f"{self.mocks}:/usr/bin:/bin", "HOME": "/srv/home"})
        os.close(ours)
        os.close(theirs)
        assert done.returncode == expect, done.stdout
        return done.stdout

    def make(self, *words, **options):
        """Runs make in /srv/checkout, which has the makefiles, and installs no package."""
        checkout = Path("/srv/checkout")
        if not checkout.exists():
            for path in [CHECKOUT / "Makefile", SCRIPT, *CHECKOUT.glob("[st]*/*.mk"),
                         *CHECKOUT.glob("[st]*/*/*.mk"), *CHECKOUT.glob("tests/setup/*")]:
                (checkout / path.relative_to(CHECKOUT)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, checkout / path.relative_to(CHECKOUT))
            (checkout / "tests/setup/install.sh").write_text("#!/bin/sh\n")
        return self.run("make", "-s", "-C", checkout, *words, **options)

    def loaded(self):
        return heads(self.log.read_text())

    def saved(self):
        return heads("".join(path.read_text() for path in PROFILES.glob("cowfold*")))


def heads(text):
    """Returns the path, or "", and the name of each profile that allows user namespaces."""
    found = re.findall(r'^profile (\S+)(?: "(.*)")? flags=\(unconfined\) {\n  userns,', text, re.M)
    return sorted((path, name) for name, path in found)


@pytest.fixture
def ubuntu(machine):
    return Ubuntu(machine)


def under_profile(cowfold, machine, label):
    """Has cowfold itself, though not its keepers, read this label as its own."""
    (machine.mkdir("attr/apparmor") / "current").write_text(f"{label}\n")
    plain = cowfold.argv
    cowfold.argv = lambda *args: ["sh", "-c", 'mount --bind "$0" /proc/$$/attr && exec "$@"',
                                  str(machine.dir / "attr"), *plain(*args)]


def leave_the_tests_profile(cowfold):
    if Path("/proc/self/attr/apparmor/current").exists() and shutil.which("aa-exec"):
        plain = cowfold.argv
        cowfold.argv = lambda *args: ["aa-exec", "-p", "unconfined", "--", *plain(*args)]


def test_setup_covers_the_build_the_tests_and_an_installed_copy(ubuntu):
    goals = ["setup", "SETUP_FOR=demo test install", "PREFIX=~/.local"]
    said = ubuntu.make(*goals)
    assert "can then make user namespaces" in said and "[y/N]" not in said
    paths, names = zip(*ubuntu.loaded())
    assert paths == ("", "/srv/checkout/build/cowfold", "/srv/home/.local/bin/cowfold")
    assert names[0] == "cowfold-tests" and len(set(names)) == 3
    assert ubuntu.saved() == ubuntu.loaded()
    assert "profile" not in ubuntu.make(*goals) and len(ubuntu.loaded()) == 3


def test_the_tests_enter_their_profile_by_name(ubuntu):
    show = ["--eval", "show: ; @echo $(AS_ROOT)", "show"]
    ubuntu.make("setup", "SETUP_FOR=demo")
    assert "aa-exec" not in ubuntu.make(*show)
    ubuntu.make("setup", "SETUP_FOR=test")
    assert "aa-exec -p cowfold-tests" in ubuntu.make(*show)
    ubuntu.sysctl.write_text("0\n")
    assert "aa-exec" not in ubuntu.make(*show)


def test_setup_leaves_alone_a_host_with_no_restriction(ubuntu):
    ubuntu.sysctl.write_text("0\n")
    assert "profile" not in ubuntu.make("setup")
    ubuntu.sysctl.unlink()
    assert "profile" not in ubuntu.make("setup")
    assert ubuntu.loaded() == ubuntu.saved() == []


@pytest.mark.parametrize("answer, count", [("y\n", 1), ("YES\n", 1), ("\n", 0), ("n\n", 0),
                                           ("\x04", 0)])
def test_setup_asks_once_on_a_terminal(ubuntu, answer, count):
    said = ubuntu.make("setup", "SETUP_FOR=demo", answer=answer)
    assert said.count("[y/N]") == 1 and said.index("/build/cowfold") < said.index("[y/N]")
    assert len(ubuntu.loaded()) == len(ubuntu.saved()) == count


def test_a_path_that_anyone_can_take_gets_no_profile(ubuntu):
    Path("/srv/open/mine").mkdir(parents=True)
    Path("/srv/open").chmod(0o1777)
    Path("/srv/link").symlink_to("open/mine")
    for path in ("/srv/open/mine/cowfold", "/srv/link/cowfold"):
        assert "any user can write to /srv/open" in ubuntu.run(SCRIPT, path, expect=1)
    assert "any user can write" in ubuntu.make("setup", "SETUP_FOR=demo", "BUILD=/srv/open/build")
    assert ubuntu.loaded() == ubuntu.saved() == []


@pytest.mark.parametrize("name", ["*", "a?", "[a]", "{a,b}", "@{HOME}", 'a"', "a\\", "a\nb"])
def test_a_path_is_never_a_pattern(ubuntu, name):
    assert "pattern" in ubuntu.run(SCRIPT, f"/srv/{name}/cowfold", expect=1)
    assert ubuntu.loaded() == []


def test_a_path_that_has_a_profile_gets_no_second(ubuntu):
    (PROFILES / "cowfold-local").write_text(
        'profile cowfold-local "/srv/a/cowfold" flags=(unconfined) {\n  userns,\n}\n')
    ubuntu.make("apparmor", "APPARMOR_PROGRAM=/srv/a/cowfold")
    assert ubuntu.loaded() == ubuntu.saved() == [("/srv/a/cowfold", "cowfold-local")]


def test_a_profile_that_fails_to_load_is_not_saved(ubuntu):
    ubuntu.mock("apparmor_parser", "exit 1")
    ubuntu.run(SCRIPT, "/srv/a/cowfold", expect=1)
    assert ubuntu.saved() == []


@as_identity("user", "single")
@pytest.mark.parametrize("layout", [("", ""), ("bin", "libexec/cowfold")])
def test_the_command_that_an_error_names_covers_that_very_program(cowfold, ubuntu, layout):
    programs, helpers = (Path("/srv/it's $here", place) for place in layout)
    for program in cowfold.binary.parent.iterdir():
        place = programs if program.name == "cowfold" else helpers
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(program, place)
    cowfold.binary = programs / "cowfold"
    leave_the_tests_profile(cowfold)
    error = cowfold.refuse("run", "--network", "none", "host", "true", expect=125)
    (command,) = re.findall("`(sudo .*)`", error)
    assert f"`{command}`" in cowfold("doctor", expect=1).stdout.split("store")[0]
    ubuntu.run("sh", "-c", command)
    assert [path for path, _ in ubuntu.loaded()] == [str(cowfold.binary)]


@pytest.mark.parametrize("identity, label, status", [
    ("user", "unconfined", "warn"), ("user", "cowfold-0123456789ab (unconfined)", "ok"),
    ("root", "unconfined", "ok")], indirect=["identity"])
def test_doctor_knows_who_is_restricted(cowfold, machine, ubuntu, label, status):
    under_profile(cowfold, machine, label)
    findings = cowfold("doctor", "--json", expect=1).json()
    assert [each["status"] for each in findings if each["check"] == "apparmor"] == [status]
