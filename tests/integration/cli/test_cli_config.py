"""The configuration file, --env-file, and the entries that mcp-config prints."""

import json
import re
import subprocess
import tomllib

import pytest

from harness import as_identity
from harness.manual import examples
from harness.mcp import CLIENT, HANDSHAKE
from harness.projects import Project

BOM = "\ufeff"
SAVED_AS = {"clean": lambda text: text, "bom": lambda text: BOM + text,
            "crlf": lambda text: text.replace("\n", "\r\n"),
            "everything": lambda text: BOM + f"\n{text}".replace("\n", "\r\n \t\r\n")}
every_saving = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS.keys())


def write(cowfold, name, content):
    text = json.dumps(content, indent=1) if isinstance(content, dict) else content
    Project(cowfold, {name: text}, name=".")
    return cowfold.home / name


@as_identity("root", "user")
def test_the_system_file_then_the_users_then_flags(cowfold, machine):
    show = "echo $A $B $C $PWD"
    machine.write_etc("cowfold/config.json", json.dumps(
        {"env": {"A": "system", "B": "system", "C": "system"}, "workdir": "/system"}))
    assert cowfold.sh(show) == "system system system /system\n"
    write(cowfold, ".config/cowfold/config.json", {"env": ["B=user", "C=user"], "workdir": "/user"})
    assert cowfold.sh(show, "-e", "C=flag") == "system user flag /user\n"
    other = write(cowfold, "xdg/cowfold/config.json", {"env": {"B": "other"}})
    assert cowfold.sh(show, "--config", other) == "system other system /system\n"
    assert cowfold.sh(show, env={"XDG_CONFIG_HOME": str(other.parents[1])}) == \
        "system other system /system\n"
    assert cowfold.exec(cowfold.create("-w", "/own"), "pwd") == "/own\n"


@every_saving
def test_a_configuration_as_people_save_it(cowfold, save):
    path = write(cowfold, "c.json", save(json.dumps(
        {"memory": "64M", "read-only": True, "label": {"k": "é"}, "network": "None"}, indent=1)))
    box = cowfold("inspect", cowfold.create("--config", path)).json()
    assert (box["memoryLimitMb"], box["labels"], box["network"]) == (64, {"k": "é"}, "none")
    cowfold("ls", "--config", write(cowfold, "empty.json", save("\n")))


def test_a_bad_configuration_names_its_file_and_the_cause(cowfold):
    for content, named in [
        ('{\n"cpus": 1,\n"memory" "1g"\n}', "line 3"), (BOM + '{\r\n\r\n"cpus": 1,,}', "line 3"),
        ('{\n// comment\n}', "line 2"), ('{"cpus": 1, "cpus": 2}', "cpus"),
        ({"memroy": "1g"}, "'memory'"), ({"Memory": "1g"}, "'memory'"),
        ({"--memory": "1g"}, "'memory'"), ({"readOnly": True}, "'read-only'"),
        ({"memory": "lots"}, "lots"), ({"max-cpus": []}, "max-cpus"), ("[]", "object"),
        ({"fail-on-denied": "perhaps"}, "perhaps"), ({"config": "x"}, "another"),
        ("{}".encode("utf-16"), "UTF-16"), (" " * (2 << 20), "limit"),
    ]:
        stderr = cowfold.refuse("ls", "--config", write(cowfold, "bad.json", content), expect=2)
        assert "bad.json" in stderr and named in stderr, stderr
    assert "none.json" in cowfold.refuse("run", "--config", "none.json", "busybox", expect=125)


def test_the_configuration_reaches_servers_and_the_ci_options(cowfold):
    write(cowfold, ".config/cowfold/config.json",
          {"default-image": "busybox", "env": {"A": "set"}, "only-write": []})
    assert cowfold.mcp().sh("echo $A") == "set\n"
    cowfold.sh("touch /x", expect=125)
    cowfold.sh("touch /x", "--only-write", "/x")


def test_the_manuals_examples_are_accepted(cowfold):
    for example in examples("cowfold-config.5", "json"):
        cowfold("mcp-config", "cursor", "--config", write(cowfold, "example.json", example))


