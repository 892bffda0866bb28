"""The custom executor's driver, with its stages called in the way that GitLab documents."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness import SLOWDOWN, as_identity, services, wait_until
from harness.archives import busybox_layer, oci_archive
from harness.internet import OTHER_SERVER
from harness.manual import examples
from harness.projects import Project
from harness.pulling import basic
from harness.registry import Reply
from harness.session import make

pytest_plugins = ["harness.network", "harness.pulling"]

BUILD_FAILURE, SYSTEM_FAILURE = 71, 72
STORED = ["--job=--pull never", "--services=--pull never"]
WEB = {"name": "busybox", "entrypoint": ["sh", "-c"], "command": ["env >index.html; httpd -f"]}


def variable(key, value, public=True, **more):
    return {"key": key, "value": value, "public": public, **more}


class Job:
    """Calls the driver with the arguments of the manual's config.toml."""

    def __init__(self, cowfold, number=1, project=7, image="busybox", variables=(), **more):
        (config,) = examples("cowfold-ci.7", "toml", "GITLAB")
        self.arguments = {stage: json.loads(words)
                          for stage, words in re.findall(r"(\w+)_args = (.*)", config)}
        self.cowfold = cowfold
        self.driver = cowfold.binary.with_name("cowfold-gitlab")
        self.temp = Project(cowfold, name=f"executor{number}", files={"response.json": json.dumps({
            "id": number, "job_info": {"project_id": project}, "runner_info": {"timeout": 3600},
            "git_info": {"repo_url": "http://gitlab-ci-token:t0ken@example.test/a/b.git"},
            "image": {"name": image}, "variables": variables, **more})})
        self.env = {**cowfold.env, **{f"CUSTOM_ENV_{v['key']}": v["value"] for v in variables},
                    "JOB_RESPONSE_FILE": self.temp / "response.json",
                    "BUILD_EXIT_CODE_FILE": self.temp / "code",
                    "BUILD_FAILURE_EXIT_CODE": str(BUILD_FAILURE),
                    "SYSTEM_FAILURE_EXIT_CODE": str(SYSTEM_FAILURE)}

    def start(self, stage, *more):
        return subprocess.Popen(
            [*self.cowfold.argv()[:-1], self.driver, *self.arguments[stage], *more], env=self.env,
            cwd=self.temp, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            start_new_session=True)

    def call(self, stage, *more, expect=0):
        with self.start(stage, *more) as driver:
            log = driver.communicate(timeout=60 * SLOWDOWN)[0]
        assert driver.returncode == expect and "Traceback" not in log, log
        return log

    def script(self, text):
        """The runner's scripts guard their standard input like this."""
        quoted = text.replace("'", "'\\''")
        self.temp.write({"script.sh": f"set -e\n: | eval '{quoted}'\nexit 0\n"})
        return self.temp / "script.sh"

    def run(self, text, stage="step_script", expect=0):
        return self.call("run", self.script(text), stage, expect=expect)

    def finish(self):
        self.call("cleanup")
        self.cowfold.wait_until_clean()
        assert not list(self.cowfold.store.glob("networks/*"))
        assert all("-cache-" in each["name"]
                   for each in self.cowfold("volume", "ls", "--json").json())


@as_identity("user")
@pytest.mark.images(*services.IMAGES)
def test_a_job_with_databases_from_an_installed_tree(cowfold, internet, tmp_path):
    gitlab = internet.web("example.test", files={"/sources": b"select 6 * 7", "/upload": b""})
    job = Job(cowfold, image="node:22", variables=[variable("POSTGRES_PASSWORD", "test")],
              services=[{"name": "postgres:16", "alias": "db"}, {"name": "redis:7"}])
    make("install", PREFIX=tmp_path)
    job.driver = tmp_path / "libexec/cowfold/cowfold-gitlab"
    assert json.loads(job.call("config"))["builds_dir"] == "/builds"
    assert job.call("prepare", *STORED) == ""
    job.run("git init -q /builds/a; curl -so /builds/a/query example.test/sources", "get_sources")
    log = job.run("""cd /builds/a; psql postgres://postgres:test@db -Atf query >junit.xml
                     redis-cli -h redis ping >>junit.xml; wget example.test || exit 3""",
                  expect=BUILD_FAILURE)
    assert "--allow example.test" in log and (job.temp / "code").read_text() == "3"
    assert job.run("cat /builds/a/query", "after_script") == "select 6 * 7"
    job.run("curl -sT /builds/a/junit.xml example.test/upload", "upload_artifacts_on_failure")
    assert [request.body for request in gitlab.requests] == [b"", b"42\nPONG\n"]
    job.finish()


def test_a_service_gets_its_names_and_variables_and_no_secret_or_way_out(cowfold, internet):
    outside = internet.web("other.test", address=OTHER_SERVER)
    archive = oci_archive(cowfold.home / "web.tar", [busybox_layer()],
                          config={"ExposedPorts": {"80/tcp": {}}, "User": "nobody",
                                  "WorkingDir": "/tmp"})
    cowfold("image", "import", archive, "registry.test:5000/team/web:1")
    service = {**WEB, "name": "registry.test:5000/team/web:$TAG", "alias": "one, two",
               "command": ["wget other.test; env >index.html; httpd -f"],
               "variables": [variable("OWN", "${TAG}-$SECRET-$$"),
                             variable("RAW", "$TAG", raw=True)]}
    job = Job(cowfold, image=service["name"], services=[service], variables=[
        variable("TAG", "1"), variable("SECRET", "s3cret", public=False),
        variable("COWFOLD_STORE", "/nowhere"), variable("MESSAGE", "a\n'b' $(c)")])
    for _ in range(2):
        job.call("prepare", *STORED)
    job.run("mkdir /builds/a; ! curl -s other.test", "get_sources")
    assert job.run("touch /builds/a/new; id -un; test ! -e /cache") == "nobody\n"
    for name in "one", "two", "registry.test__team__web", "registry.test-team-web":
        seen = job.run(f"wget -qO- {name}")
    assert "s3cret" not in seen and outside.connections == 0
    assert {"OWN=1--$", "RAW=$TAG", "MESSAGE=a", "'b' $(c)"} < set(seen.splitlines())
    job.finish()


