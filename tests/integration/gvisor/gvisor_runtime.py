"""Choosing gVisor, finding runsc, and the floor that an operator sets."""

import os
import shutil

import pytest

from harness import as_identity, every_identity
from harness.projects import Project
from harness.runtime import KERNEL, kernel_of, on_gvisor


def serve(cowfold, *options):
    return cowfold.mcp("--default-image", "busybox", "--runsc", cowfold.machine.session.runsc(),
                       *options)


def program(machine, name, script):
    path = machine.mkdir(name) / "runsc"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def finding(cowfold, expect=0, **env):
    findings = cowfold("doctor", "--json", expect=expect, env=env).json()
    (found,) = [each for each in findings if each["check"] == "gvisor"]
    return found


@every_identity
@pytest.mark.parametrize("name", ["gvisor", "runsc"])
def test_runsc_is_found_on_the_path(cowfold, machine, name):
    cowfold.env["PATH"] += f":{machine.session.runsc().parent}"
    sandbox = cowfold.create("--runtime", name)
    assert kernel_of(cowfold.exec(sandbox, KERNEL)) == "gvisor"
    assert cowfold("inspect", sandbox).json()["runtime"] == "gvisor"
    assert kernel_of(cowfold.sh(KERNEL)) == "native"


def test_a_stopped_sandbox_starts_on_gvisor_or_not_at_all(cowfold, machine):
    runsc = shutil.copy(machine.session.runsc(), cowfold.home)
    cowfold.create("--name", "dev", "--runtime", "gvisor", "--runsc", "./runsc")
    cowfold.exec("dev", "echo kept >file")
    cowfold("stop", "dev")
    os.rename(runsc, f"{runsc}.away")
    assert "runsc" in cowfold.refuse("exec", "dev", "true", expect=125)
    os.rename(f"{runsc}.away", runsc)
    assert kernel_of(cowfold.exec("dev", KERNEL, cwd="/")) == "gvisor"
    assert cowfold.exec("dev", "cat file") == "kept\n"


@pytest.mark.parametrize("script, cause", [
    ("echo runsc version release-20240728.0", "too old: it is runsc 20240728"),
    ("echo runsc version 0.0~20221219.0", "too old: it is runsc 20221219"),
    ("echo crun version 1.8", "does not say which release"),
    ("exit 1", "does not say which release"),
    ("echo runsc version release-20990101.0", "cannot start runsc"),
])
def test_a_runsc_that_will_not_do_runs_nothing(cowfold, machine, script, cause):
    options = ["--runtime", "gvisor", "--runsc", program(machine, "old", script)]
    assert cause in cowfold.refuse("run", *options, "busybox", "true", expect=125)
    assert cause in cowfold.refuse("create", *options, "busybox")
    cowfold.wait_until_clean()


def test_without_runsc_nothing_falls_back(cowfold):
    cowfold.env["PATH"] = "/nowhere"
    stderr = cowfold.refuse("run", "--runtime", "gvisor", "busybox", "true", expect=125)
    assert "not on PATH" in stderr and "apt install runsc" in stderr
    server = cowfold.mcp("--default-image", "busybox", "--runtime", "gvisor")
    assert "runsc" in server.refuse("execute_command", command="true")["message"]


def test_a_runsc_that_a_sandbox_could_write_is_never_run(cowfold, machine):
    project = Project(cowfold, {"bin/runsc": f"#!/bin/sh\ntouch {cowfold.home}/ran\n"})
    (project / "bin/runsc").chmod(0o755)
    options = ["--runtime", "gvisor", "--project", project]
    assert "could replace" in cowfold.refuse(
        "run", *options, "--runsc", project / "bin/runsc", "busybox", "true", expect=125)
    cowfold.env["PATH"] = f"{project}/bin:{machine.session.runsc().parent}"
    assert kernel_of(cowfold.sh(KERNEL, *options)) == "gvisor"
    assert not (cowfold.home / "ran").exists()


@pytest.mark.parametrize("options, name", [
    (["--allow-setuid"], "--allow-setuid"),
    (["-p", "53/udp"], "UDP port"),
    (["--tmpfs", "/a:size=10%"], "percentage"),
    (["--tmpfs", "/a:nr_inodes=10"], "nr_inodes"),
    (["--tmpfs", "/a", "--cache", "c:/a/cache"], "inside /dev or a --tmpfs"),
])
def test_what_it_cannot_do_is_refused_by_name(cowfold, options, name):
    stderr = cowfold.refuse("create", *on_gvisor(cowfold), *options, "busybox")
    assert name in stderr and "--runtime native" in stderr
    cowfold.wait_until_clean()


