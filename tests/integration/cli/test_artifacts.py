"""run --artifact: files come out whatever became of the job."""

import json
import signal

from harness import as_identity, every_identity

TREE = """mkdir -p /app/a/deep /app/b /app/empty/too; cd /app
          echo top > junit.xml; echo a > a/junit.xml; echo deep > a/deep/junit.xml
          echo b > b/other.xml; echo hidden > b/.hidden"""


def listing(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


@every_identity
def test_a_failed_job_keeps_its_status_and_its_files(cowfold):
    cowfold.sh(f"{TREE}; exit 3", "-w", "/app", "--artifact", "junit.xml:out/new", "--report", "r",
               expect=3)
    copied = cowfold.home / "out/new/junit.xml"
    assert copied.read_text() == "top\n" and copied.stat().st_uid == cowfold.identity.uid
    assert json.loads((cowfold.home / "r").read_text())["artifacts"] == [
        {"glob": "junit.xml", "directory": "out/new", "files": 1}]
    cowfold.wait_until_clean()


def test_paths_are_kept_from_the_first_wildcard_on(cowfold):
    b = ["b", "b/.hidden", "b/other.xml"]
    cases = {
        "**/junit.xml": ["a", "a/deep", "a/deep/junit.xml", "a/junit.xml", "junit.xml"],
        "a/*.xml": ["junit.xml"], "*/o?her.xml": ["b", "b/other.xml"], "b": b, "./b/": b,
        "/app/b/.": [".hidden", "other.xml"], "../app/b": b, "empty": ["empty", "empty/too"],
        "*.absent": [], "absent/x": [], "junit.xml/x": [],
    }
    options = [f"--artifact={glob}:out{number}" for number, glob in enumerate(cases)]
    stderr = cowfold("run", "-w", "/app", *options, "busybox", "sh", "-c", TREE).stderr
    assert {glob: listing(cowfold.home / f"out{number}")
            for number, glob in enumerate(cases)} == cases
    assert "no file matches '*.absent' in /app" in stderr


def test_a_job_that_timed_out_strayed_or_was_cancelled(cowfold):
    cowfold.sh("echo 1 > /late; sleep 60", "--timeout", "1s", "--artifact", "/late:out", expect=124)
    cowfold.sh("echo 1 > /stray", "--only-write", "x", "--artifact", "stray:out", expect=125)
    job = cowfold.spawn("run", "--artifact", "/cancelled:out", "busybox", "sh", "-c",
                        "echo 1 > /cancelled; echo ready; exec sleep 60")
    assert job.stdout.readline() == b"ready\n"
    job.send_signal(signal.SIGTERM)
    assert job.wait() == 143
    assert listing(cowfold.home / "out") == ["cancelled", "late", "stray"]


@as_identity("root", "user")
def test_nothing_is_written_through_a_link(cowfold):
    elsewhere = cowfold.machine.mkdir("elsewhere", cowfold.identity.uid)
    script = f"mv /w/out /w/moved; ln -s {elsewhere} /w/out; echo 1 > /file; chmod +xs /file"
    cowfold.sh(script, "-v", "./w:/w", "--artifact", "/file:w/out", expect=None)
    assert (cowfold.home / "w/moved/file").stat().st_mode & 0o7000 == 0
    cowfold.sh(f"ln -s {elsewhere} /d", "--artifact", "/d:out")
    stderr = cowfold.refuse("run", "--artifact", "/d/../*/x:out", "--artifact", "/d/x:next",
                            "busybox", "sh", "-c", "mkdir /d; touch /d/x", expect=125)
    assert "link is in the way" in stderr and listing(cowfold.home / "next") == ["x"]
    assert listing(elsewhere) == []


@as_identity("user")
def test_a_link_that_is_there_before_the_job_is_followed_only_with_a_slash(cowfold):
    elsewhere = cowfold.machine.mkdir("elsewhere", cowfold.identity.uid)
    (cowfold.home / "out").symlink_to(elsewhere)
    for directory in ["out", "out/.", "out/new", cowfold.home / "out"]:
        assert "link is in the way" in cowfold.refuse(
            "run", "--artifact", f"/x:{directory}", "busybox", "touch", "/x", expect=125)
    assert listing(elsewhere) == []
    cowfold.sh("touch /x", "--artifact", "/x:out/")
    assert listing(elsewhere) == ["x"]


def test_files_are_read_as_the_jobs_user(cowfold):
    box = cowfold.create()
    cowfold.exec(box, "mkdir -p /t/shut; chmod 700 /t/shut; cd /t; touch x secret; chmod 0 secret")
    cowfold("snapshot", "create", box, "s")
    cowfold("run", "-u", "5", "--artifact", "/t/**/x:out", "snapshot:s", "true")
    assert "denied" in cowfold.refuse("run", "-u", "5", "--artifact", "/t/secret:out", "snapshot:s",
                                      "true", expect=125)
    assert listing(cowfold.home / "out") == ["x"]


@as_identity("user")
def test_a_bad_artifact_is_refused_before_the_job(cowfold, tmp_path):
    (cowfold.home / "file").touch()
    for options in ["x", ":out", "x:", "x:file", f"x:{tmp_path}", "x:out -d"]:
        result = cowfold("run", "--artifact", *options.split(), "busybox", "ls", expect=125)
        assert result.stdout == "" and "hint" in result.stderr