@every_saving
def test_an_env_file_as_people_save_it(cowfold, save):
    path = write(cowfold, "vars", save(
        'A=one\n# B=no\n  B="two" # kept\nC=a=b $HOME\nD=\nINHERITED\nUNSET\nE=file\nF=last'))
    found = cowfold("run", "--env-file", path, "-e", "E=flag", "busybox", "env",
                    env={"INHERITED": "host"}).stdout.split("\n")
    assert [line for line in found if not line.startswith(("PATH=", "HO"))] == [
        "A=one", 'B="two" # kept', "C=a=b $HOME", "D=", "INHERITED=host", "E=flag", "F=last", ""]


@pytest.mark.parametrize("value", ['"hunter2"', "'hunter2'", "hunter2 # note", "hunter2 "])
def test_a_value_that_others_would_trim_is_kept_with_a_warning(cowfold, value):
    path = write(cowfold, "vars", f"A=plain#text\nB=\nC={value}\nD={value}")
    result = cowfold("run", "--env-file", path, "busybox", "sh", "-c", 'echo "$C"')
    assert result.stdout == f"{value}\n" and "hunter2" not in result.stderr
    assert re.findall(r"line \d", result.stderr) == ["line 3"]


def test_a_bad_env_file_names_its_line_and_never_a_value(cowfold):
    sandbox = cowfold.create()
    for content, named in [
        ("A=1\r\n\r\nexport B=hunter2\r\n", "line 3"), ("A=1\n=hunter2", "line 2"),
        (f"{BOM}B = hunter2", "line 1"), ("A=1\nB:hunter2\n", "line 2"),
        ('A="first\nhunter2"\n', "line 2"), ("A=hunter2".encode("utf-16"), "UTF-16"),
        ("A=hunter2\0", "NUL"), ("".join(f"V{n}=\n" for n in range(5000)), "4096"),
    ]:
        stderr = cowfold.refuse("exec", "--env-file", write(cowfold, "bad.env", content), sandbox,
                                "true", expect=125)
        assert "bad.env" in stderr and named in stderr and "hunter2" not in stderr, stderr


@pytest.mark.parametrize("client, key", [
    ("claude-desktop", "mcpServers"), ("claude-code", "mcpServers"), ("cursor", "mcpServers"),
    ("VSCode", "servers"), ("codex", "mcp_servers"), ("gemini", "mcpServers")])
@as_identity("user")
def test_each_printed_entry_starts_a_server(cowfold, client, key):
    """From another directory and with no variable of ours, as a client would."""
    name = 'my "project" \\ é\x7f'
    Project(cowfold, {"note": "project\n"}, name=name)
    Project(cowfold, {"note": "volume\n", "vars": "B=file"}, name="data")
    printed = cowfold("mcp-config", client, "--project", name, "-v", "./data:/data", "--read-only",
                      "-eA=two words", "--env-file=data/vars", "--default-image", "busybox").stdout
    entry = (tomllib if client == "codex" else json).loads(printed)[key]["cowfold"]
    messages = [
        {"id": 1, "method": "initialize",
         "params": {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": CLIENT}},
        {"id": 2, "method": "tools/call", "params": {"name": "execute_command", "arguments": {
            "command": "cat note /data/note; echo $A $B; touch /x"}}}]
    with subprocess.Popen(cowfold.identity.command(entry["command"], *entry["args"]), cwd="/",
                          env={"PATH": cowfold.env["PATH"]}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            reply = json.loads(server.stdout.readline())
    result = reply["result"]["structuredContent"]
    assert result["stdout"] == "project\nvolume\ntwo words file\n"
    assert "Read-only" in result["stderr"]


def test_mcp_config_prints_no_inherited_secret_and_no_broken_entry(cowfold):
    result = cowfold("mcp-config", "cursor", "-e", "TOKEN", "-e", "LATER", env={"TOKEN": "hunter2"})
    assert result.json()["mcpServers"]["cowfold"]["args"][-2:] == ["--env=TOKEN", "--env=LATER"]
    assert "hunter2" not in result.stdout and "TOKEN" in result.stderr
    bash = cowfold("mcp-config", "cursor", "--tools", "bash", cwd=Project(cowfold)).json()
    assert not any("--project" in word for word in bash["mcpServers"]["cowfold"]["args"])
    assert "claude-code" in cowfold.refuse("mcp-config", "claudecode")
    assert "'missing'" in cowfold.refuse("mcp-config", "cursor", "--project", "missing", expect=2)
    assert "'nonsense'" in cowfold.refuse("mcp-config", "cursor", "--tools", "nonsense", expect=2)
