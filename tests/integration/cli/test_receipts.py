"""The CI options of run: the report, the guards that fail a stray job, and artefacts."""

import datetime
import fcntl
import json
import os

import pytest

from harness import SLOWDOWN, archives, as_identity, every_identity, wait_until, workloads
from harness.internet import SERVER
from harness.manual import examples, run_script
from harness.projects import Project
from harness.registry import Registry
from harness.runtime import OWN_MIB

pytest_plugins = ["harness.network"]
FETCH = "wget -q -O /dev/null"


def job(cowfold, script, *options, **call):
    """Runs a script with --report, and returns the report."""
    result = cowfold("run", "--report", "report.json", *options, "busybox", "sh", "-c", script,
                     **call)
    report = json.loads((cowfold.home / "report.json").read_text())
    assert report["exitCode"] == result.code
    return {**report, "stderr": result.stderr}


def changed(report):
    return {change["path"]: change["kind"] for change in report["changes"]}


def rules(report, verdict):
    return {connection["rule"] for connection in report["connections"][verdict]}


def test_the_report_says_why_a_command_did_not_start(cowfold):
    report = job(cowfold, "true", "--entrypoint", "absent", expect=127)
    assert "'absent'" in report["error"] and report["stderr"].count("'absent'") == 1


@every_identity
def test_the_report_tells_what_a_job_did(cowfold):
    project = Project(cowfold, {"kept": "", "edited": "", "gone": ""})
    script = f"{workloads.allocate(40)}; sleep 0.1; echo | tee edited new /etc/new; rm gone"
    report = job(cowfold, f"{script}; exit 3", "--project", project, "-eTOKEN=hunter2", expect=3)
    assert changed(report) == {"edited": "modified", "new": "added", "gone": "deleted",
                               "/etc/new": "added"}
    assert (report["commandExitCode"], report["timedOut"], report["limitsHit"]) == (3, False, [])
    assert report["connections"] == {"allowed": [], "denied": [], "truncated": False}
    assert 40 << 20 < report["peakMemoryBytes"] < 60 << 20
    assert report["peakMemoryOf"] == "largest process" and not report["enforced"]["memory"]
    assert report["imageId"] == cowfold("image", "inspect", "busybox").json()["id"]
    start, end = (datetime.datetime.fromisoformat(report[key][:-1])
                  for key in ["startedAt", "finishedAt"])
    elapsed = (end - start) / datetime.timedelta(milliseconds=1)
    assert 100 <= report["durationMs"] == pytest.approx(elapsed, abs=50)
    assert "hunter2" not in json.dumps(report)
    assert (cowfold.home / "report.json").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("limit, options, script", [
    ("timeout", ["--timeout", f"{int(200 * SLOWDOWN)}ms"], "sleep 600"),
    ("memory", ["-m", "32m"], workloads.allocate(64 + OWN_MIB)),
    ("pids", ["--pids-limit", "8"], workloads.fork(20)),
    ("cpu", ["--cpus", "0.2"], "head -c 20000000 /dev/zero | md5sum"),
    ("disk", ["--disk", "1m"], "head -c 30000000 /dev/zero > big; sleep 20"),
])
def test_the_report_names_the_limit_that_was_hit(cowfold, limit, options, script):
    report = job(cowfold, f"touch before; {script}", *options, expect=None)
    assert report["limitsHit"] == [limit]
    assert report["exitCode"] == 124 if limit == "timeout" else report["enforced"][limit]
    assert "/before" in changed(report)


def test_the_report_has_the_digest_of_a_pulled_image(cowfold, machine):
    with Registry(machine) as registry:
        pushed = registry.push("app:1", [archives.busybox_layer()])
        cowfold("run", "--report", "r.json", f"{registry.address}/app:1", "true")
    assert json.loads((cowfold.home / "r.json").read_text())["imageDigest"] == pushed["digest"]


