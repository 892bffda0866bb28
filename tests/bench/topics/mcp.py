"""The MCP tools, beside the Docker Engine API calls that do the same jobs."""

import os
import re
import shutil
import time
from pathlib import Path

from harness.engine import Engine
from measure import command, timed
from peers import Docker, Server

IDLE_SANDBOXES = 20


def compare_lifetimes(bench, peers):
    def lifetime(peer):
        start = time.perf_counter()
        sandbox = peer.create()
        peer.execute(sandbox)
        ready = (time.perf_counter() - start) * 1000
        time.sleep(0.02)
        return ready, timed(peer.destroy, sandbox)

    samples = bench.sample({name: lambda peer=peer: lifetime(peer) for name, peer in peers.items()},
                           rounds=50, pause=0.05)
    for column, title in enumerate(["Create a sandbox and run a first command", "Destroy it"]):
        bench.report(title, {name: [row[column] for row in rows] for name, rows in samples.items()})


def compare_snapshots(bench, peers):
    def snapshot_and_fork(peer):
        origin = peer.create()
        peer.execute(origin, "for i in $(seq 200); do head -c 1000000 /dev/urandom >$i; done")
        start = time.perf_counter()
        fork = peer.create(peer.snapshot(origin))
        peer.execute(fork, "test -s 200")
        elapsed = (time.perf_counter() - start) * 1000
        peer.destroy(fork)
        peer.destroy(origin)
        os.sync()
        return elapsed

    bench.compare("Snapshot 200 MB of changes, fork it and run a command", rounds=7, contenders={
        name: lambda peer=peer: snapshot_and_fork(peer) for name, peer in peers.items()})


def compare_calls(bench, peers, shell):
    sandboxes = {name: peer.create() for name, peer in peers.items()}

    def job(method):
        return {name: lambda name=name: timed(getattr(peers[name], method), sandboxes[name])
                for name in peers}

    bench.compare("Run `true` in a live sandbox", {**job("execute"), "bare spawn": shell},
                  rounds=200, pause=0.005)
    floor = {"a ping, which does nothing": lambda: timed(peers["cowfold"].ping)}
    bench.compare("Write a file of 4 KiB", {**job("write"), **floor}, rounds=100, pause=0.005)
    bench.compare("Read it", job("read"), rounds=100, pause=0.005)

    def read_after_command(name):
        peers[name].execute(sandboxes[name])
        return timed(peers[name].read, sandboxes[name])

    bench.compare("Read it as the first call after a command", rounds=20, pause=0.005, contenders={
        name: lambda name=name: read_after_command(name) for name in peers})
    for name, peer in peers.items():
        peer.destroy(sandboxes[name])


def compare_sessions(bench, server):
    sandbox = server.create("host")
    programs = {"python": ["/usr/bin/python3", "-c"], "javascript": ["node", "-e"]}
    for language, program in programs.items():
        server.evaluate(sandbox, language, "x = 6; x", "6")
        bench.compare(f"Run code in a live {language} session", rounds=50, pause=0.005, contenders={
            "cowfold": lambda: timed(server.evaluate, sandbox, language, "x * 7", "42"),
            "a new interpreter": command(*program, "6 * 7")})
    server.destroy(sandbox)


def compare_server_start(bench, cowfold, shell):
    def start():
        servers = []
        elapsed = timed(lambda: servers.append(Server(cowfold)))
        servers[0].close()
        return elapsed

    bench.compare("Start the server and get its first reply", rounds=300, contenders={
        "cowfold mcp": start, "bare spawn, static": shell, "bare spawn, dynamic": command("true")})


def pss_kib(processes):
    rollups = "".join(Path(f"/proc/{p.pid}/smaps_rollup").read_text() for p in processes)
    return sum(map(int, re.findall(r"^Pss: +(\d+)", rollups, re.M)))


def context_switches(processes):
    status = "".join(thread.read_text() for process in processes
                     for thread in Path(f"/proc/{process.pid}/task").glob("*/status"))
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))


def compare_memory(bench, peers):
    processes = bench.machine.processes
    time.sleep(1)
    daemons = [process for process in processes() if process.comm in ("dockerd", "containerd")]
    server = [process for process in processes() if process.pid == peers["cowfold"].pid]
    bench.report("Memory (PSS) with no sandbox", unit="KiB", samples={
        "cowfold mcp": [pss_kib(server)], "dockerd and containerd": [pss_kib(daemons)]})
    each, wakes = {}, {}
    for name, peer in peers.items():
        before = {process.pid for process in processes()}
        sandboxes = [peer.create() for _ in range(IDLE_SANDBOXES)]
        for sandbox in sandboxes:
            peer.execute(sandbox)
        time.sleep(1)
        added = [process for process in processes() if process.pid not in before]
        switches = context_switches(added)
        time.sleep(2)
        wakes[name] = context_switches(added) - switches
        each[name] = [pss_kib(added) / IDLE_SANDBOXES]
        for sandbox in sandboxes:
            peer.destroy(sandbox)
    bench.report(f"Memory (PSS) of the processes of each of {IDLE_SANDBOXES} idle sandboxes",
                 each, unit="KiB")
    print(f"  wake-ups of those processes in 2 s: {wakes}")


def run(bench):
    cowfold = bench.cowfold("busybox")
    shell = command(shutil.which("busybox"), "sh", "-c", "true")
    compare_server_start(bench, cowfold, shell)
    # Started first: the engine hides /run, where the server may have to find systemd.
    server = Server(cowfold)
    bench.callback(server.close)
    server.destroy(server.create())
    compare_sessions(bench, server)
    pooled = Server(cowfold, "--pool", "2")
    pooled.destroy(pooled.create())
    user = bench.cowfold("busybox", identity="user")
    user.delegate_cgroups()
    users = Server(user)
    users.destroy(users.create())
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(bench.machine.session.archive("busybox"), "busybox")
    peers = {"cowfold": server, "Docker Engine API": Docker(engine)}
    compare_lifetimes(bench, {**peers, "cowfold --pool 2": pooled})
    pooled.close()
    compare_calls(bench, {"cowfold": server, "cowfold as a user": users, **peers}, shell)
    users.close()
    compare_snapshots(bench, peers)
    compare_memory(bench, peers)
