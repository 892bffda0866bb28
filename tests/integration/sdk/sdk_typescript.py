"""The TypeScript library. Most of the cases are in tests/sdk/typescript: see `make test-sdk`."""

import json
import re

import pytest

from harness import as_identity, wait_until
from harness.fleet import Ssh
from harness.libraries import NODE, NODE_22, npm_project, old_release, run_program, start_program
from harness.projects import Project


@pytest.fixture
def project(session):
    return npm_project(session)


def run_suite(cowfold, script, node=NODE, **env):
    report = run_program(cowfold, node, "--test-reporter=tap", script, env=env)
    assert re.search(r"^# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0\n", report, re.M)


@pytest.mark.images()
def test_the_package_brings_its_types_and_nothing_else(project):
    assert [path.name for path in project.glob("node_modules/[!.]*")] == ["cowfold"]
    installed = project / "node_modules/cowfold"
    for module in json.loads((installed / "package.json").read_text())["exports"].values():
        assert (installed / module).exists() and (installed / module).with_suffix(".d.ts").exists()


@pytest.mark.images()
@pytest.mark.parametrize("suite", ["contract", "memory"])
def test_the_fake(cowfold, project, suite):
    run_suite(cowfold, project / f"{suite}.test.js", TARGET="memory", COWFOLD_BIN="/nonexistent")


@pytest.mark.images()
def test_a_missing_or_old_binary(cowfold, project):
    run_suite(cowfold, project / "connection.test.js", RELEASE=old_release())


@as_identity("root", "user")
@pytest.mark.parametrize("suite", ["contract", "real"])
def test_the_real_thing(cowfold, project, suite):
    cowfold.delegate_cgroups()
    Project(cowfold, {"notes.txt": "teh\n"}).commit()
    run_suite(cowfold, project / f"{suite}.test.js")
    cowfold.wait_until_clean()


@as_identity("single")
def test_a_limit_that_cannot_be_enforced_is_unsupported(cowfold, project):
    script = """import { createSandbox } from 'cowfold';
        await createSandbox({ image: 'busybox', memory: '64m' })
            .catch((e) => console.log(e.code));"""
    assert run_program(cowfold, NODE, "--input-type=module", "-e", script,
                       cwd=project) == "unsupported\n"


def test_a_killed_program_leaves_only_the_sandbox_with_a_key(cowfold, project, machine):
    program = start_program(cowfold, NODE, project / "busy.js")
    wait_until(lambda: machine.running("sleep", "601") and machine.running("sleep", "602"),
               "both commands run")
    assert len(cowfold.sandbox_dirs()) == 2
    program.kill()
    wait_until(lambda: len(cowfold.sandbox_dirs()) == 1, "one sandbox is left")
    assert cowfold.exec("kept", "cat note") == "kept"
    cowfold("rm", "kept")
    cowfold.wait_until_clean()


@as_identity("user")
@pytest.mark.images()
def test_through_ssh(machine, identity, project):
    with Ssh(machine, identity) as ssh:
        here = ssh.via(lambda args: ["cowfold", *args])
        run_suite(here, project / "contract.test.js", TARGET="ssh")
        ssh.wait_until_clean()

        program = start_program(here, NODE, project / "busy.js", env={"TARGET": "ssh"})
        wait_until(lambda: machine.running("sleep", "602"), "the command runs")
        assert len(ssh.node.sandbox_dirs()) == 2
        program.kill()
        wait_until(lambda: len(ssh.node.sandbox_dirs()) == 1, "one sandbox is left")
        ssh.remote()("rm", "kept")
        ssh.wait_until_clean()


@pytest.mark.images()
def test_the_frameworks(cowfold, session):
    run_suite(cowfold, npm_project(session, frameworks=True) / "frameworks.test.js", NODE_22)
    cowfold.wait_until_clean()
