"""The libraries, beside dockerode and the MCP server, which are both called from Node."""

import subprocess
import sys

from harness.engine import Engine
from harness.libraries import NODE, TOOLS, npm_project, package


def run(bench):
    cowfold = bench.cowfold("busybox")
    script = npm_project(bench.machine.session, frameworks=True) / "bench.js"
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(bench.machine.session.archive("busybox"), "busybox")

    def start(*argv):
        env = {**cowfold.env, "PATH": cowfold.binary.parent, "PYTHONPATH": package("*.whl")}
        program = bench.enter_context(subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env))

        def job(name):
            def sample():
                print(name, file=program.stdin, flush=True)
                return float(program.stdout.readline())
            return sample
        return job

    node = start(NODE, script, engine.dir / "socket")
    python = start(sys.executable, TOOLS / "python/bench.py")

    def peaks():
        return {"Node": [node("peakOfNode")()], "Python": [python("peak")()],
                "cowfold api": [node("peakOfCowfold")()]}

    bench.compare("Create a sandbox and run a first command", {
        "TypeScript": node("create"), "TypeScript, starting `cowfold api` too": node("createFirst"),
        "Python": python("create"), "dockerode": node("createDocker")}, rounds=50, pause=0.05)
    bench.compare("Run `true` in a live sandbox", {
        "MCP": node("runMcp"), "TypeScript": node("run"), "Python": python("run")},
        rounds=300, warmup=20, pause=0.005)
    bench.report("Peak memory (RSS) so far", peaks(), unit="MB")
    bench.compare("Stream 1 GB through cat, in and out at once", {
        "TypeScript": node("stream"), "Python": python("stream")}, rounds=3, warmup=0, unit="MB/s")
    bench.report("Peak memory (RSS) after that", peaks(), unit="MB")
