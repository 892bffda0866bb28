"""Each agent starts `cowfold mcp` from the entry that mcp-config printed for it."""

import base64
import io
import json
import re
import subprocess

import pytest
from PIL import Image

from harness import as_identity
from harness.projects import Project
from harness.waiting import SLOWDOWN
from models import LAST_WORDS, Anthropic, Google, OpenAI, OpenAICoder, text_of

pytestmark = [pytest.mark.images(), pytest.mark.usefixtures("installed")]

URL = "http://127.0.0.1:8000"
SECRET = "s3cret-of-the-user"
FAILING_BUILD = "echo first-line; seq 200000; echo last-line; echo 'a.c:1: broken' >&2; exit 3"


def claude_code(home, entry):
    home.write({"project/.mcp.json": entry})
    return (["claude", "-p", "Go", "--allowedTools", "mcp__cowfold"],
            {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "dummy",
             "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})


def codex(home, entry, *options):
    home.write({".codex/config.toml": f"""
model_provider = "scripted"
analytics.enabled = false
features.plugins = false
[model_providers.scripted]
name = "scripted"
base_url = "{URL}/v1"
env_key = "OPENAI_API_KEY"
{entry}"""})
    return ["codex", "exec", *options, "Go"], {"OPENAI_API_KEY": "dummy"}


def gemini(home, entry):
    home.write({".gemini/settings.json": json.dumps({
        **json.loads(entry), "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False}})})
    return (["gemini", "--yolo", "--model", "gemini-2.5-pro", "-p", "Go"],
            {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "dummy",
             "GEMINI_CLI_TRUST_WORKSPACE": "true"})


AGENTS = {
    "claude-code": ("claude-code", claude_code, Anthropic),
    "codex": ("codex", codex, OpenAICoder),
    "codex-other-model": ("codex", lambda *both: codex(*both, "--model=other", "--yolo"), OpenAI),
    "gemini": ("gemini", gemini, Google),
}


def converse(cowfold, internet, agent, options, *script, watch=lambda: None):
    """Runs the agent in ~/project until the script ends, and returns the model."""
    client, set_up, kind = AGENTS[agent]
    model, home = kind(*script), Project(cowfold, name="")

    def answer(request):
        watch()
        return model.answer(request)

    internet.web(address="127.0.0.1", http=8000, https=None).answer = answer
    entry = cowfold("mcp-config", client, "--default-image=host", *options,
                    cwd=home / "project").stdout
    assert SECRET not in entry
    argv, env = set_up(home, entry)
    done = subprocess.run([*cowfold.argv()[:-1], *argv], cwd=home / "project", text=True,
                          env={**cowfold.env, **env}, stdin=subprocess.DEVNULL,
                          capture_output=True, timeout=90 * SLOWDOWN)
    assert done.returncode == 0 and LAST_WORDS in done.stdout, done
    assert len(model.results) == len(script), done
    return model


def picture():
    data = io.BytesIO()
    Image.new("RGB", (40, 30), "red").save(data, "PNG")
    return data.getvalue()


@as_identity("user")
@pytest.mark.parametrize("agent", AGENTS)
def test_what_the_model_is_shown(cowfold, internet, machine, agent):
    web = internet.web("example.test")
    project = Project(cowfold, {"note": "old\n", "plot.png": picture()}).commit()
    cowfold.env.update(API_TOKEN=SECRET, FLAVOUR="mint")
    command_lines = set()
    model = converse(
        cowfold, internet, agent,
        ["--project=.", "--allow=example.test", "-e", "FLAVOUR", "-e", "PRICE=$API_TOKEN",
         "--inject-header", "http://example.test/ Authorization: Bearer ${API_TOKEN}"],
        ("execute_command", {"command": FAILING_BUILD}),
        ("execute_command", {"command": "echo new > note; curl -s example.test; "
                                        "echo \" $FLAVOUR $PRICE\""}),
        ("view_image", {"path": "plot.png"}),
        ("request_access", {"allow": ["other.example.test"], "reason": "To see"}),
        watch=lambda: command_lines.update(" ".join(each.argv) for each in machine.processes()))
    build, fetch = map(text_of, model.results[:2])

    served = cowfold.mcp("--project", project).tools()
    offered = " ".join(model.tools)
    assert isinstance(model, OpenAICoder) or [name for name in served if name not in offered] == []
    assert "Your edits stay inside the sandbox" in json.dumps(model.request)

    # It parses, so the client has cut nothing out of it.
    result = json.JSONDecoder().raw_decode(build, build.index("{"))[0]
    assert result["exitCode"] == 3 and result["stderr"] == "a.c:1: broken\n"
    assert result["stdout"].startswith("first-line\n") and result["stdout"].endswith("last-line\n")

    assert "ok mint $API_TOKEN" in fetch
    assert [request.headers["Authorization"] for request in web.requests] == [f"Bearer {SECRET}"]
    assert any("--inject-header" in line for line in command_lines)
    assert SECRET not in "".join(command_lines) + json.dumps(model.request)

    assert base64.b64encode(picture()).decode() in json.dumps(model.request)

    # Nobody is there to say yes.
    assert re.search(r'"granted": ?false', text_of(model.results[3]))

    assert (project / "note").read_text() == "old\n"
    (kept,) = cowfold("ls", "--json").json()
    cowfold("apply", kept["sandboxId"], "note")
    assert (project / "note").read_text() == "new\n"


@as_identity("user")
def test_codex_does_not_write_to_the_host_unasked(cowfold, internet):
    project = Project(cowfold, {"note": "old\n"}).commit()
    model = converse(cowfold, internet, "codex", ["--project=.", "--allow-apply"],
                     ("write_file", {"path": "note", "content": "new\n"}), ("apply_changes", {}),
                     ("read_file", {"path": "note"}))
    assert "new" in text_of(model.results[2])
    assert (project / "note").read_text() == "old\n"
