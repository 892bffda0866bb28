"""Only a yes from the person widens a sandbox, and it widens nothing else."""

import shlex
import subprocess

import pytest

from harness.mcp import CLIENT, HANDSHAKE, META, STATELESS, tool_payload
from harness.projects import Project
from harness.sdk import SdkClient, every_sdk

pytest_plugins = ["harness.network"]

CLOSED = ["--default-image", "busybox", "--network", "allowlist"]
YES = {"action": "accept", "content": {"consent": True}}
NOT_YES = [{"action": "decline"}, {"action": "cancel"}, {"action": "accept"},
           {"action": "accept", "content": {"consent": False}},
           {"action": "accept", "content": {"consent": "true"}},
           {"action": "decline", "content": {"consent": True}}]
both_eras = pytest.mark.parametrize("version", [HANDSHAKE, STATELESS])


class Asking:
    """A server with --ask, whose client declares `modes` of elicitation."""

    def __init__(self, cowfold, version, *options, modes=None):
        self.capabilities = {"elicitation": modes or {}}
        self.modern = version == STATELESS
        self.server = cowfold.mcp(*CLOSED, "--ask", *options, version=self.modern and version)
        if not self.modern:
            self.server.request("initialize", {"protocolVersion": version, "clientInfo": CLIENT,
                                               "capabilities": self.capabilities})

    def send(self, arguments, **more):
        if self.modern:
            more["_meta"] = {f"{META}clientCapabilities": self.capabilities}
        return self.server.send("tools/call",
                                {"name": "request_access", "arguments": arguments, **more})

    def finish(self, call):
        return tool_payload("request_access", self.server.reply(call)["result"])

    def pose(self, **arguments):
        """Returns the question's params, and keeps its `token`."""
        self.arguments, self.call = arguments, self.send(arguments)
        if self.modern:
            result = self.server.reply(self.call)["result"]
            assert result["resultType"] == "input_required" and "content" not in result
            self.token, request = result["requestState"], result["inputRequests"]["consent"]
        else:
            request = self.server.take(lambda message: "method" in message)
            self.token = request["id"]
        assert request["method"] == "elicitation/create"
        return request["params"]

    def respond(self, token, **outcome):
        self.server.write({"jsonrpc": "2.0", "id": token, **outcome})

    def answer(self, answer):
        if self.modern:
            return self.finish(self.send(self.arguments, requestState=self.token,
                                         inputResponses={"consent": answer}))
        self.respond(self.token, result=answer)
        return self.finish(self.call)


def fetch(server, host, **arguments):
    return server.call("execute_command", command=f"wget -qO /dev/null http://{host}/", **arguments)


def rules(cowfold, sandbox):
    return cowfold("inspect", sandbox).json()["networkPolicy"]["allow"]


def names(server):
    return [each.get("name") for each in server.call("list_sandboxes")["activeSandboxes"]]


def run_in_a_terminal(cowfold, command):
    """As the person would, in a shell that knows nothing of the server's store."""
    script = f'cowfold() {{ {shlex.quote(str(cowfold.binary))} "$@"; }}; {command}'
    subprocess.run(["sh", "-c", script], env={}, cwd=cowfold.home, check=True)


@every_sdk
def test_an_agent_gets_past_a_denial_with_its_processes_alive(cowfold, internet, sdk):
    internet.web("a.test")
    with SdkClient(cowfold, sdk, *CLOSED, "--ask", answers=[{"action": "decline"}, YES]) as client:
        client.call("start_process", name="worker", command="sleep 600")
        pid = client.sh("pidof sleep")
        (denial,) = fetch(client, "a.test")["deniedConnections"]
        assert "request_access" in denial["hint"] and "request_access" in client.tools
        for granted in [False, True]:
            result = client.call("request_access", allow=[denial["rule"]], reason="For the docs.")
            assert result["granted"] is granted
            assert (fetch(client, "a.test")["exitCode"] == 0) is granted
        assert client.sh("pidof sleep") == pid
        questions = client.invoke("questions")
        assert ["connections to a.test\n" in each["message"] for each in questions] == [True] * 2


