"""An official MCP SDK client, driven through tests/clients/bridge.js.

    @every_sdk
    def test_it(cowfold, sdk):
        with SdkClient(cowfold, sdk, "--default-image", "busybox") as client:
            assert client.sh("echo hi") == "hi\\n"          # also call, refuse and create
            client.invoke("readResource", {"uri": "cowfold://permissions"})
"""

import json
import shutil
import subprocess

import pytest

from .mcp import ToolCalls
from .session import CHECKOUT
from .waiting import SLOWDOWN

CLIENTS = CHECKOUT / "tests/clients"

every_sdk = pytest.mark.parametrize("sdk", ["1.x", "2.x"])


class SdkClient(ToolCalls):
    """Has the SDK start `cowfold mcp OPTIONS`. `env` adds to the server's environment.

    With `answers`, the client has elicitation, and its person gives those results in turn.
    """

    def __init__(self, cowfold, sdk, *options, env=None, answers=None):
        env = {**(env or {}), **({"ANSWERS": json.dumps(answers)} if answers else {})}
        assert (CLIENTS / "node_modules").exists(), "the SDKs are missing: run `make fixtures`"
        self.process = subprocess.Popen(
            [shutil.which("node"), CLIENTS / "bridge.js", sdk, *cowfold.argv("mcp", *options)],
            env={**cowfold.env, **env}, cwd=cowfold.home, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        # The SDKs check results only against the schemas of tools that they have listed.
        self.tools = {tool["name"]: tool for tool in self.invoke("listTools")["tools"]}
        return self

    def __exit__(self, failure, *_):
        self.process.communicate(timeout=30 * SLOWDOWN)
        assert failure or self.process.returncode == 0, "the SDK reported an error: see stderr"

    def invoke(self, method, *args):
        """Calls a method of the SDK's Client, whose own 60 s timeout bounds the wait."""
        print(json.dumps({"method": method, "args": args}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, "the SDK could not connect: see stderr"
        reply = json.loads(line)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def call_raw(self, tool, arguments):
        return self.invoke("callTool", {"name": tool, "arguments": arguments})
