"""Conversations with an MCP server."""

from harness.mcp import McpClient
from harness.runner import Result

from .base import LIMITS, Scenario, guards


class Serve(Scenario):
    """A server's calls each give the right result or an error, and the next ones work."""

    def act(self):
        self.server = McpClient(self.cowfold, ["--default-image", "busybox", "--limits", "strict"])
        self.cowfold.callback(self.server.release)
        self.outcome = []
        self.converse(self.outcome)

    def ask(self, tool, **arguments):
        """Returns the result, or None after an error or if the server has ended."""
        try:
            call = self.server.send("tools/call", {"name": tool, "arguments": arguments})
            reply = self.server.reply(call, timeout=20)
        except (OSError, AssertionError):
            assert self.server.process.wait(5) is not None
            return None
        return reply["result"].get("structuredContent")

    def converse(self, results):
        results.append(made := self.ask("create_sandbox"))
        if made:
            box = {"sandboxId": made["sandboxId"]}
            results.append(self.ask("execute_command", command=guards(), **box))
            results.append(self.ask("write_file", path="d/note", content="whole", **box))
            results.append(self.ask("read_file", path="d/note", **box))
            results.append(self.ask("destroy_sandbox", **box))
        return results

    def check_results(self, made, ran=None, written=None, read=None, destroyed=None):
        if ran:
            self.same_guards(ran["stdout"], ran["exitCode"] == 0)
        assert not read or read["content"] == "whole"

    def check(self):
        self.check_results(*self.outcome)
        assert self.reference or all(self.outcome)
        if self.server.process.poll() is None:
            again = self.converse([])
            assert all(again) or self.server.process.poll() is not None, again
            self.check_results(*again)
        gave_up = self.server.process.poll() is not None
        self.outcome = Result(self.server.close(), b"", "", self.server.stderr())
        assert self.succeeded != gave_up


class ServeTools(Serve):
    """The other tools, on a sandbox that is there already."""

    FILES = "mkdir d; echo old | tee d/written edited; chmod 750 d/written edited; ln -s d link"
    SHOW = "stat -c '%n %a' d/* edited; ls -A . d; cat d/written edited"

    def prepare(self):
        self.cowfold.create("--name", "box", *LIMITS, "--network", "none")
        self.exec(self.FILES)
        self.shown = self.exec(self.SHOW)

    def act(self):
        super().act()
        # A server that has had to start the sandbox again keeps init's program and the gateway's.
        self.descriptors = self.cowfold.descriptors() + 2

    def converse(self, results):
        for tool, arguments in [
                ("write_file", {"path": "link/written", "content": "new\n"}),
                ("edit_file", {"path": "edited", "find": "\n", "replace": " too\n"}),
                ("list_files", {"depth": 2}),
                ("execute_command", {"command": "date +%N >/tmp/made", "reportChanges": True}),
                ("start_process", {"name": f"p{len(self.outcome)}", "command": "echo said"})]:
            results.append(self.ask(tool, sandboxId="box", **arguments))
        return results

    def check_results(self, written, edited, listed, ran, started):
        shown = self.exec(self.SHOW)
        assert shown.splitlines()[:-2] == self.shown.splitlines()[:-2], shown
        first, second = shown.splitlines()[-2:]
        assert first in ["new", "old"][:1 if written else 2]
        assert second.startswith("old too" if edited else "old")
        if listed and not listed["truncated"]:
            self.same("listings", {entry["path"]: entry["type"] for entry in listed["entries"]})
        if ran and ran["exitCode"] == 0 and not ran["changesTruncated"]:
            assert [change["path"] for change in ran["changes"]] == ["/tmp/made"]
