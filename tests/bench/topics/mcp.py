"""The MCP tools, beside the Docker Engine API calls that do the same jobs."""

import io
import json
import os
import re
import shutil
import tarfile
import time
from pathlib import Path

from harness.engine import Engine
from measure import command, spawn, timed, wait

CONTENT = "0123456789abcde\n" * 256
IDLE_SANDBOXES = 20


class Server:
    """The least client that can be, so that its own work stays out of the figures."""

    def __init__(self, cowfold):
        stdin, self.requests = os.pipe()
        replies, stdout = os.pipe()
        self.pid = spawn([str(cowfold.binary), "mcp", "--default-image", "busybox"], cowfold.env,
                         {0: stdin, 1: stdout})
        os.close(stdin)
        os.close(stdout)
        self.replies = open(replies, "rb")
        self._request("initialize", protocolVersion="2025-11-25", capabilities={},
                      clientInfo={"name": "bench", "version": "1"})

    def create(self):
        created = self._call("create_sandbox")
        assert all(created["enforced"][limit] for limit in ("memory", "cpu", "pids")), created
        return created["sandboxId"]

    def execute(self, sandbox):
        assert self._call("execute_command", sandboxId=sandbox, command="true")["exitCode"] == 0

    def write(self, sandbox):
        self._call("write_file", sandboxId=sandbox, path="file", content=CONTENT)

    def read(self, sandbox):
        assert self._call("read_file", sandboxId=sandbox, path="file")["content"] == CONTENT

    def destroy(self, sandbox):
        self._call("destroy_sandbox", sandboxId=sandbox)

    def close(self):
        os.close(self.requests)
        self.replies.close()
        wait(self.pid, "cowfold mcp")

    def _call(self, tool, **arguments):
        result = self._request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]

    def _request(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        os.write(self.requests, f"{json.dumps(message)}\n".encode())
        return json.loads(self.replies.readline())["result"]


class Docker:
    """The same five jobs, with the same image and limits."""

    def __init__(self, engine):
        self.request = engine.request
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            entry = tarfile.TarInfo("file")
            entry.size = len(CONTENT)
            tar.addfile(entry, io.BytesIO(CONTENT.encode()))
        self.archive = archive.getvalue()

    def create(self):
        container = json.loads(self.request("POST", "/containers/create", {
            "Image": "busybox", "Cmd": ["sleep", "3600"], "WorkingDir": "/workspace",
            "HostConfig": {"Memory": 512 << 20, "NanoCpus": 10**9, "PidsLimit": 256},
        }))["Id"]
        self.request("POST", f"/containers/{container}/start")
        return container

    def execute(self, container):
        job = json.loads(self.request("POST", f"/containers/{container}/exec", {
            "Cmd": ["/bin/sh", "-c", "true"], "AttachStdout": True, "AttachStderr": True}))["Id"]
        self.request("POST", f"/exec/{job}/start", {})
        assert json.loads(self.request("GET", f"/exec/{job}/json"))["ExitCode"] == 0

    def write(self, container):
        self.request("PUT", f"/containers/{container}/archive?path=/workspace", self.archive)

    def read(self, container):
        archive = self.request("GET", f"/containers/{container}/archive?path=/workspace/file")
        assert CONTENT.encode() in archive

    def destroy(self, container):
        self.request("DELETE", f"/containers/{container}?force=true")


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


def compare_calls(bench, peers, shell):
    sandboxes = {name: peer.create() for name, peer in peers.items()}

    def job(method):
        return {name: lambda name=name: timed(getattr(peers[name], method), sandboxes[name])
                for name in peers}

    bench.compare("Run `true` in a live sandbox", {**job("execute"), "bare spawn": shell},
                  rounds=200, pause=0.005)
    bench.compare("Write a file of 4 KiB", job("write"), rounds=100, pause=0.005)
    bench.compare("Read it", job("read"), rounds=100, pause=0.005)
    for name, peer in peers.items():
        peer.destroy(sandboxes[name])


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


def compare_memory(bench, peers):
    processes = bench.machine.processes
    time.sleep(1)
    daemons = [process for process in processes() if process.comm in ("dockerd", "containerd")]
    server = [process for process in processes() if process.pid == peers["cowfold"].pid]
    bench.report("Memory (PSS) with no sandbox", unit="KiB", samples={
        "cowfold mcp": [pss_kib(server)], "dockerd and containerd": [pss_kib(daemons)]})
    each = {}
    for name, peer in peers.items():
        before = {process.pid for process in processes()}
        sandboxes = [peer.create() for _ in range(IDLE_SANDBOXES)]
        for sandbox in sandboxes:
            peer.execute(sandbox)
        time.sleep(1)
        added = [process for process in processes() if process.pid not in before]
        each[name] = [pss_kib(added) / IDLE_SANDBOXES]
        for sandbox in sandboxes:
            peer.destroy(sandbox)
    bench.report(f"Memory (PSS) of the processes of each of {IDLE_SANDBOXES} idle sandboxes",
                 each, unit="KiB")


def run(bench):
    cowfold = bench.cowfold("busybox")
    shell = command(shutil.which("busybox"), "sh", "-c", "true")
    compare_server_start(bench, cowfold, shell)
    # Started first: the engine hides /run, where the server may have to find systemd.
    server = Server(cowfold)
    bench.callback(server.close)
    server.destroy(server.create())
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(bench.machine.session.archive("busybox"), "busybox")
    peers = {"cowfold": server, "Docker Engine API": Docker(engine)}
    compare_lifetimes(bench, peers)
    compare_calls(bench, peers, shell)
    compare_memory(bench, peers)