def test_with_a_memory_limit_the_peak_is_the_whole_sandboxs(cowfold):
    hold = "dd if=/dev/zero bs=30M count=1 | sleep 0.5"
    report = job(cowfold, f"{hold} & {hold}; wait", "-m", "256m")
    assert report["peakMemoryOf"] == "sandbox" and report["peakMemoryBytes"] > 60 << 20


def test_a_cancelled_job_and_one_that_never_starts_have_reports(cowfold, machine):
    path = cowfold.home / "report.json"
    process = cowfold.spawn("run", "--report", path, "busybox", "sleep", "600")
    wait_until(lambda: machine.running("sleep", "600"), "the job runs")
    assert not path.exists()
    process.terminate()
    assert process.wait(10) == 143 == json.loads(path.read_text())["exitCode"]
    stderr = cowfold.refuse("run", "--report", path, "--pull", "never", "absent", expect=125)
    assert "no stored image 'absent'" in stderr
    report = json.loads(path.read_text())
    assert report["exitCode"] == 125 and "absent" in report["error"]
    assert sorted(os.listdir(cowfold.home)) == ["report.json", "store"]


@as_identity("user")
def test_what_cannot_be_honoured_is_refused_before_the_job(cowfold, tmp_path):
    project = Project(cowfold, {"not-a-report": "{}", "broken": '{\n"a" 1}', "cut": json.dumps(
        {"connections": {"allowed": [], "truncated": True}})})
    (cowfold.home / "link").symlink_to("elsewhere")
    for options, named in [
        (["--report", tmp_path / "r"], "Permission denied"), (["--report", "no/r"], "No such"),
        (["--report", project], "regular"), (["--report", f"{project}/"], "regular"),
        (["--report", "link"], "regular"), (["--report", "x" * 300], "too long"),
        (["--apply", "dist"], "--project"), (["--only-write", "../x"], "../x"),
        (["--only-write", ""], "--only-write"),
        (["--project", project, "--apply", "/etc"], "/etc"),
        (["--project", project, "--project-mode", "rw", "--apply", "x"], "overlay"),
        (["--network", "none", "--fail-on-denied"], "allowlist"),
        (["--allow-from", "missing"], "missing"), (["--allow-from", project / "broken"], "line 2"),
        (["--allow-from", project / "not-a-report"], "not-a-report"),
        (["--allow-from", project / "cut"], "cut short"),
        (["--allow-from", project / "cut", "--network", "public"], "public"),
    ]:
        result = cowfold("run", *options, "busybox", "echo", "ran", expect=125)
        assert named in result.stderr and "hint:" in result.stderr and not result.stdout, options


def test_a_job_cannot_redirect_its_report(cowfold):
    project = Project(cowfold, {"out/": None})
    victim = Project(cowfold, {"report.json": "mine"}, name="victim")
    cowfold.sh(f"mv out moved; ln -s {victim} out; ln -s {victim}/report.json moved/report.json",
               "--project", project, "--project-mode=rw", "--report", project / "out/report.json",
               expect=125)
    assert (victim / "report.json").read_text() == "mine"
    assert json.loads((project / "moved/report.json").read_text())["exitCode"] == 0


WRITES = [
    ("mkdir -p dist/js; touch dist/js/a.js /tmp/scratch", ["dist/**/*.js"], []),
    ("mkdir -p dist/js", ["dist/js/*.js"], []),
    ("mkdir -p dist/js; touch dist/js/a", ["./dist/"], []),
    ("touch src/a.o", ["/workspace/**/*.o"], []),
    ("touch x; rm x; cat src/a.c", ["dist"], []),
    ("mkdir -p /var/cache/x; touch /var/cache/x/y", ["/var/cache"], []),
    ("touch dist", ["dist/*.js"], ["dist"]),
    ("touch distant src/a.o", ["dist", "**/*.o"], ["distant"]),
    ("rm src/a.c", ["dist"], ["src/a.c"]),
    ("chmod 700 src", ["src/*.o"], ["src"]),
    ("cp -p src/a.c /tmp; echo 'int b;' > src/a.c; touch -r /tmp/a.c src/a.c", ["x"], ["src/a.c"]),
    ("touch .git/planted", ["dist"], [".git/planted"]),
    ("touch /etc/planted /tmpx", ["**"], ["/etc/planted", "/tmpx"]),
    ("touch new /etc/new", ["/**"], ["new"]),
]


