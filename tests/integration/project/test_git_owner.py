"""Root, at work on another user's repository."""

import os
import pwd

from harness.projects import Project, apply


def test_the_hooks_that_the_owners_own_settings_name_are_guarded(cowfold):
    owner = pwd.getpwnam("ranged")
    os.makedirs(owner.pw_dir, exist_ok=True)
    with open(f"{owner.pw_dir}/.gitconfig", "x") as settings:
        settings.write("[core]\nhooksPath = tools\n")
    cowfold.home.chmod(0o755)
    project = Project(cowfold, {"tools/pre-commit": ""}, owner=owner.pw_uid).commit()
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo x > tools/pre-commit")
    assert set(apply(cowfold, sandbox, expect=1)[1]) == {"tools/pre-commit"}
