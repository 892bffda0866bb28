"""What mcp-config and agent set up. The real agents are in tests/agents."""

import json
import random
import tomllib

import pytest

from harness import as_identity
from harness.projects import Link, Project

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

HEADER = "http://example.test/ Authorization: Bearer ${TOKEN}"


def entry(cowfold, client, *options, **call):
    printed = cowfold("mcp-config", client, *options, **call).stdout
    (servers,) = (tomllib if client == "codex" else json).loads(printed).values()
    return servers["cowfold"]


def install(cowfold, program, script):
    """Installs a program as npm does, and returns a PATH that has it."""
    prefix = Project(cowfold, {"lib/node_modules/a/cli": f"#!/bin/sh\n{script}\n",
                               f"bin/{program}": Link("../lib/node_modules/a/cli")}, name="npm")
    (prefix / "lib/node_modules/a/cli").chmod(0o755)
    return f"{prefix}/bin:{cowfold.env['PATH']}"


@pytest.mark.parametrize("client, passed", [
    ("claude-code", {"env": {"TOKEN": "${TOKEN:-}"}}), ("codex", {"env_vars": ["TOKEN"]}),
    ("cursor", {"env": {"TOKEN": "${env:TOKEN}"}}), ("vscode", {"env": {"TOKEN": "${env:TOKEN}"}}),
    ("gemini", {"env": {"TOKEN": "${TOKEN}"}}), ("claude-desktop", {})])
def test_a_secret_is_passed_by_name_and_cannot_be_expanded(cowfold, internet, client, passed):
    web, env = internet.web("example.test"), {"TOKEN": "hunter2"}
    made = entry(cowfold, client, "--allow=example.test", "--inject-header", HEADER,
                 "--default-image=host", env=env)
    assert {key: made[key] for key in made if key.startswith("env")} == passed
    assert "hunter2" not in json.dumps(made) and "$" not in "".join(made["args"])
    cowfold.mcp(*made["args"][1:], env=env).sh("curl -s example.test")
    assert web.requests[0].headers["Authorization"] == "Bearer hunter2"


def test_any_value_reaches_the_server_as_it_was_typed(cowfold):
    chance = random.Random(1)
    for _ in range(8):
        values = ["".join(chance.choices("$$%^~!{}a= ", k=6)) for _ in range(3)]
        options = [f"-eV{number}={value}" for number, value in enumerate(values)]
        arguments = entry(cowfold, "cursor", "--default-image=host", *options)["args"]
        assert "$" not in "".join(arguments)
        assert cowfold.mcp(*arguments[1:]).sh("printenv V0 V1 V2").splitlines() == values
    assert "configuration file" in cowfold.refuse("mcp-config", "cursor", "-eA=$%^~!|#+")
    assert "one ASCII character" in cowfold.refuse("mcp", "--dollar=ab", expect=2)


def test_a_header_that_ps_would_show_gets_a_warning(cowfold):
    literal = cowfold("mcp-config", "codex", "--inject-header", "http://example.test/ A: b")
    assert "`ps` will show" in literal.stderr and "env_vars" not in literal.stdout


def test_limits_follow_the_options(cowfold):
    made = entry(cowfold, "codex", "--timeout=2h", "--max-result=20k")
    assert made["tool_timeout_sec"] > 7200
    assert [word for word in made["args"] if "max-result" in word] == ["--max-result=20k"]
    assert entry(cowfold, "gemini", "--timeout=2h")["timeout"] > 7200_000


def test_codex_asks_about_every_call_that_can_write_to_the_host(cowfold):
    project = Project(cowfold)
    assert entry(cowfold, "codex", "--project", project)["default_tools_approval_mode"] == "approve"
    for options in [("-v", f"{project}:/data"), ("--project", project, "--project-mode=rw")]:
        assert "default_tools_approval_mode" not in entry(cowfold, "codex", *options)


@as_identity("user")
def test_toolchains_are_worked_out_when_the_entry_is_printed(cowfold):
    path = install(cowfold, "greet", "echo hello")
    arguments = entry(cowfold, "cursor", "--toolchains", env={"PATH": path})["args"]
    assert cowfold.mcp(*arguments[1:]).sh("greet") == "hello\n"


@as_identity("user")
def test_agent_says_what_is_missing_and_keeps_nothing(cowfold):
    call = {"cwd": Project(cowfold), "expect": 125}
    assert "Did you mean" in cowfold.refuse("agent", "claud", **call)
    assert "Export OPENAI_API_KEY" in cowfold.refuse("agent", "codex", **call)
    assert "no 'codex'" in cowfold.refuse("agent", "-e", "PATH=/nowhere", "codex",
                                          env={"OPENAI_API_KEY": "key"}, **call)
    assert cowfold("ls", "--json").json() == []


@as_identity("user")
def test_agent_passes_arguments_and_status_but_not_the_key(cowfold):
    path = install(cowfold, "codex", 'printf "%s|" "$@" "$OPENAI_API_KEY"; exit 3')
    done = cowfold("agent", "--rm", "codex", "--name", "a 'b' $(id)", cwd=Project(cowfold),
                   env={"PATH": path, "OPENAI_API_KEY": "key"}, expect=3)
    assert done.stdout == "--name|a 'b' $(id)|added-by-cowfold|"
    assert cowfold("ls", "--json").json() == []