@pytest.mark.parametrize("mode", ["overlay", "copy", "rw"])
def test_only_write(cowfold, mode):
    for number, (script, globs, strays) in enumerate(WRITES):
        project = Project(cowfold, {"src/a.c": "int a;\n", ".git/HEAD": ""}, name=f"p{number}")
        report = job(cowfold, script, "--project", project, "--project-mode", mode,
                     *(f"--only-write={glob}" for glob in globs), expect=125 if strays else 0)
        assert (report["strays"], report["commandExitCode"]) == (strays, 0), script
        assert all(f"'{path}'" in report["stderr"] for path in strays)


def test_only_write_needs_no_project_and_no_report(cowfold):
    cowfold.sh("touch /workspace/out /workspace/x; rm /workspace/x", "--only-write", "out")
    cowfold.sh("touch /workspace/x; rm /workspace/x", "--only-write", "out", "-w", "/made/here")
    cowfold.sh("touch /cache/x", "--only-write", "out", "--cache", "c:/cache", expect=125)
    in_tmp = ["--only-write", "out", "--cache", "c:/tmp/cache"]
    cowfold.sh("touch /tmp/scratch", *in_tmp)
    cowfold.sh("touch /tmp/cache/y", *in_tmp, expect=125)
    cowfold.sh("touch /workspace/x; exit 7", "--only-write", "out", expect=7)


def test_a_list_that_is_cut_short_fails_the_guard(cowfold):
    bury = ("mkdir /workspace/d; cd /workspace; for i in $(seq 30); do "
            "mkdir up; mv d up/$LONG; mv up d; done")
    report = job(cowfold, bury, "--only-write", "**", "-e", "LONG=" + "n" * 250, expect=125)
    assert report["changesTruncated"] and not report["strays"]


@pytest.mark.images()
def test_many_allowed_changes_neither_fail_a_job_nor_hide_a_stray(cowfold):
    links = ("import os; [open(f'/{n}', 'w') for n in ['tmp/a', 'tmp/b', 'zzz']];"
             "[os.link('/tmp/' + 'ab'[n % 2], f'/tmp/{n}') for n in range(25_000)]")
    cowfold("run", "--report", "r.json", "--only-write", "x", "host", "python3", "-c", links,
            expect=125)
    report = json.loads((cowfold.home / "r.json").read_text())
    assert (report["changesTruncated"], report["strays"]) == (True, ["/zzz"])


@pytest.mark.parametrize("guard", [["--only-write", "**"], ["--fail-on-denied"], ["--apply", "a"]])
def test_a_sandbox_that_vanishes_fails_every_guard(cowfold, guard):
    """The job exits 0, and its sandbox goes while cowfold is held up by its reader."""
    project = Project(cowfold)
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    process = cowfold.spawn("run", "--name", "job", "--project", project, *guard, "busybox",
                            "sh", "-c", "touch a; echo done", stdout=writer)
    os.close(writer)
    wait_until(lambda: cowfold("diff", "job", expect=None).stdout
               and cowfold("inspect", "job").json()["idleMs"] >= 0, "the job has exited")
    cowfold("rm", "job")
    with open(reader, "rb") as output:
        assert output.read().endswith(b"done\n")
    stderr = process.communicate(timeout=30)[1].decode()
    assert process.returncode == 125 and "cannot learn" in stderr
    assert project.tree() == {}


