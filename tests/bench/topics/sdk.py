"""The TypeScript library, beside dockerode and beside the MCP server, all called from Node."""

import subprocess

from harness.engine import Engine
from harness.libraries import NODE, npm_project


def run(bench):
    cowfold = bench.cowfold("busybox")
    script = npm_project(bench.machine.session, frameworks=True) / "bench.js"
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(bench.machine.session.archive("busybox"), "busybox")
    node = bench.enter_context(subprocess.Popen(
        [NODE, script, engine.dir / "socket"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        text=True, env={**cowfold.env, "PATH": cowfold.binary.parent}))

    def job(name):
        def sample():
            print(name, file=node.stdin, flush=True)
            return float(node.stdout.readline())
        return sample

    def peaks():
        return {"node": [job("peakOfNode")()], "cowfold api": [job("peakOfCowfold")()]}

    bench.compare("From Node: create a sandbox and run a first command", {
        "cowfold": job("create"), "cowfold, starting `cowfold api` too": job("createFirst"),
        "dockerode": job("createDocker")}, rounds=50, pause=0.05)
    bench.compare("From Node: run `true` in a live sandbox", rounds=300, warmup=20, pause=0.005,
                  contenders={"library": job("run"), "MCP": job("runMcp")})
    bench.report("Peak memory (RSS) so far", peaks(), unit="MB")
    bench.compare("Stream 1 GB through cat, in and out at once", {"library": job("stream")},
                  rounds=3, warmup=0, unit="MB/s")
    bench.report("Peak memory (RSS) after that", peaks(), unit="MB")
