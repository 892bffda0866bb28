"""Reviewing and applying 2,000 changes to a repository of 30,000 files, beside git on a clone."""

import os
import subprocess

from harness.large_project import large_project, source_path
from harness.projects import Project
from measure import command, spawn, timed, wait

CHANGED = [source_path(number) for number in range(0, 30_000, 15)]


def measure(bench, cowfold, project, clone, sandbox):
    who = cowfold.identity.name
    patch = cowfold.home / "patch"

    def ours(*args):
        return command(cowfold.binary, *args, env=cowfold.env)

    def git(*args):
        return command("git", "-C", clone, *args, env=cowfold.env)

    def edit():
        """Changes the files in the sandbox, and leaves the same change in `patch`."""
        script = 'for path; do echo "int more;" >>"$path"; done'
        ours("exec", sandbox, "--", "sh", "-c", script, "sh", *CHANGED)()
        with open(patch, "wb") as file:
            subprocess.run([cowfold.binary, "diff", "--patch", sandbox], env=cowfold.env,
                           stdout=file, check=True)

    edit()
    git("apply", patch)()
    git("status")()
    os.sync()
    bench.compare(f"List 2,000 changes in 30,000 files, as {who}", rounds=10, contenders={
        "cowfold diff": ours("diff", sandbox),
        "cowfold diff, 1,000 paths named": ours("diff", sandbox, *CHANGED[::2]),
        "git status": git("status", "--short"),
    })
    bench.compare(f"Their patch, as {who}", rounds=10, contenders={
        "cowfold diff --patch": ours("diff", "--patch", sandbox),
        "git diff": git("diff"),
    })

    true = ours("exec", sandbox, "true")

    def during_a_patch():
        argv = [str(cowfold.binary), "diff", "--patch", sandbox]
        pid, times = spawn(argv, cowfold.env), [true()]
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            times.append(true())
        wait(pid, argv)
        return max(times)

    bench.compare(f"The slowest of a run of commands, as {who}", rounds=10, contenders={
        "while that patch is made": during_a_patch,
        "of 20 with nothing else to do": lambda: max(true() for _ in range(20)),
    })

    def apply():
        os.sync()
        elapsed = ours("apply", sandbox)()
        edit()
        return elapsed

    def git_apply():
        git("checkout", "-q", ".")()
        os.sync()
        return git("apply", first_patch)() + timed(os.sync)

    first_patch = patch.rename(cowfold.home / "first-patch")
    bench.compare(f"Apply them, as {who}", rounds=5, contenders={
        "cowfold apply": apply,
        "git apply and sync": git_apply,
    })


def run(bench):
    for identity in ["root", "user"]:
        cowfold = bench.cowfold("busybox", identity=identity)
        project, clone = large_project(cowfold), Project(cowfold, name="clone")
        clone.sh(f"git clone -q {project} .")
        sandbox = cowfold.create("--project", project, "--network", "none")
        bench.run_as(cowfold, lambda: measure(bench, cowfold, project, clone, sandbox))
        cowfold("rm", "--force", sandbox)
