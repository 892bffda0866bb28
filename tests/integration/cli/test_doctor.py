"""doctor finds each gap by trying, and prints its fix."""

import json
import re
import subprocess

import pytest

from harness import as_identity, every_identity, linux
from harness.engine import Engine
from harness.runner import Cowfold
from harness.runtime import GVISOR
from harness.session import CHECKOUT

pytestmark = pytest.mark.images()

CHECKS = ["kernel", "apparmor", "store", "namespaces", "ids", "sandbox", "memory limit",
          "cpu limit", "pids limit", "network", "gvisor"]


def by_check(output):
    findings = {finding["check"]: finding for finding in json.loads(output)}
    assert all(("fix" in each) == (each["status"] != "ok") for each in findings.values())
    return findings


def examine(cowfold, expect=0):
    return by_check(cowfold("doctor", "--json", expect=expect).stdout)


def gaps(findings):
    return {check: each["status"] for check, each in findings.items() if each["status"] != "ok"}


def beneath(cowfold, *wrapper):
    """Has the runner start cowfold as the last argument of another command."""
    plain = cowfold.argv
    cowfold.argv = lambda *args: [*map(str, wrapper), *plain(*args)]


@as_identity("root", "user")
def test_a_working_host(cowfold):
    cowfold.delegate_cgroups()
    findings = examine(cowfold)
    assert list(findings) == CHECKS and gaps(findings) == {}
    report = cowfold("doctor").stdout
    for topic in ["user namespace", "overlayfs", "seccomp", "cgroup", "nftables"]:
        assert topic in report
    cowfold.wait_until_clean()


@as_identity("single")
def test_no_subordinate_ids_and_no_cgroup(cowfold):
    findings = examine(cowfold)
    assert gaps(findings) == dict.fromkeys(["ids", "memory limit", "cpu limit"], "warn")
    assert "usermod --add-subuids" in findings["ids"]["fix"]
    assert "cgroup" in findings["memory limit"]["fix"]


@every_identity
@pytest.mark.parametrize("kind", ["overlay", "ramfs"])
def test_a_store_that_cannot_hold_layers(cowfold, machine, kind):
    disk = machine.mkdir("disk", cowfold.identity.uid)
    layers = {name: machine.mkdir(name, cowfold.identity.uid)
              for name in ("lowerdir", "upperdir", "workdir") if kind == "overlay"}
    linux.mount(kind, disk, kind,
                options=",".join(f"{name}={path}" for name, path in layers.items()) or "mode=777")
    with Cowfold(machine, cowfold.identity, disk / "store") as elsewhere:
        for said in (elsewhere.refuse("run", "host", "true", expect=125),
                     elsewhere.refuse("image", "import", machine.session.archive("busybox")),
                     str(examine(elsewhere, 1)["store"])):
            assert "cannot hold overlay layers" in said and "--store" in said
    assert not list((disk / "store").iterdir())


def test_an_old_kernel_lacks_what_the_manual_lists(cowfold):
    listed = re.findall(r"^\| (\d+\.\d+) \| (.*?) \|", (CHECKOUT / "man/cowfold.1.md").read_text(),
                        re.M)
    beneath(cowfold, "setarch", "--uname-2.6")
    finding = examine(cowfold)["kernel"]
    assert "6.1" in finding["fix"] and listed
    assert finding["detail"].partition(". ")[2] == " ".join(
        f"{what} needs Linux {release} or later." for release, what in listed)


def blames_only_an_old_kernel(cowfold, hint, *options):
    run = ["run", *options, "host", "true"]
    assert "needs Linux" not in cowfold.refuse(*run, expect=125)
    beneath(cowfold, "setarch", "--uname-2.6")
    assert hint in cowfold.refuse(*run, expect=125)


@as_identity("root", "user")
@pytest.mark.parametrize("call, error", [("mount_setattr", "ENOSYS"), ("clone3", "E2BIG")])
def test_a_call_that_fails_as_on_an_old_kernel(cowfold, call, error):
    cowfold.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    beneath(cowfold, "strace", "-f", "-o", "/dev/null", "-e", f"inject={call}:error={error}")
    blames_only_an_old_kernel(cowfold, "Any sandbox needs Linux 5.12")


@as_identity("user")
def test_a_project_that_overlayfs_refuses(cowfold, machine):
    """No kernel stacks a third overlay. It gives EINVAL, as an old one does for a mapped layer."""
    project, empty = machine.mkdir("lowest", cowfold.identity.uid), machine.mkdir("empty")
    for name in ("first", "second"):
        linux.mount("overlay", machine.mkdir(name), "overlay",
                    options=f"lowerdir={project}:{empty}")
        project = machine.dir / name
    blames_only_an_old_kernel(cowfold, "needs Linux 5.19 or later. Use --project-mode copy",
                              "--project", project)


@as_identity("root", "user")
def test_inside_a_sandbox(cowfold):
    inner = ["--env", "ASAN_OPTIONS=detect_leaks=0", "-v", f"{cowfold.binary.parent}:/opt/bin:ro",
             "host", "/opt/bin/cowfold"]
    findings = by_check(cowfold("run", *inner, "doctor", "--json", expect=1).stdout)
    old = {"kernel": "warn"} if GVISOR else {}  # it says that it is Linux 4.4
    assert gaps(findings) == {"namespaces": "fail", "store": "fail", **old}
    assert "outside the container" in findings["namespaces"]["fix"]
    assert "volume" in findings["store"]["fix"]


def test_as_root_of_a_container_with_few_ids(cowfold):
    beneath(cowfold, "unshare", "--map-root-user")
    assert "ordinary user" in examine(cowfold, 1)["namespaces"]["fix"]


def test_inside_docker_the_printed_fix_works(cowfold, machine):
    def in_container(*options):
        binds = [f"--volume={path}:{path}:ro"
                 for path in ("/usr", "/lib", "/lib64", cowfold.binary.parent)]
        return by_check(subprocess.run(
            ["docker", "--host", docker.host, "run", "--rm", "--network=none", *binds, *options,
             "--user=1000", "--env=ASAN_OPTIONS=detect_leaks=0", "busybox", cowfold.binary,
             "doctor", "--json", "--store=/tmp/store"],
            env=cowfold.env, stdout=subprocess.PIPE).stdout)

    with Engine(machine, {"bridge": "none"}) as docker:
        docker.load(machine.session.archive("busybox"), "busybox")
        (flags,) = re.findall("`(.*)`", in_container()["namespaces"]["fix"])
        mended = in_container(*flags.split(), f"--volume={machine.mkdir('volume', 1000)}:/tmp")
    assert mended["sandbox"]["status"] == mended["network"]["status"] == "ok"
