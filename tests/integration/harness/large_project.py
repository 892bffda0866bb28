"""A git repository of many small source files, ten to a folder."""

import os

from .projects import Project

FILES_EACH = 10


def source_path(number):
    folder = number // FILES_EACH
    return f"package-{folder // 100}/module-{folder % 100}/source-{number % FILES_EACH}.c"


def large_project(cowfold, files=30_000, name="project"):
    """Returns a Project whose files, at source_path(0) and on, are committed, and packed as after
    a clone. It also has a .env that git ignores."""
    project = Project(cowfold, {".env": "TOKEN=1\n", ".gitignore": ".env\n"}, name=name)
    for number in range(files):
        path = f"{project}/{source_path(number)}"
        if number % FILES_EACH == 0:
            project.write({os.path.dirname(source_path(number)) + "/": None})
        with open(path, "w") as file:
            file.writelines(f"int value_{number % 100}_{line} = {line};\n" for line in range(20))
            os.fchown(file.fileno(), project.owner, project.owner)
        # Git reads every file that is as new as its index.
        os.utime(path, (1e9, 1e9))
    project.commit().sh("git repack -adq")
    return project
