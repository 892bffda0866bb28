"""run_code, describe_environment, and the choice of tools with --tools."""

import json

import pytest

from harness import SLOWDOWN

from harness.mcp import HANDSHAKE, STATELESS


@pytest.fixture
def host(cowfold):
    return cowfold.mcp("--default-image", "host")


def output(server, language, code):
    result = server.call("run_code", language=language, code=code, timeoutMs=int(30_000 * SLOWDOWN))
    assert result["exitCode"] == 0, result
    return result["stdout"]


def test_python(host):
    host.call("write_file", path="local.py", content="answer = 42")
    code = "\ufeffimport local, os\r\nprint(local.answer, os.getcwd(), '\"$é\"')\r\n"
    assert output(host, "python", code) == '42 /workspace "$é"\n'
    assert output(host, "python", "#" * 300000 + "\nprint('long')") == "long\n"
    failed = host.call("run_code", language="python", code="\n1 / 0")
    assert failed["exitCode"] == 1 and "line 2" in failed["stderr"]


def test_javascript_in_either_module_system(host):
    host.call("write_file", path="local.js", content="exports.answer = 42")
    for code in [
        "console.log(require('./local.js').answer)",
        "// Do not await this.\nconsole.log(require('./local.js').answer)",
        "import local from './local.js'; console.log(local.answer)",
        "try {\n  console.log(await Promise.resolve(42))\n} catch {}",
    ]:
        assert output(host, "javascript", code) == "42\n"


@pytest.mark.parametrize("options", [[], ["-u", "nobody"]])
def test_shell_commands_do_not_eat_their_script(cowfold, options):
    server = cowfold.mcp("--default-image", "busybox", *options)
    assert output(server, "shell", "cat\necho after; ls -A") == "after\n"


def test_a_timeout_keeps_what_was_printed(server):
    result = server.call("run_code", language="shell", code="echo begun; sleep 600", timeoutMs=400)
    assert (result["timedOut"], result["exitCode"], result["stdout"]) == (True, 124, "begun\n")


def test_a_missing_interpreter_names_an_image(server):
    for language, image in dict(python="python:", javascript="node:", typescript="node:").items():
        assert image in server.refuse("run_code", language=language, code="1")["hint"]
    refusal = server.refuse("run_code", language="cobol", code="1")
    assert "python" in refusal["message"] + refusal["hint"]


@pytest.mark.parametrize("version", [HANDSHAKE, STATELESS])
def test_describe_environment_and_its_resource(cowfold, machine, version):
    project = machine.mkdir("project")
    server = cowfold.mcp(
        "--default-image", "busybox", "-m", "256m", "--max-cpus", "2", "--project", project,
        "--allow", "api.example.test", "-e", "PASSWORD=first-secret",
        "--inject-header", "https://api.example.test/ Authorization: ${TOKEN}",
        "--inject-header", "https://api.example.test/ X-Key: third-secret",
        env={"TOKEN": "second-secret"}, version=version)
    described = server.call("describe_environment")
    text = json.dumps(described)
    assert "host" in described["images"] and any("busybox" in name for name in described["images"])
    assert described["limits"]["default"]["memoryLimitMb"] == 256
    assert described["limits"]["maximum"]["cpuLimit"] == 2
    assert str(project) in text and "api.example.test" in text and "-secret" not in text
    assert cowfold.sandbox_dirs() == []

    (resource,) = server.request("resources/list")["result"]["resources"]
    assert resource["uri"] == "cowfold://permissions"
    result = server.request("resources/read", {"uri": resource["uri"]})["result"]
    assert json.loads(result["contents"][0]["text"]) == described
    assert ("ttlMs" in result and "cacheScope" in result) == (version == STATELESS)


def test_the_tool_list_is_small(cowfold, machine):
    tools = cowfold.mcp("--allow-apply", "--project", machine.mkdir("project")).tools()
    shown = [[tool["name"], tool["description"], tool["inputSchema"]] for tool in tools.values()]
    assert len(tools) > 20 and len(json.dumps(shown, separators=",:")) < 20000


def test_choosing_tools(cowfold):
    assert len(cowfold.mcp("--tools", "core").tools()) == 11
    assert not cowfold.mcp().tools().keys() & {"bash", "apply_changes"}
    server = cowfold.mcp("--tools", "read_file,list_files")
    assert server.tools().keys() == {"read_file", "list_files"}
    unlisted = {"name": "execute_command", "arguments": {"command": "true"}}
    assert server.request("tools/call", unlisted)["error"]["code"] == -32602
    assert "read_file" in cowfold.refuse("mcp", "--tools", "raed_file", expect=2)


@pytest.mark.parametrize("image, shell", [("host", "bash"), ("busybox", "/bin/sh")])
def test_the_single_bash_tool_sees_the_current_directory(cowfold, machine, image, shell):
    project = machine.mkdir("project")
    (project / "note").write_text("host\n")
    server = cowfold.mcp("--tools", "bash", "--default-image", image, cwd=project)
    assert server.tools().keys() == {"bash"}
    assert server.tools()["bash"]["inputSchema"]["properties"].keys() == {"command", "timeoutMs"}
    server.call("bash", command="echo $0 >>note")
    assert server.call("bash", command="cat note")["stdout"] == f"host\n{shell}\n"
    assert (project / "note").read_text() == "host\n"
