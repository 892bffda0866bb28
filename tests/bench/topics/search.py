"""search_files on 30,000 files of C, beside GNU grep in the same sandbox and on the host."""

import itertools
import shlex
from pathlib import Path

from harness.projects import Project
from measure import command, timed

FILES = 30_000
SOURCE = Path(__file__).resolve().parents[3] / "src"
NEEDLE = "int rare_widget_count = 555-0199;\n"
PATTERNS = ["rare_widget", "(rare|odd|lost)_[a-z]+_count", "[0-9]{3}-[0-9]{4};"]


def make_project(cowfold):
    project = Project(cowfold, {".gitignore": "*.o\n*.log\n/build/\nnode_modules/\n"})
    texts = itertools.cycle([path.read_text() for path in sorted(SOURCE.rglob("*.c"))])
    for index in range(FILES):
        path = project / f"package-{index // 1000}/module-{index // 20 % 50}/source-{index}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(next(texts) + ("" if index % 1000 else NEEDLE))
    return project


def run(bench):
    cowfold = bench.cowfold("busybox")
    project = make_project(cowfold)
    server = cowfold.mcp("--project", project, "--default-image", "host")

    def search(pattern):
        assert len(server.call("search_files", pattern=pattern)["matches"]) == FILES // 1000

    def grep(pattern):
        assert server.sh(f"grep -rE {shlex.quote(pattern)} .").count("\n") == FILES // 1000

    for pattern in PATTERNS:
        bench.compare(f"Search 30,000 files for {pattern}", rounds=10, contenders={
            "search_files": lambda: timed(search, pattern),
            "grep -rE in the sandbox": lambda: timed(grep, pattern),
            "grep -rE on the host": command("grep", "-rE", pattern, project),
        })