def test_what_a_job_leaves_running_is_dead_before_it_is_judged(cowfold):
    project = Project(cowfold)
    churn = "i=0; while [ $i -lt 5000 ]; do : > out/$((i += 1)); usleep 200; done"
    report = job(cowfold, f"mkdir out; setsid sh -c '{churn}' >/dev/null 2>&1 & "
                          "until test -e out/1; do sleep 0.01; done; sleep 0.1",
                 "--project", project, "--only-write", "out", "--apply", "out")
    assert set(changed(report)) == set(project.tree()) - {"out"} != set()


@every_identity
def test_artefacts_come_home_only_from_a_good_job(cowfold):
    project = Project(cowfold, {"src": "old"})
    before = project.tree()
    build = "mkdir -p dist/js; echo built > dist/js/app; echo new > src"
    options = ["--project", project, "--apply", "dist/**"]
    job(cowfold, f"{build}; false", *options, expect=1)
    job(cowfold, f"{build}; sleep 600", *options, "--timeout", "100ms", expect=124)
    job(cowfold, build, *options, "--only-write", "dist", expect=125)
    job(cowfold, f"{build}; {FETCH} {SERVER}; true", *options, "--fail-on-denied", expect=125)
    assert "no change matches" in job(cowfold, "true", *options)["stderr"]
    assert project.tree() == before
    assert "dist/js/app" in job(cowfold, build, *options)["applied"]
    assert ((project / "dist/js/app").read_text(), (project / "src").read_text()) == \
        ("built\n", "old")
    report = job(cowfold, "ln -s /etc/shadow dist/out", *options, expect=125)
    assert [item["path"] for item in report["refused"]] == ["dist/out"]


@as_identity("root", "user")
def test_a_trusted_runs_report_becomes_the_allow_list(cowfold, internet):
    web = internet.web("example.test", "other.test")
    internet.web("odd.test", http=8080, https=None)
    internet.web(address="127.0.0.1", http=8081, https=None)
    usual = " && ".join(f"{FETCH} {url}" for url in [
        "example.test/a", "odd.test:8080", f"{SERVER}:8080", "host.cowfold.internal:8081"])
    trusted = job(cowfold, usual, "--host-port", "8081")
    assert rules(trusted, "allowed") == {"example.test", "odd.test:8080", f"{SERVER}:8080",
                                         "host.cowfold.internal:8081"}
    path = (cowfold.home / "report.json").rename(cowfold.home / "trusted.json")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    options = ["--allow-from", path, "--fail-on-denied"]
    assert rules(job(cowfold, usual, *options), "allowed") == rules(trusted, "allowed")
    strayed = job(cowfold, f"{usual}; {FETCH} other.test/leak; true", *options, expect=125)
    assert rules(strayed, "denied") == {"other.test"} and "other.test" in strayed["error"]
    assert "/leak" not in web.paths


def test_a_report_allows_nothing_that_its_run_was_denied(cowfold, internet):
    web = internet.web("example.test")
    for options in [["--network", "allowlist"], ["--allow-from", "report.json"]]:
        report = job(cowfold, f"{FETCH} example.test; true", *options)
        assert (rules(report, "denied"), web.connections) == ({"example.test"}, 0)


def test_the_manuals_hardened_job_works(cowfold, internet):
    (script,) = examples("cowfold-ci.7", "sh", "A HARDENED JOB")
    web = internet.web("example.test")
    makefile = "dist/hello: hello.sh\n\tmkdir -p dist\n\tcp hello.sh $@\n"
    project = Project(cowfold, {"hello.sh": "echo hello\n", "Makefile": makefile}).commit()

    def pipeline(expect):
        run_script(cowfold, script, project, expect)
        return json.loads((project / "report.json").read_text())

    for stray in ["echo evil >> hello.sh", "-curl -s example.test"]:
        project.write({"Makefile": f"{makefile}\t{stray}\n"})
        assert pipeline(125)["commandExitCode"] == 0 and not (project / "dist").exists()
    project.write({"Makefile": makefile})
    assert all(pipeline(0)["enforced"].values()) and web.connections == 0
    assert (project / "dist/hello").read_text() == "echo hello\n"
