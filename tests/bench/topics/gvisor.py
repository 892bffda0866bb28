"""`--runtime gvisor`, beside Docker with the same runsc and beside the native runtime."""

import time
from functools import partial

from harness.engine import Engine
from measure import command, timed
from peers import Docker, Server
from topics.mcp import pss_kib

IDLE_SANDBOXES = 8
POOL_REFILL = 1.5  # seconds
FILE_WORK = "cp -a /usr/lib/python3.11 /workspace/copy && rm -r /workspace/copy"


def compare_runs(bench, cowfold, user, engine, options):
    job = ["-m", "512m", "--cpus", "1", "busybox", "/bin/sh", "-c", "true"]
    docker = ["/usr/bin/docker", "-H", engine.host, "run", "--rm", "--runtime"]
    for title, stack, network in [("a network", "host", []),
                                  ("no network", "none", ["--network", "none"])]:
        bench.compare(f"Run `sh -c true` with {title}", rounds=30, pause=0.1, contenders={
            "cowfold run --runtime gvisor":
                command(cowfold.binary, "run", *options, *network, *job, env=cowfold.env),
            "the same as a user, through setpriv":
                command(*user.argv("run", *options, *network, *job), env=user.env),
            "docker run --runtime runsc": command(*docker, f"runsc-{stack}", *network, *job),
            "cowfold run": command(cowfold.binary, "run", *network, *job, env=cowfold.env),
        })


def compare_first_commands(bench, peers):
    def first_command(peer):
        start = time.perf_counter()
        sandbox = peer.create()
        peer.execute(sandbox)
        elapsed = (time.perf_counter() - start) * 1000
        peer.destroy(sandbox)
        return elapsed

    bench.compare("Create a sandbox and run a first command", rounds=20, pause=POOL_REFILL / 2,
                  contenders={name: lambda peer=peer: first_command(peer)
                              for name, peer in peers.items()})


def compare_work(bench, peers):
    sandboxes = {name: peer.create("debian") for name, peer in peers.items()}
    for title, script, rounds in [("Run `true` in a live sandbox", "true", 50),
                                  ("Copy and delete Python's library", FILE_WORK, 10)]:
        bench.compare(title, rounds=rounds, pause=0.02, contenders={
            name: partial(timed, peer.execute, sandboxes[name], script)
            for name, peer in peers.items()})
    for name, peer in peers.items():
        peer.destroy(sandboxes[name])


def compare_memory(bench, peers):
    each = {}
    for name, peer in peers.items():
        with bench.machine.sparing():
            sandboxes = [peer.create() for _ in range(IDLE_SANDBOXES)]
            for sandbox in sandboxes:
                peer.execute(sandbox)
            time.sleep(2)
            each[name] = [pss_kib(bench.machine.processes()) / IDLE_SANDBOXES]
        for sandbox in sandboxes:
            peer.destroy(sandbox)
    bench.report(f"Memory (PSS) of the processes of each of {IDLE_SANDBOXES} idle sandboxes",
                 each, unit="KiB")


def start_server(bench, cowfold, *options):
    server = Server(cowfold, *options)
    bench.callback(server.close)
    server.destroy(server.create())
    return server


def run(bench):
    session = bench.machine.session
    cowfold = bench.cowfold("busybox", "debian")
    user = bench.cowfold("busybox", identity="user")
    user.delegate_cgroups()
    options = ["--runtime", "gvisor", "--runsc", str(session.runsc())]
    # Started first: the engine hides /run, where a server may have to find systemd.
    guest, native = start_server(bench, cowfold, *options), start_server(bench, cowfold)
    pools = {name: start_server(bench, runner, *options, "--pool", "2") for name, runner in
             [("cowfold --pool 2, gVisor", cowfold), ("the same as a user", user)]}
    # The platform and the network stacks that cowfold uses. All else is runsc's default.
    runtimes = {f"runsc-{stack}": {"path": str(session.runsc()),
                                   "runtimeArgs": ["--platform=systrap", f"--network={stack}"]}
                for stack in ("host", "none")}
    engine = bench.enter_context(
        Engine(bench.machine, {"runtimes": runtimes, "default-runtime": "runsc-host"}))
    for image in ("busybox", "debian"):
        engine.load(session.archive(image), image)
    peers = {"cowfold, gVisor": guest, "Docker, gVisor": Docker(engine), "cowfold, native": native}
    compare_runs(bench, cowfold, user, engine, options)
    compare_first_commands(bench, {**pools, **peers})
    compare_work(bench, peers)
    compare_memory(bench, peers)
