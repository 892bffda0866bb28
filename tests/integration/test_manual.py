"""The examples of cowfold(1) and of the README do what they say."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import every_identity

CHECKOUT = Path(__file__).resolve().parents[2]


def run_script(cowfold, script, cwd):
    """Runs lines of shell as the runner's identity, with `cowfold` on the PATH."""
    become = cowfold.argv()[:-1]
    env = {**cowfold.env, "PATH": f"{cowfold.binary.parent}:{cowfold.env['PATH']}"}
    return subprocess.run([*become, "sh", "-ec", script], env=env, cwd=cwd, text=True, check=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


@every_identity
@pytest.mark.images()
def test_the_examples_of_the_main_page(cowfold):
    page = (CHECKOUT / "man/cowfold.1.md").read_text()
    first, second = re.findall(r"```sh\n(.*?)```", page, re.S)
    assert run_script(cowfold, first, cowfold.home) == "42\n"
    assert run_script(cowfold, second, cowfold.home).endswith("snapshot:prepared\nready\nready\n")


@pytest.mark.images()
def test_the_transcript_in_the_readme(cowfold, tmp_path):
    readme = (CHECKOUT / "README.md").read_text()
    transcript = re.findall(r"```console\n(.*?)```", readme, re.S)[1]
    (tmp_path / "notes.txt").write_text("teh\n")
    uuid = re.compile(r"[0-9a-f-]{36}")
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.M):
        output = run_script(cowfold, command + " || test $? = 137", tmp_path)
        assert uuid.sub("ID", output) == uuid.sub("ID", shown), command
    assert (tmp_path / "notes.txt").read_text() == "the\n"
