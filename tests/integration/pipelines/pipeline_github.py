"""The composite action, with its steps run in the way that GitHub documents."""

import json
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from harness import SLOWDOWN, as_identity, services, wait_until
from harness.manual import examples
from harness.projects import Project
from harness.session import BUILD, CHECKOUT

pytest_plugins = ["harness.network"]

ACTION = CHECKOUT / "src/packaging/github"
WEB = """web: --health-cmd 'wget -qO- localhost' busybox \\
    sh -c 'echo "$0" >index.html; echo serving; exec httpd -f' '$HOME; *'
"""


class Runner:
    """After run(): the `log`, the first `status` that was not 0, and the `outputs`."""

    def __init__(self, cowfold, files=None):
        self.cowfold = cowfold
        self.workspace = Project(cowfold, files)
        self.temp = Project(cowfold, name="runner temp")
        self.action = yaml.safe_load((ACTION / "action.yml").read_text())
        self.env = {**cowfold.env, "PATH": f"{cowfold.binary.parent}:{cowfold.env['PATH']}",
                    "CI": "true", "GITHUB_SHA": "abc", "GITHUB_TOKEN": "secret",
                    "GITHUB_WORKSPACE": str(self.workspace), "RUNNER_TEMP": str(self.temp),
                    "GITHUB_OUTPUT": self.temp / "output", "GITHUB_PATH": self.temp / "path",
                    "GITHUB_ACTION_PATH": shutil.copytree(ACTION, cowfold.machine.dir / "a/b/c/d")}

    def fill(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.context.get(match[1], ""), text)

    def is_due(self, condition):
        """Knows the forms that the action uses: terms `X != ''`, with always() before them."""
        terms = condition.removeprefix("always() && ")
        names = [re.fullmatch(r"(\S+) != ''", term)[1] for term in terms.split(" || ") if term]
        return (terms != condition or not self.status) and (
            not names or any(map(self.context.get, names)))

    def run(self, expect=0, meanwhile=None, **inputs):
        assert set(inputs) <= set(self.action["inputs"])
        self.context = {f"inputs.{name}": inputs.get(name, about.get("default", ""))
                        for name, about in self.action["inputs"].items()}
        self.log, self.status = "", 0
        for step in self.action["runs"]["steps"]:
            if self.is_due(step.get("if", "")):
                self.run_step(step, meanwhile if step["run"].endswith(" run") else None)
        self.outputs = {name: self.fill(about["value"])
                        for name, about in self.action["outputs"].items()}
        assert self.status == expect, self.log
        self.cowfold.wait_until_clean()
        assert not list(self.cowfold.store.glob("networks/*"))
        return self.log

    def run_step(self, step, meanwhile):
        assert step["shell"] == "bash" and "${{" not in step["run"]
        self.temp.write({"step.sh": step["run"], "output": "", "path": ""})
        env = {**self.env, **{key: self.fill(value) for key, value in step.get("env", {}).items()}}
        with subprocess.Popen([*self.cowfold.argv()[:-1], "bash", "--noprofile", "--norc", "-eo",
                               "pipefail", self.temp / "step.sh"], cwd=self.workspace, env=env,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as shell:
            if meanwhile:
                meanwhile(shell)
            self.log += shell.communicate(timeout=60 * SLOWDOWN)[0]
        self.status = self.status or shell.returncode
        for key, value in re.findall("(.*?)=(.*)", (self.temp / "output").read_text()):
            self.context[f"steps.{step['id']}.outputs.{key}"] = value
        for directory in (self.temp / "path").read_text().splitlines():
            self.env["PATH"] = f"{directory}:{self.env['PATH']}"


@as_identity("user")
@pytest.mark.images(*services.IMAGES)
def test_the_manuals_workflow(cowfold):
    (workflow,) = examples("cowfold-ci.7", "yaml", "GITHUB ACTIONS")
    inputs = yaml.safe_load(workflow)["jobs"]["test"]["steps"][1]["with"]
    runner = Runner(cowfold, {"ci.sh": "", "test.sh": """
        psql "$DATABASE_URL" -Atc 'select 6 * 7' >junit.xml
        redis-cli -u $REDIS_URL ping >>junit.xml
        exit 3"""})
    log = runner.run(3, **inputs)
    assert (runner.workspace / "results/junit.xml").read_text() == "42\nPONG\n"
    assert re.search("service db:.*ready to accept.*service cache:.*Ready to accept", log, re.S)
    with open(runner.outputs["report"]) as report:
        assert json.load(report)["commandExitCode"] == 3


def test_text_stays_text_and_nothing_else_gets_in_or_out(cowfold, internet):
    web = internet.web("example.test")
    runner = Runner(cowfold)
    log = runner.run(
        services=f"\ufeff# A comment\n\n{WEB}relay: busybox sh -c 'wget example.test; sleep 600'"
        .replace("\n", "\r\n").replace("relay:", "relay: --health-cmd 'pidof sleep'"),
        options="-e 'A=$(touch ran) b'\r\n", image="busybox",
        run='wget -qO- web\r\nwget example.test || :\necho "$A,$CI,$GITHUB_SHA,$GITHUB_TOKEN"\n'
            'echo ::add-mask::x; printf unfinished')
    assert "$HOME; *\n" in log and "$(touch ran) b,true,abc,\n" in log and "serving" not in log
    assert web.connections == 0 and not runner.workspace.tree()
    assert re.fullmatch(r"::stop-commands::(\w{32})\n.*::add-mask::x\n.*\n::\1::\n", log, re.S)


def test_a_service_that_fails_says_why_and_the_script_does_not_run(cowfold):
    log = Runner(cowfold).run(
        125, run="echo ran", image="busybox",
        services=f"{WEB}db: --health-cmd false busybox sh -c 'echo no password; exit 1'")
    assert "| no password" in log and "ran\n" not in log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_step_leaves_nothing(cowfold, number):
    def cancel(shell):
        wait_until(lambda: cowfold.machine.running("sleep", "600"), "the script runs")
        fronts = cowfold.machine.processes("cowfold") if number == signal.SIGKILL else []
        shell.send_signal(number)
        for front in fronts:  # as a last resort, the runner kills the step's tree
            subprocess.run(["kill", "-KILL", str(front.pid)], check=True)

    Runner(cowfold).run(-number if number == signal.SIGKILL else 128 + number, cancel,
                        services=WEB, image="busybox", run="exec sleep 600")


def test_bad_inputs_are_refused(cowfold):
    runner = Runner(cowfold)
    for inputs, cause in [({"services": "db:\n  image: postgres"}, "service 1 is not `NAME:"),
                          ({"services": "db: a\ndb: b"}, "two services are called db"),
                          ({"options": "-e 'A"}, "cannot read `options`"),
                          ({"image": "--keep"}, "`image` is an option"),
                          ({"run": "", "services": WEB}, "`run` is empty")]:
        assert f"::error::cowfold: {cause}" in runner.run(125, **{"run": "true", **inputs})


@pytest.mark.images()
def test_it_installs_cowfold_for_later_steps(cowfold, tmp_path):
    """This make takes the build as it stands, and leaves out `setup`, which installs packages."""
    (tmp_path / "make").write_text(f"""#!/bin/bash
        for word; do shift; [ "$word" = setup ] || set -- "$@" "$word"; done
        exec {shutil.which("make")} --assume-old=all BUILD={BUILD} "$@" """)
    (tmp_path / "make").chmod(0o755)
    runner = Runner(cowfold)
    runner.env.update(GITHUB_ACTION_PATH=ACTION, PATH=f"{tmp_path}:/usr/bin:/bin")
    runner.run()
    assert shutil.which("cowfold", path=runner.env["PATH"]) == f"{runner.temp}/cowfold/bin/cowfold"
    assert "\n42\n" in runner.run(run="python3 -c 'print(6 * 7)'")