def test_jobs_share_only_their_own_projects_cache(cowfold):
    protected = [variable("CI_COMMIT_REF_PROTECTED", "true")]
    forged = [variable("CI_JOB_ID", "1"), variable("CI_PROJECT_ID", "7")]
    jobs = [Job(cowfold, 1, image=""), Job(cowfold, 2), Job(cowfold, 3, variables=protected),
            Job(cowfold, 4, project=8, variables=forged)]
    for job, cached in zip(jobs, ["", "saved\n", "", ""]):
        job.call("prepare", *STORED)
        assert job.run("ls /cache; touch /cache/saved", "restore_cache") == cached
        assert job.run("ls /builds; touch /builds/mine") == ""
    for job in jobs[1:]:
        job.call("cleanup")
    assert jobs[0].run("ls /builds") == "mine\n"
    jobs[0].finish()


def test_a_job_cannot_claim_the_cache_of_protected_branches(cowfold):
    """GitLab's own value precedes the job's. Newer servers also say it outright."""
    yes, no = (variable("CI_COMMIT_REF_PROTECTED", value) for value in ("true", "false"))
    unprotected = {"repo_url": "http://example.test/a/b.git", "protected": False}
    jobs = [Job(cowfold, 1, variables=[yes]), Job(cowfold, 2, variables=[no, yes]),
            Job(cowfold, 3, variables=[yes], git_info=unprotected)]
    for number, (job, cached) in enumerate(zip(jobs, ["", "", "1\n"])):
        job.call("prepare", *STORED)
        assert job.run(f"ls /cache; touch /cache/{number}", "restore_cache") == cached
        job.finish()


def test_a_job_cannot_name_what_is_on_the_host(cowfold, machine):
    cowfold("snapshot", "create", cowfold.create("--name", "box"), "saved")
    cowfold("rm", "box")
    archive = f"oci-archive:{machine.session.archive('busybox')}"
    for image in "host", "snapshot:saved", archive, "--help":
        job = Job(cowfold, image=image)
        assert "hint: " in job.call("prepare", *STORED, expect=SYSTEM_FAILURE)
    job = Job(cowfold, services=[{**WEB, "name": "host"}])
    assert "hint: " in job.call("prepare", *STORED, expect=SYSTEM_FAILURE)
    job.finish()


def test_a_private_image_needs_the_jobs_own_login_every_time(cowfold, site):
    site.registry.push("private:1", [busybox_layer()])
    site.front.answer = lambda request: (
        site.forward(request) if request.headers["Authorization"] == f"Basic {basic('ci', 'pass')}"
        else Reply(401, headers={"WWW-Authenticate": 'Basic realm="r"'}))
    image = f"{site.front.address}/private:1"
    login = {"type": "registry", "url": site.front.address, "username": "ci", "password": "pass"}
    job = Job(cowfold, image=image, credentials=[login])
    job.call("prepare")
    assert job.run("echo ran") == "ran\n"
    assert sorted(os.listdir(job.temp)) == ["response.json", "script.sh"]
    job = Job(cowfold, image=image)
    assert "login" in job.call("prepare", expect=SYSTEM_FAILURE)
    job.call("cleanup")


def test_whose_fault_a_failure_is(cowfold):
    for listed, cause in [([{**WEB, "alias": "--privileged"}], "not a host name"),
                          ([WEB] * 17, "16 services")]:
        assert cause in Job(cowfold, services=listed).call("prepare", *STORED, expect=BUILD_FAILURE)
    archive = oci_archive(cowfold.home / "db.tar", [busybox_layer()],
                          config={"ExposedPorts": {"5432/tcp": {}}})
    cowfold("image", "import", archive, "db")
    job = Job(cowfold, services=[{"name": "db", "command": ["echo", "no password"]}])
    log = job.call("prepare", *STORED)
    assert "| no password" in log and "the job goes on" in log
    job.run("exit 125", expect=BUILD_FAILURE)
    job.finish()
    job.run("true", expect=SYSTEM_FAILURE)
    job.temp.write({"response.json": "{}"})
    assert "git_info" in job.call("prepare", expect=SYSTEM_FAILURE)


def test_what_a_dead_runner_left_can_be_pruned_and_the_cache_stays(cowfold):
    Job(cowfold).call("prepare", *STORED)
    cowfold("gc", "--label", "cowfold-gitlab=" + cowfold("network", "ls", "-q").stdout.strip())
    cowfold("volume", "prune", "-a", "--filter", "label=cowfold-gitlab")
    (kept,) = cowfold("volume", "ls", "-q").stdout.split()
    assert kept.endswith("-cache-7")


def test_a_cancelled_job_still_runs_its_after_script(cowfold):
    job = Job(cowfold)
    job.call("prepare", *STORED)
    with job.start("run", job.script("touch /tmp/began; sleep 600"), "build_script") as driver:
        wait_until(lambda: cowfold.machine.running("sleep", "600"), "the script runs")
        os.killpg(driver.pid, signal.SIGTERM)
        driver.communicate(timeout=30 * SLOWDOWN)
    wait_until(lambda: not cowfold.machine.running("sleep", "600"), "the script has ended")
    assert job.run("ls /tmp/began", "after_script") == "/tmp/began\n"
    job.finish()
