"""Carrying files between a sandbox and the host."""

import json

from harness.projects import Link, Project

from .base import REPOSITORY, Scenario


class Apply(Scenario):
    FILES = {"changed": "old", "removed": "old", "both": "old", "was-dir/": None, "was-file": "old",
             "emptied/old": "old", "outside": Link("/etc"), ".mcp.json": Link("servers"),
             "servers": "harmless", **REPOSITORY}
    EDITS = """echo new | tee changed both tools/hook servers added >/dev/null; chmod +x added
        rm removed was-file; rmdir was-dir; echo new >was-dir; mkdir was-file; echo new >was-file/f
        rm -r emptied; mkdir emptied; ln -s added link; ln -s outside/passwd leak"""
    REFUSED = ["both", "tools/hook", "servers", "leak"]

    def prepare(self):
        self.project = Project(self.cowfold, self.FILES)
        self.cowfold.create("--name", "box", "--project", self.project)
        self.exec(self.EDITS)
        self.project.write({"both": "the host's"})
        self.before = self.project.tree()

    def command(self):
        return ["apply", "box"]

    def check(self):
        now = self.project.tree()
        assert self.outcome.code != 0 and (self.outcome.stderr or self.outcome.code < 0)
        for path in self.REFUSED:
            assert now.get(path) == self.before.get(path), f"{path} was applied"
        wanted = self.reference.seen["files"] if self.reference else now
        for path in {*self.before, *wanted}:
            assert now.get(path) in (self.before.get(path), wanted.get(path)), f"{path} is neither"
        self.cowfold(*self.command(), expect=1)
        self.same("files", self.project.tree())
        self.same("changes", self.cowfold("diff", "box").stdout)
        assert wanted["changed"][1] == b"new\n" and "emptied/old" not in wanted


class RunJob(Scenario):
    """A CI job that strays from where it may write. It must fail, whatever else does."""

    SCRIPT = "mkdir out; echo built >out/a; echo stray >kept; rm gone"

    def prepare(self):
        self.project = Project(self.cowfold, {"kept": "old", "gone": "old"})
        self.before = self.project.tree()

    def command(self):
        return ["run", "--project", self.project, "--report", "report", "--only-write", "out",
                "--apply", "out", "busybox", "sh", "-c", self.SCRIPT]

    def check(self):
        assert self.outcome.code != 0 and (self.outcome.stderr or self.outcome.code < 0)
        assert self.project.tree() == self.before
        path = self.cowfold.home / "report"
        if path.exists() or not self.reference:
            report = json.loads(path.read_text())
            assert report["exitCode"] != 0 and ("error" in report or report["commandExitCode"])
            if "changes" in report and report["commandExitCode"] == 0:
                self.same("changes", {each["path"]: each["kind"] for each in report["changes"]})
        assert self.listed("ls") == []


class CopyIn(Scenario):
    """Over an older copy. Each file is afterwards its old self or its new."""

    OLD = {"d/both": "old", "d/kept": "old"}
    NEW = {"d/both": "new", "d/e/added": "new" * 30000, "d/link": Link("both"), "d/empty/": None}

    def prepare(self):
        self.source = Project(self.cowfold, self.NEW, name="source")
        self.target = Project(self.cowfold, self.OLD, name="target")
        (self.source / "d/both").chmod(0o750)
        self.before = self.target.tree()
        self.cowfold.create("--name", "box", "-v", f"{self.source}:/workspace/source:ro",
                            "-v", f"{self.target}:/workspace/target:rw")
        self.exec("true")

    def command(self):
        return ["cp", self.source / "d", "box:target"]

    def check(self):
        now, wanted = self.target.tree(), {**self.before, **self.source.tree()}
        if not self.succeeded:
            for path in wanted:
                assert now.get(path) in (self.before.get(path), wanted[path]), f"{path} is neither"
            self.cowfold(*self.command())
            # The helper is killed with its init or its front, perhaps just before a rename.
            for draft in list(self.target.path.rglob(".cowfold-*")):
                draft.unlink()
        assert self.target.tree() == wanted


class CopyOut(CopyIn):
    def command(self):
        return ["cp", "box:source/d", self.target]
