"""report: the job report of a sandbox that ran several steps."""

import os
import signal

from harness import as_identity, every_identity, wait_until
from harness.projects import Project

pytest_plugins = ["harness.network"]


def changed(report):
    return {change["path"]: change["kind"] for change in report["changes"]}


@every_identity
def test_the_steps_and_what_they_changed(cowfold):
    project = Project(cowfold, {"kept": "", "edited": "", "gone": "", ".env": "KEY=1"}).commit()
    box = cowfold.create("--project", project, "-v", f"{project}:/o/ver:overlay", "-v",
                         f"{project}/kept:/r/o:ro", "--tmpfs", "/t/mp", "-e", "TOKEN=hunter2")
    first = cowfold("report", box, "--only-write", "nothing").json()
    assert (first["steps"], first["changes"], first["complete"]) == ([], [], True)
    cowfold.exec(box, "echo | tee edited new /etc/new /o/ver/new")
    cowfold("cp", f"{box}:new", "copied")
    cowfold.exec(box, "rm gone; exit 3", expect=3)
    cowfold("stop", box)
    cowfold.exec(box, "sleep 60 #" + "x" * 9000, "--timeout", "100ms", expect=124)
    result = cowfold("report", box)
    report = result.json()
    assert [step["exitCode"] for step in report["steps"]] == [0, 3, 124]
    assert report["steps"][1]["command"] == ["/bin/sh", "-c", "rm gone; exit 3"]
    assert report["steps"][2]["commandTruncated"] and report["steps"][2]["durationMs"] >= 99
    assert (report["exitCode"], report["commandExitCode"], report["complete"]) == (0, 3, True)
    assert report["limitsHit"] == ["timeout"] and "hunter2" not in result.stdout
    assert changed(report) == {"edited": "modified", "new": "added", "gone": "deleted",
                               "/etc/new": "added", "/o/ver/new": "added"}
    strayed = cowfold("report", box, "--only-write", "**", "--only-write", "/o", expect=1).json()
    assert (strayed["strays"], strayed["exitCode"]) == (["/etc/new"], 1)


@as_identity("root", "user")
def test_connections_add_up_over_stops_and_teach_an_allow_list(cowfold, internet):
    internet.web("example.test", "other.test")
    box = cowfold.create("--allow", "example.test")
    cowfold.exec(box, "wget -qO- example.test")
    cowfold("report", box, "--fail-on-denied")
    cowfold.exec(box, "wget -qO- other.test", expect=1)
    cowfold("stop", box)
    cowfold.exec(box, "wget -qO- example.test")
    result = cowfold("report", box, "--fail-on-denied", expect=1)
    connections = result.json()["connections"]
    assert [entry["count"] for entry in connections["allowed"]] == [2]
    assert [entry["rule"] for entry in connections["denied"]] == ["other.test"]
    (cowfold.home / "trusted.json").write_text(result.stdout)
    cowfold.sh("wget -qO- example.test && ! wget -qO- other.test", "--allow-from", "trusted.json")


def test_a_guard_fails_on_what_cannot_be_known(cowfold, machine):
    box = cowfold.create("--network", "allowlist", "-v", "deps:/deps")
    assert "/deps" in cowfold.refuse("report", box, "--only-write", "/deps/some")
    assert cowfold("report", box, "--only-write", "/deps").json()["unwatched"] == ["/deps"]
    cowfold.exec(box, "touch /stray")
    cowfold("snapshot", "create", box, "s")
    assert cowfold("report", box, "--only-write", "/deps", expect=1).json()["changesTruncated"]

    cowfold("report", box, "--fail-on-denied")
    for keeper in machine.processes("cowfold-keeper"):
        os.kill(keeper.pid, signal.SIGKILL)
    wait_until(lambda: not machine.processes(), "the sandbox has gone with its keeper")
    report = cowfold("report", box, "--fail-on-denied", expect=1).json()
    assert not report["complete"] and len(report["steps"]) == 1
    cowfold("report", cowfold.create(image="snapshot:s"), "--only-write", "/deps")


@as_identity("root", "user")
def test_a_new_sandbox_has_changed_nothing(cowfold):
    project = Project(cowfold, {"a": ""}).commit()
    for image, *options in [["host", "--project", project, "--project-mode", "copy"],
                            ["host", "--read-only", "--allow", "https://a.test/"],
                            ["busybox", "-w", "/made/here", "--hostname", "h"]]:
        box = cowfold.create(*options, image=image)
        cowfold.exec(box, "true")
        assert cowfold("report", box).json()["changes"] == [], options


def test_a_detached_run(cowfold):
    box = cowfold("run", "-d", "busybox", "sh", "-c", "touch /made; exit 4").stdout.strip()
    cowfold("wait", box)
    report = cowfold("report", box).json()
    assert report["main"]["exitCode"] == 4 and changed(report) == {"/made": "added"}
    assert report["complete"]