@pytest.mark.images()
def test_doctor_says_whether_runsc_will_do(cowfold, machine):
    absent = finding(cowfold, PATH="/nowhere")
    assert absent["status"] == "ok" and "apt install runsc" in str(absent)
    old = finding(cowfold, PATH=str(program(machine, "old", "echo runsc version 20230101").parent))
    assert old["status"] == "warn" and "20230101" in str(old) and "20240729" in old["fix"]
    good = finding(cowfold, PATH=str(machine.session.runsc().parent))
    assert good["status"] == "ok" and "ran a command" in str(good)
    machine.write_etc("cowfold/config.json", '{"runtime": "gvisor"}')
    assert finding(cowfold, expect=1, PATH="/nowhere")["status"] == "fail"


@as_identity("root", "user")
def test_a_call_may_ask_for_gvisor(cowfold):
    server = serve(cowfold, "--pool", "1")
    for asked, runtime in [({}, "native"), ({"runtime": "gvisor"}, "gvisor"), ({}, "native")]:
        created = server.call("create_sandbox", **asked)
        assert created["runtime"] == runtime
        assert kernel_of(server.sh(KERNEL, sandboxId=created["sandboxId"])) == runtime


@as_identity("root", "user")
def test_the_operators_runtime_is_a_floor(cowfold):
    native = cowfold.create("--name", "plain", "--size", "small", "--limits", "best-effort")
    assert serve(cowfold).call("create_sandbox", name="plain")["reused"]
    server = serve(cowfold, "--runtime", "gvisor")
    assert "--runtime" in server.refuse("create_sandbox", runtime="native")["hint"]
    assert server.call("list_sandboxes")["activeSandboxes"] == []
    server.refuse("create_sandbox", name="plain")
    for name in (native, "plain"):
        server.refuse("execute_command", sandboxId=name, command="true")
    assert kernel_of(server.sh(KERNEL)) == "gvisor"


def test_asking_for_gvisor_never_reconnects_to_less(cowfold):
    server = serve(cowfold)
    server.create(name="plain")
    assert "gvisor" in server.refuse("create_sandbox", name="plain", runtime="gvisor")["message"]


@as_identity("root", "user")
@pytest.mark.parametrize("first, second", [("native", "gvisor"), ("gvisor", "native")])
def test_a_snapshot_forks_under_the_other_runtime(cowfold, first, second):
    maker, forker = serve(cowfold, "--runtime", first), serve(cowfold, "--runtime", second)
    maker.sh("echo made >file; chown 7:8 file; ln -s file link; rm /bin/vi")
    maker.call("snapshot_sandbox", name="base")
    assert forker.call("create_sandbox", image="snapshot:base")["runtime"] == second
    assert forker.sh("cat link; stat -c %u:%g file; test ! -e /bin/vi") == "made\n7:8\n"
    assert kernel_of(forker.sh(KERNEL)) == second


def test_a_fork_that_leaves_gvisor_unasked_says_so(cowfold):
    cowfold("snapshot", "create", cowfold.create(*on_gvisor(cowfold)), "guarded")
    cowfold("snapshot", "create", cowfold.create(), "plain")
    assert "on the host's kernel" in cowfold("run", "snapshot:guarded", "true").stderr
    assert cowfold("run", "--runtime", "native", "snapshot:guarded", "true").stderr == ""
    assert cowfold("run", "snapshot:plain", "true").stderr == ""


def test_restoring_a_native_snapshot_stays_on_gvisor(cowfold):
    server = serve(cowfold)
    server.call("snapshot_sandbox", sandboxId=server.create(), name="base")
    guest = server.create(runtime="gvisor")
    server.call("restore_sandbox", sandboxId=guest, snapshot="base")
    assert kernel_of(server.sh(KERNEL, sandboxId=guest)) == "gvisor"


@as_identity("user")
def test_a_guest_with_no_way_out_is_still_a_member_of_its_network(cowfold):
    cowfold("network", "create", "--internal", "ci")
    for name, runtime in [("guest", on_gvisor(cowfold)), ("native", [])]:
        cowfold.create("--name", name, "--network", "ci", *runtime)
        cowfold.exec(name, f"echo {name} >/tmp/index.html; httpd -h /tmp")
    assert cowfold.exec("guest", "wget -qO- http://native/") == "native\n"
    assert cowfold.exec("native", "wget -qO- http://guest/") == "guest\n"
