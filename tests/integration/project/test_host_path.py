"""The project at its host path, where virtual environments and build folders expect it."""

import json
import subprocess

import pytest

from harness import as_identity, every_identity
from harness.projects import Project


@every_identity
def test_a_virtual_environment_from_the_host_works(cowfold):
    project = Project(cowfold)
    project.sh("/usr/bin/python3 -m venv --without-pip .venv")
    project.write({".venv/bin/tool": f"#!{project}/.venv/bin/python3\nprint('tool ran')\n"})
    (project / ".venv/bin/tool").chmod(0o755)
    script = ".venv/bin/tool; . .venv/bin/activate; python3 -c 'import sys; print(sys.prefix)'"
    assert cowfold.sh(script, "--project", project, image="host") == f"tool ran\n{project}/.venv\n"


@as_identity("root", "user")
@pytest.mark.parametrize("options", [["--read-only"], ["--project-mode", "rw"]])
def test_it_is_the_same_tree_and_no_write_of_the_job(cowfold, options):
    project = Project(cowfold, {"a": "one\n", ".env": "SECRET\n"})
    script = f"cat {project}/a {project}/.env 2>&-; echo two > {project}/b; cat b; stat -c %a /tmp"
    assert cowfold.sh(script, "--project", project, *options, "--only-write", "b",
                      "--report", "report.json") == "one\ntwo\n1777\n"
    report = json.loads((cowfold.home / "report.json").read_text())
    assert [change["path"] for change in report["changes"]] == ["b"]


def test_what_the_sandbox_or_a_volume_has_at_that_path_stays(cowfold):
    project, other = Project(cowfold, {"a": ""}), Project(cowfold, {"b": ""}, name="other")
    assert cowfold.sh(f"ls . {project}/", "--project", project,
                      "-v", f"{other}:{project}").split() == [".:", "a", f"{project}/:", "b"]
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"rm {project}; mkdir {project}; touch {project}/own")
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, f"ls {project}") == "own\n"


@as_identity("root", "user")
def test_the_host_images_usr_shows_the_sandboxs_project_and_not_the_hosts(cowfold):
    sources = Project(cowfold, {"app/a": "one\n", "app/.env": "SECRET\n", "headers/h": "h\n"})
    subprocess.run(["mount", "--bind", sources, "/usr/src"], check=True)
    try:
        out = cowfold.sh("echo two >> a; cd /usr/src; cat app/a app/.env headers/h; touch new; ls",
                         "--project", "/usr/src/app", image="host")
    finally:
        subprocess.run(["umount", "/usr/src"], check=True)
    assert out == "one\ntwo\nh\napp\nheaders\n"