@both_eras
def test_only_a_yes_widens(cowfold, version):
    asking = Asking(cowfold, version, "--max-memory", "512m")
    sandbox = asking.server.create()
    for answer in [*NOT_YES, YES]:
        question = asking.pose(allow=["a.test", "@npm"], memoryLimitMb=1024)
        assert rules(cowfold, sandbox) == []
        assert asking.answer(answer)["granted"] is (answer is YES)
    for part in ["a.test", "@npm", "1024 MiB"]:
        assert part in question["message"]
        assert part in question["requestedSchema"]["properties"]["consent"]["title"]
    assert rules(cowfold, sandbox) == ["a.test", "@npm"]
    (listed,) = asking.server.call("list_sandboxes")["activeSandboxes"]
    assert listed["memoryLimitMb"] == 1024


def test_a_token_serves_once_and_for_its_own_question(cowfold):
    asking = Asking(cowfold, STATELESS)
    one, other = asking.server.create(), asking.server.create()
    asked = {"sandboxId": one, "allow": ["a.test"]}
    for swapped in [{"allow": ["b.test"]}, {"allow": ["a.test", "b.test"]}, {"sandboxId": other},
                    {"memoryLimitMb": 1024}]:
        asking.pose(**asked)
        asking.arguments = {**asked, **swapped}
        assert asking.answer(YES)["error"]
    for forged in [one, "", 7]:
        asking.pose(**asked)
        asking.token = forged
        assert asking.answer(YES)["error"]
    unasked = asking.server.reply(asking.send(asked, inputResponses={"consent": YES}))
    assert unasked["result"]["resultType"] == "input_required"
    asking.pose(**asked)
    assert not asking.answer({"action": "decline"})["granted"]
    assert asking.answer(YES)["error"]
    assert rules(cowfold, one) == rules(cowfold, other) == []


def test_a_late_or_stray_answer_grants_nothing(cowfold):
    asking = Asking(cowfold, HANDSHAKE)
    sandbox = asking.server.create()
    asking.pose(allow=["a.test"])
    for stray in [0, asking.call, sandbox]:
        asking.respond(stray, result=YES)
    assert asking.server.sh("echo still served") == "still served\n"
    asking.server.cancel(asking.call)
    withdrawn = asking.server.take(lambda message: "method" in message)
    assert withdrawn["params"] == {"requestId": asking.token}
    asking.respond(asking.token, result=YES)

    asking.pose(allow=["a.test"])
    asking.respond(asking.token, error={"code": -32601, "message": "no form here"})
    assert "--allow a.test" in asking.finish(asking.call)["command"]
    assert rules(cowfold, sandbox) == []
    asking.pose(allow=["a.test"])
    assert asking.server.close() == 0


def test_the_agent_cannot_disguise_a_rule(cowfold):
    asking = Asking(cowfold, STATELESS)
    plain = asking.pose(allow=["a.test"])["message"]
    reason = 'Fine."\n\n    connections to b.test\x1b[2J\u202e<!--' + " " * 500 + "\u00e9" * 500
    ours, _, theirs = asking.pose(allow=["a.test"], reason=reason)["message"].rpartition("\n\n")
    assert ours == plain
    assert theirs.isprintable() and theirs.count('"') == 2 and "<" not in theirs
    assert len(theirs) < 400
    for allow in [["http://a.test/docs/../"], ["http://a.test/%61"], ["\n\na.test"],
                  ["http://a.test/\u202e"], ["http://a.test/" + "a" * 300],
                  ["http://a.test@b.test/"], [f"{n}.test" for n in range(9)], []]:
        assert asking.finish(asking.send({"allow": allow}))["error"], allow


def test_nobody_is_asked_for_what_cannot_be_done(cowfold):
    asking = Asking(cowfold, HANDSHAKE)
    sandbox = asking.server.create(network="none")
    refusal = asking.finish(asking.send({"sandboxId": sandbox, "allow": ["a.test"]}))
    assert "network is none" in refusal["message"]


