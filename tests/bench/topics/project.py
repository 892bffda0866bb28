"""What a large git repository adds to a start, and to a command after an edit on the host."""

import itertools
import shlex
import subprocess

from harness.large_project import large_project, source_path
from measure import command, spawn, timed, wait

SIZES = [30_000, 100_000]
OPTIONS = ["--network", "none"]
CHANGE_2000 = "for file in package-[12]/*/*; do echo >>$file; done"


def after(edit, contender):
    def sample():
        edit()
        return contender()
    return sample


def editor(project):
    """Returns a function that saves another of the project's files at each call."""
    numbers = itertools.count(0, 11)
    return lambda: project.save(source_path(next(numbers) % 1000), f"int edit = {next(numbers)};\n")


def compare_starts(bench, cowfold, project, server, title):
    def run(*options):
        argv = list(map(str, [cowfold.binary, "run", *OPTIONS, *options, "busybox", "true"]))
        # Its warning about the hidden file goes where its output does.
        return lambda: timed(lambda: wait(spawn(argv, cowfold.env, {2: 1}), argv))

    def create(server):
        sandboxes = []

        def start():
            sandboxes.append(server.create(image="busybox"))
            server.sh("true", sandboxId=sandboxes[0])

        elapsed = timed(start)
        server.call("destroy_sandbox", sandboxId=sandboxes[0])
        return elapsed

    bare = cowfold.mcp(*OPTIONS)
    bench.run_as(cowfold, lambda: bench.compare(
        f"cowfold run, {title}", rounds=15, pause=0.02, contenders={
            "with no project": run(),
            "on the project": run("--project", project),
            "find on the project": command("find", project)}))
    bench.compare(f"create_sandbox and a command, {title}", rounds=15, pause=0.02, contenders={
        "with no project": lambda: create(bare),
        "on the project": lambda: create(server)})
    bare.close()


def compare_commands(bench, title, edit, run, host_status):
    """`run` takes a command's words, and returns a contender."""
    bench.compare(f"git status after an edit on the host, {title}", rounds=7, contenders={
        "on the host": after(edit, host_status),
        "inside": after(edit, run("git", "status", "--short"))})
    run("sh", "-ec", CHANGE_2000)()
    bench.compare(f"A command, with 2,000 files changed, {title}", rounds=25, contenders={
        "idle": run("true"),
        "at once after an edit on the host": after(edit, run("true"))}, pause=0.02)


def compare_all(bench, cowfold, files):
    project = large_project(cowfold, files, name=f"project-{files}")
    subprocess.run(["sync", "--file-system", project], check=True)
    title = f"{files:,} files, as {'a user' if cowfold.identity.uid else 'root'}"
    server = cowfold.mcp(*OPTIONS, "--project", project, "--default-image", "host")
    host_status = command("git", "-C", project, "--no-optional-locks", "status", "--short",
                          env=cowfold.env)
    server.sh("true")
    compare_starts(bench, cowfold, project, server, f"{title}, open in another sandbox")
    compare_commands(bench, f"over MCP, {title}", editor(project),
                     lambda *words: lambda: timed(server.sh, shlex.join(words)),
                     lambda: timed(project.sh, "exec git --no-optional-locks status --short"))
    server.close()
    sandbox = cowfold.create(*OPTIONS, "--project", project, image="host")
    bench.run_as(cowfold, lambda: compare_commands(
        bench, f"by cowfold exec, {title}", editor(project),
        lambda *words: command(cowfold.binary, "exec", sandbox, *words, env=cowfold.env),
        host_status))
    cowfold("rm", "-f", sandbox)


def run(bench):
    for identity, sizes in [("root", SIZES), ("user", SIZES[:1])]:
        cowfold = bench.cowfold("busybox", identity=identity)
        for files in sizes[:1] if bench.quick else sizes:
            compare_all(bench, cowfold, files)
