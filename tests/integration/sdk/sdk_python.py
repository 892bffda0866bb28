"""The Python library. Most of the cases are in tests/sdk/python: see `make test-sdk`."""

import re
import subprocess

import pytest

from harness import as_identity, wait_until
from harness.fleet import Ssh
from harness.libraries import (PYTHON_39, check_example, old_release, python_project, run_program,
                               start_program)
from harness.manual import examples
from harness.projects import Project

pytestmark = pytest.mark.images()

EXAMPLES = examples("README", "python") + examples("cowfold-sdk.7", "python")
REMOTE = [example for example in EXAMPLES if '"ssh"' in example]


@pytest.fixture
def project(session, identity):
    """Root has the oldest Python that will do, which the other accounts may not reach."""
    return python_project(session, oldest=identity.uid == 0)


def run_suite(cowfold, project, suite, **env):
    """Anything that Python or asyncio complains of, even as it exits, fails it."""
    program = start_program(cowfold, project / "bin/python", "-m", "unittest", suite,
                            env={"PYTHONPATH": str(project), **env}, stderr=subprocess.STDOUT)
    report = program.communicate(timeout=300)[0]
    assert re.fullmatch(r"\.+\n-+\nRan \d+ tests in \S+\n\nOK\n", report), report


@pytest.mark.parametrize("suite", ["contract", "memory"])
def test_the_fake(cowfold, project, suite):
    run_suite(cowfold, project, suite, TARGET="memory", COWFOLD_BIN="/nonexistent")


def test_a_missing_or_old_binary(cowfold, project):
    run_suite(cowfold, project, "connection", RELEASE=old_release())


@as_identity("root", "user")
@pytest.mark.parametrize("suite", ["contract", "real"])
def test_the_real_thing(cowfold, project, suite):
    cowfold.delegate_cgroups()
    Project(cowfold, {"notes.txt": "teh\n"}).commit()
    run_suite(cowfold, project, suite)
    cowfold.wait_until_clean()


@as_identity("single")
def test_a_limit_that_cannot_be_enforced_is_unsupported(cowfold, project):
    script = ("import cowfold\ntry: cowfold.Sandbox(memory='64m')\n"
              "except cowfold.CowfoldError as error: print(error.code)")
    assert run_program(cowfold, project / "bin/python", "-c", script) == "unsupported\n"


def test_a_killed_program_leaves_only_the_sandbox_with_a_key(cowfold, project, machine):
    program = start_program(cowfold, project / "bin/python", project / "busy.py")
    with program.stdout:
        wait_until(lambda: machine.running("sleep", "602"), "the command runs")
        assert len(cowfold.sandbox_dirs()) == 2
        program.kill()
        wait_until(lambda: len(cowfold.sandbox_dirs()) == 1, "one sandbox is left")
    assert cowfold.exec("kept", "cat note") == "kept"
    cowfold("rm", "kept")
    cowfold.wait_until_clean()


@as_identity("user")
def test_through_ssh(machine, identity, project):
    with Ssh(machine, identity) as ssh:
        here = ssh.via(lambda args: ["cowfold", *args])
        run_suite(here, project, "contract", TARGET="ssh")
        assert REMOTE
        for example in REMOTE:
            check_example(here, example, project / "bin/python", "-c", example)
        ssh.wait_until_clean()


@as_identity("user")
def test_the_examples(cowfold, project):
    for example in EXAMPLES:
        if example not in REMOTE:
            check_example(cowfold, example, project / "bin/python", "-c", example)


def test_the_types_of_the_package_pass_the_examples_and_catch_mistakes(project, tmp_path):
    for number, example in enumerate(EXAMPLES):
        (tmp_path / f"example{number}.py").write_text(example)
    (tmp_path / "wrong.py").write_text("""import cowfold
box = cowfold.Sandbox(memroy="1g")
box.run("true", timeout=[])
box.run("true").exitcode
box.files.read("a") + "text"
""")
    report = subprocess.run([PYTHON_39.with_name("mypy"), "--strict", "--python-executable",
                             project / "bin/python", "."], cwd=tmp_path, text=True,
                            stdout=subprocess.PIPE).stdout
    assert re.findall(r"^(\S+): error", report, re.M) == [f"wrong.py:{n}" for n in range(2, 6)]
