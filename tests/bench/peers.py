"""The same jobs through cowfold's MCP server and through the Docker Engine API."""

import io
import json
import os
import shutil
import tarfile

from measure import spawn, wait

CONTENT = "0123456789abcde\n" * 256


class Server:
    """The least client that can be, so that its own work stays out of the figures."""

    def __init__(self, cowfold, *options):
        stdin, self.requests = os.pipe()
        replies, stdout = os.pipe()
        argv = ["mcp", "--default-image", "busybox", *options]
        # No wrapper for root, whose start is timed.
        argv = cowfold.argv(*argv) if cowfold.identity.uid else [str(cowfold.binary), *argv]
        self.pid = spawn([shutil.which(argv[0]), *argv[1:]], cowfold.env, {0: stdin, 1: stdout})
        os.close(stdin)
        os.close(stdout)
        self.replies = open(replies, "rb")
        self._request("initialize", protocolVersion="2025-11-25", capabilities={},
                      clientInfo={"name": "bench", "version": "1"})

    def create(self, image="busybox"):
        created = self._call("create_sandbox", image=image)
        assert all(created["enforced"][limit] for limit in ("memory", "cpu", "pids")), created
        return created["sandboxId"]

    def execute(self, sandbox, script="true"):
        assert self._call("execute_command", sandboxId=sandbox, command=script)["exitCode"] == 0

    def evaluate(self, sandbox, language, code, value):
        result = self._call("run_code", sandboxId=sandbox, language=language, code=code,
                            session="s")
        assert (result["exitCode"], result.get("value")) == (0, value), result

    def snapshot(self, sandbox):
        return self._call("snapshot_sandbox", sandboxId=sandbox)["image"]

    def write(self, sandbox):
        self._call("write_file", sandboxId=sandbox, path="file", content=CONTENT)

    def read(self, sandbox):
        assert self._call("read_file", sandboxId=sandbox, path="file")["content"] == CONTENT

    def ping(self):
        self._request("ping")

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
    """With the same image and limits."""

    def __init__(self, engine):
        self.request = engine.request
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            entry = tarfile.TarInfo("file")
            entry.size = len(CONTENT)
            tar.addfile(entry, io.BytesIO(CONTENT.encode()))
        self.archive = archive.getvalue()

    def create(self, image="busybox"):
        container = json.loads(self.request("POST", "/containers/create", {
            "Image": image, "Cmd": ["sleep", "3600"], "WorkingDir": "/workspace",
            "HostConfig": {"Memory": 512 << 20, "NanoCpus": 10**9, "PidsLimit": 256},
        }))["Id"]
        self.request("POST", f"/containers/{container}/start")
        return container

    def execute(self, container, script="true"):
        job = json.loads(self.request("POST", f"/containers/{container}/exec", {
            "Cmd": ["/bin/sh", "-c", script], "AttachStdout": True, "AttachStderr": True}))["Id"]
        self.request("POST", f"/exec/{job}/start", {})
        assert json.loads(self.request("GET", f"/exec/{job}/json"))["ExitCode"] == 0

    def snapshot(self, container):
        return json.loads(self.request("POST", f"/commit?container={container}", {}))["Id"]

    def write(self, container):
        self.request("PUT", f"/containers/{container}/archive?path=/workspace", self.archive)

    def read(self, container):
        archive = self.request("GET", f"/containers/{container}/archive?path=/workspace/file")
        assert CONTENT.encode() in archive

    def destroy(self, container):
        self.request("DELETE", f"/containers/{container}?force=true")
