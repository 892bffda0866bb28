"""A sandbox on a project of 100,000 files, beside one `find` over it."""

from harness.projects import Project
from measure import command, timed

DIRECTORIES = 10_000
FILES_EACH = 10


def make_project(cowfold):
    project = Project(cowfold, {".env": "TOKEN=1\n"})
    for index in range(DIRECTORIES):
        directory = project / f"package-{index // 100}/module-{index % 100}"
        directory.mkdir(parents=True)
        for number in range(FILES_EACH):
            (directory / f"source-{number}.c").touch()
    return project


def run(bench):
    cowfold = bench.cowfold("busybox")
    project = make_project(cowfold)
    server = cowfold.mcp("--project", project, "--default-image", "busybox")

    def first_command():
        sandboxes = []

        def start():
            sandboxes.append(server.create())
            server.sh("true", sandboxId=sandboxes[0])

        elapsed = timed(start)
        server.call("destroy_sandbox", sandboxId=sandboxes[0])
        return elapsed

    bench.compare("Start on a project of 100,000 files", rounds=40, pause=0.05, contenders={
        "cowfold run --project": command(cowfold.binary, "run", "--project", project,
                                         "--network", "none", "busybox", "true", env=cowfold.env),
        "create_sandbox and a command": first_command,
        "find": command("find", project),
    })

    def after_a_host_edit():
        project.save("edited", "")
        return timed(server.sh, "true")

    server.sh("for i in $(seq 10); do echo x >> package-$i/module-1/source-1.c; done")
    bench.compare("Calls on that project, with 10 files changed", rounds=40, contenders={
        "list_changes": lambda: timed(server.call, "list_changes"),
        "a command": lambda: timed(server.sh, "true"),
        "a command after an edit on the host": after_a_host_edit,
    })
