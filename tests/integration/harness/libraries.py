"""The libraries as their users get them: installed from `make sdk`, outside the checkout."""

import re
import shutil
import subprocess
import uuid

from .projects import Project
from .session import CHECKOUT, FIXTURES
from .waiting import SLOWDOWN

PACKAGES = CHECKOUT / "build/sdk"
TOOLS = CHECKOUT / "tests/sdk"
NODE = shutil.which("node")
NODE_22 = FIXTURES / "conda-node22/bin/node"
PYTHON_39 = FIXTURES / "conda-python39/bin/python"


def package(pattern):
    found = sorted(PACKAGES.glob(pattern), key=lambda path: path.stat().st_mtime)
    assert found, f"{PACKAGES} has no {pattern}: run `make sdk`"
    return found[-1]


def npm_project(session, frameworks=False):
    """Returns a folder in which only cowfold is installed, with the tests' scripts beside it.

    With `frameworks`, the folder above it has those, where Node finds them too.
    """
    project = session.dir / ("npm-frameworks" if frameworks else "npm") / "project"
    if not project.exists():
        project.mkdir(parents=True)
        (project / "package.json").write_text('{"type": "module"}')
        subprocess.run(["npm", "install", "--offline", "--no-audit", "--no-fund", "--silent",
                        "--cache", project.parent / "cache", package("*.tgz")],
                       cwd=project, check=True)
        shutil.copytree(TOOLS / "typescript", project, dirs_exist_ok=True)
        if frameworks:
            (project.parent / "node_modules").symlink_to(TOOLS / "node_modules")
    return project


def python_project(session, oldest=False):
    """Returns a virtual environment that has only cowfold, with the tests' scripts at its top."""
    project = session.dir / ("venv-oldest" if oldest else "venv")
    if not project.exists():
        python = PYTHON_39 if oldest else "/usr/bin/python3"
        subprocess.run([python, "-m", "venv", "--without-pip", project], check=True)
        subprocess.run([PYTHON_39, "-m", "pip", "--isolated", "--python", project / "bin/python",
                        "install", "--quiet", "--no-index", package("*.whl")], check=True)
        shutil.copytree(TOOLS / "python", project, dirs_exist_ok=True)
    return project


def old_release():
    """Returns the path of a cowfold that has no `api`."""
    commit = (CHECKOUT / "tests/integration/upgrade/release").read_text().strip()
    return str(FIXTURES / f"release-{commit}/cowfold")


def start_program(cowfold, *argv, env=None, cwd=None, **popen):
    """Starts a program as the runner's identity, with `cowfold` on the PATH."""
    env = {**cowfold.env, "PATH": f"{cowfold.binary.parent}:{cowfold.env['PATH']}",
           "COWFOLD_SLOWDOWN": str(SLOWDOWN), **(env or {})}
    process = subprocess.Popen([*cowfold.argv()[:-1], *map(str, argv)], env=env, text=True,
                               cwd=cwd or cowfold.home, stdin=subprocess.DEVNULL,
                               stdout=subprocess.PIPE, **popen)
    cowfold.callback(process.wait)
    cowfold.callback(process.kill)
    return process


def run_program(cowfold, *argv, **options):
    """Returns the stdout of a program that must succeed."""
    process = start_program(cowfold, *argv, stderr=subprocess.PIPE, **options)
    stdout, stderr = process.communicate(timeout=120 * SLOWDOWN)
    assert process.returncode == 0, stdout + stderr
    return stdout


def check_example(cowfold, example, *argv):
    """Runs an example in a new project. Each of its comments "prints X" is a line of its output."""
    project = Project(cowfold, {"notes.txt": "teh\n"}, f"example-{uuid.uuid4()}").commit()
    expected = re.findall(r"(?://|#) prints (.*)", example)
    assert expected, f"this example shows no output:\n{example}"
    output = run_program(cowfold, *argv, cwd=project)
    assert output.rstrip("\n").splitlines() == expected, example