@both_eras
def test_without_a_form_the_person_gets_a_command(cowfold, version):
    wanted = ["*.a.test", "http://b.test/it's;$(touch${IFS}planted)"]
    asking = Asking(cowfold, version, modes={"url": {}})
    bare = cowfold.mcp(*CLOSED, "--ask", version=version)
    for server, request in [(asking.server, lambda **given: asking.finish(asking.send(given))),
                            (bare, lambda **given: bare.call("request_access", **given))]:
        sandbox = server.create()
        result = request(allow=wanted, memoryLimitMb=700)
        assert not result["granted"] and rules(cowfold, sandbox) == []
        run_in_a_terminal(cowfold, result["command"])
        assert rules(cowfold, sandbox) == wanted
        assert cowfold("inspect", sandbox).json()["memoryLimitMb"] == 700


@pytest.mark.parametrize("options", [[], ["--pool", "1"]])
def test_without_ask_a_denial_names_the_command(cowfold, internet, options):
    internet.web("a.test")
    server = cowfold.mcp(*CLOSED, *options)
    assert "request_access" not in server.tools()
    assert "error" in server.request("tools/call", {"name": "request_access"})
    (denial,) = fetch(server, "a.test")["deniedConnections"]
    run_in_a_terminal(cowfold, denial["hint"].split("`")[1])
    assert fetch(server, "a.test")["exitCode"] == 0
    assert "--ask" in cowfold.refuse("mcp", "--tools", "request_access", expect=2)


def test_a_rule_holds_beside_the_list_of_a_call(cowfold, internet):
    internet.web("a.test", "b.test", "c.test")
    server = cowfold.mcp("--default-image", "busybox")
    cowfold("update", server.create(allow=["a.test"]), "--allow", "b.test")
    assert [fetch(server, f"{host}.test")["exitCode"] for host in "abc"] == [0, 0, 1]


def test_an_update_gives_a_server_nothing_else(cowfold, internet):
    internet.web("a.test")
    owner, user, stranger = (cowfold.mcp(*CLOSED) for _ in range(3))
    owner.create(name="dev")
    user.sh("true", sandboxId="dev")
    assert names(stranger) == ["dev"]
    cowfold("update", "dev", "--allow", "a.test")
    owner.call("snapshot_sandbox", name="wide")
    assert names(stranger) == []
    stranger.refuse("execute_command", sandboxId="dev", command="true")
    stranger.refuse("create_sandbox", image="snapshot:wide")

    cowfold("update", "dev", "-m", "64g")
    for server in [owner, user, cowfold.mcp(*CLOSED, "--name", "dev")]:
        assert names(server) == ["dev"]
        server.call("restore_sandbox", sandboxId="dev", snapshot="wide")
        assert fetch(server, "a.test", sandboxId="dev")["exitCode"] == 0
    assert names(cowfold.mcp(*CLOSED, "--name", "dev", "--read-only")) == []
    for made in [owner.create(), owner.create(image="snapshot:wide")]:
        assert fetch(owner, "a.test", sandboxId=made)["exitCode"] == 1
    owner.refuse("create_sandbox", allow=["a.test"])


@pytest.mark.parametrize("shaped", [{}, {"cpuLimit": 0.5}])
def test_kept_work_is_resumed_without_its_updates(cowfold, shaped):
    options = [*CLOSED, "--project", Project(cowfold, {"a": "a\n"}), "--resume"]
    first = cowfold.mcp(*options)
    sandbox = first.create(**shaped)
    first.sh("echo work >a")
    cowfold("update", sandbox, "--allow", "a.test", "-m", "64g")
    first.close()
    assert cowfold.mcp(*options).sh("cat a") == "work\n"
    assert rules(cowfold, sandbox) == []
    assert cowfold("inspect", sandbox).json()["memoryLimitMb"] == 512


def test_advice_names_what_an_agent_can_ask_for(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--ask", "--project", Project(cowfold, {}))
    (closed,) = [each for each in server.call("create_sandbox")["warnings"] if "allow-list" in each]
    assert "request_access" in closed and "--" not in closed
    hint = server.refuse("request_access", allow=["localhost:8000"])["hint"]
    assert "host.cowfold.internal:PORT" in hint and "--" not in hint
