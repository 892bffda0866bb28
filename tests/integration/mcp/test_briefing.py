"""What a model is told: instructions, defaults, hints, warnings and a sandbox's real rules."""

import json

import pytest

from harness.mcp import HANDSHAKE, STATELESS
from harness.projects import Project
from harness.sdk import SdkClient, every_sdk

BUSYBOX = ["--default-image", "busybox"]
ASK = "ask the user"


def instructions(cowfold, *options):
    server = cowfold.mcp(*options, version=STATELESS)
    return server.request("server/discover")["result"]["instructions"]


@every_sdk
def test_the_instructions_lead_the_work_home(cowfold, sdk):
    project = Project(cowfold, {"note": "old\n"})
    with SdkClient(cowfold, sdk, *BUSYBOX, "--project", project, "--name", "dev") as client:
        told = client.invoke("getInstructions")
        client.sh("echo new > note")
    assert f"/workspace is the user's project, {project}." in told and "busybox" in told
    assert "apply_changes" not in told and (project / "note").read_text() == "old\n"
    cowfold(*told.split("`")[1].split()[1:])
    assert (project / "note").read_text() == "new\n"


def test_the_instructions_follow_the_policy(cowfold, machine):
    project = ["--project", machine.mkdir("project")]
    for options, said, unsaid in [
        ([], ["no project", "node:20-alpine", "public internet"], "apply"),
        ([*project, "--allow-apply"], ["stay inside", "call apply_changes", "nothing"], "`"),
        ([*project, "--allow-apply", "--tools", "core"], ["`cowfold apply "], "apply_changes"),
        ([*project, "--project-mode", "rw"], ["real files at once"], "stay inside"),
        ([*project, "--project-mode", "ro"], ["read-only"], "stay inside"),
        (["-v", f"{project[1]}:/data:rw"], ["/data (writes reach"], "read-only"),
        (["--network", "none", "--tools", "coding"], ["no network"], "create_sandbox"),
        (["--allow", "@npm", "--allow", "a.test", "--ask", "--inject-header",
          "https://a.test/ X-Key: s3cret"], ["only @npm, a.test.", "request_access"], "s3cret"),
    ]:
        told = instructions(cowfold, *options)
        assert all(words in told for words in said) and unsaid not in told, told
    many = instructions(cowfold, *(f"--allow=host-{n}.test" for n in range(500)))
    assert len(many) < 2000 and "not listed here" in many


def test_the_bash_tool_carries_the_instructions(cowfold, machine):
    options = ["--tools", "bash", "--project", machine.mkdir("project")]
    server = cowfold.mcp(*options, version=None)
    told = server.connect(HANDSHAKE)["instructions"]
    assert "cowfold apply" in told and server.tools()["bash"]["description"].endswith(told)


def test_descriptions_state_the_defaults_that_hold(cowfold):
    server = cowfold.mcp(*BUSYBOX, "-m", "256m", "--timeout", "5m")
    stated = {(name, key): argument for name, tool in server.tools().items()
              for key, argument in tool["inputSchema"]["properties"].items()
              if "default" in argument}
    assert all("Default: " in argument["description"] for argument in stated.values())
    assert stated["execute_command", "timeoutMs"]["description"].endswith("Default: 300000")
    made = server.call("create_sandbox")
    real = {**made, **server.call("describe_environment")["sandbox"]["limits"]}
    for key in ["image", "memoryLimitMb", "cpuLimit", "pidsLimit", "diskLimitMb"]:
        assert stated["create_sandbox", key]["default"] == real[key]


def test_the_coding_tools_are_few_and_small(cowfold, machine):
    tools = cowfold.mcp("--tools", "coding", "--allow-apply", "--ask",
                        "--project", machine.mkdir("project")).tools()
    assert tools.keys() >= {"execute_command", "edit_file", "search_files", "view_image",
                            "run_code", "send_input", "apply_changes", "request_access"}
    assert not [name for name in tools if name.startswith("git_")]
    shown = [{key: tool[key] for key in ("name", "description", "inputSchema")}
             for tool in tools.values()]
    assert len(json.dumps(shown, separators=",:")) < 12000
    assert "apply_changes" not in cowfold.mcp("--tools", "coding").tools()


def test_hints_speak_to_the_model(cowfold):
    server = cowfold.mcp(*BUSYBOX, "--tools", "coding")
    assert ASK in server.refuse("list_changes")["hint"]
    assert ASK not in server.refuse("read_file", path="missing")["hint"]
    assert "not offer create_sandbox" in server.refuse("run_code", language="python",
                                                       code="1")["hint"]
    project = Project(cowfold, {"note": "old\n"}).commit()
    server = cowfold.mcp("--default-image", "host", "--project", project, "--allow-apply")
    (warning,) = [each for each in server.call("create_sandbox")["warnings"] if "--allow" in each]
    assert ASK in warning
    server.sh("echo new > note; git -c user.name=a -c user.email=a@a.test commit -qam Change")
    (refusal,) = server.call("apply_changes")["refused"]
    assert "`branch` of apply_changes" in refusal["reason"] and "--" not in refusal["reason"]


def ignored(server, **arguments):
    warnings = server.call("create_sandbox", **arguments)["warnings"]
    return " ".join(warning for warning in warnings if "ignored" in warning)


def test_reconnecting_names_what_it_ignores(server):
    same = {"memoryLimitMb": 256, "cpuLimit": 0.5, "pidsLimit": 100, "diskLimitMb": 100,
            "env": {"A": "1"}, "network": "allowlist", "allow": ["a.test"], "ports": [80],
            "labels": {"k": "v"}, "ttlMs": 600000, "idleTimeoutMs": 600000}
    other = {"memoryLimitMb": 300, "cpuLimit": 1, "pidsLimit": 99, "diskLimitMb": 99,
             "env": {"A": "2"}, "network": "none", "allow": ["b.test"], "ports": [81],
             "labels": {"k": "w"}, "ttlMs": 700000, "idleTimeoutMs": 700000}
    assert [ignored(server, name="dev", **given) for given in (same, same, {})] == [""] * 3
    for key, value in other.items():
        assert f"ignored: {key}. " in ignored(server, name="dev", **{key: value})
    assert "size" in ignored(server, name="dev", size="small")


@pytest.mark.parametrize("named, arguments", [
    ("allow", {"network": "public", "allow": ["a.test"]}),
    ("size", {"size": "small", "memoryLimitMb": 256, "cpuLimit": 1}),
    ("team=b", {"labels": {"team": "b"}}),
])
def test_an_overruled_argument_is_named(cowfold, named, arguments):
    assert named in ignored(cowfold.mcp(*BUSYBOX, "--label", "team=a"), **arguments)


def test_the_environment_has_the_sandbox_s_real_rules(cowfold):
    server = cowfold.mcp(*BUSYBOX, "--allow", "a.test", "--allow", "b.test")
    assert "sandbox" not in server.call("describe_environment")
    first = server.create(allow=["a.test"])
    cowfold("update", first, "--allow", "c.test", "-m", "300m")
    described = server.call("describe_environment")
    assert described["network"]["allow"] == ["a.test", "b.test"]
    assert described["sandbox"]["network"]["allow"] == ["a.test", "c.test"]
    assert described["sandbox"]["limits"]["memoryLimitMb"] == 300

    second = server.create(network="none")
    assert "sandboxId" in server.call("describe_environment")["warnings"][-1]
    assert server.call("describe_environment", sandboxId=second)["sandbox"]["network"] == {
        "mode": "none"}
    cowfold.mcp(*BUSYBOX).refuse("describe_environment", sandboxId=first)
