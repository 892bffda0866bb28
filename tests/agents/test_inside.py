"""The recipes of cowfold-agent(1): the whole agent in a sandbox."""

import json
import re
import shlex

import pytest

from harness import as_identity
from harness.manual import examples
from harness.projects import Project
from harness.terminal import Terminal
from models import LAST_WORDS, Anthropic, OpenAICoder, text_of

pytestmark = [pytest.mark.images(), pytest.mark.usefixtures("installed")]

KEY = "sk-the-users-own-key"
# It looks for the key under a pattern, so that the conversation does not hold it.
WORK = ("sed -i s/teh/the/ note; curl -sS -m 20 example.test; "
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'users-own-ke[y]' | "
        "sed s/^/seen=/")
AGENTS = {
    "claude": ("api.anthropic.com", lambda: Anthropic(("Bash", {"command": WORK}))),
    "codex": ("api.openai.com", lambda: OpenAICoder(
        ("exec_command", {"cmd": WORK, "yield_time_ms": 30000}))),
}


class Job:
    """A project with a typing error, an API whose model mends it, and a host that is closed."""

    def __init__(self, cowfold, internet, agent, variable):
        host, make_model = AGENTS[agent]
        self.cowfold, self.model = cowfold, make_model()
        self.api = internet.web(host, "example.test")
        self.api.answer = self.model.answer
        self.project = Project(cowfold, {"note": "teh\n"}).commit()
        cowfold.env.update({variable: KEY, "SSL_CERT_FILE": str(internet.certificate)})

    def check(self, said, header, value):
        assert {request.headers[header] for request in self.api.requests} == {value}
        assert not any(request.headers["Host"] == "example.test" for request in self.api.requests)
        assert "seen=0" in text_of(self.model.results[0])
        assert KEY not in json.dumps(self.model.request) + said
        assert "denied a connection to example.test" in said
        assert (self.project / "note").read_text() == "teh\n"
        name = re.search(r"`cowfold apply (\S+)`", said)[1]
        assert self.cowfold("diff", name).stdout == "M note\n"
        self.cowfold("apply", name)
        assert (self.project / "note").read_text() == "the\n"


def recipe(number):
    """Returns the arguments of one of the page's command lines."""
    lines = "".join(examples("cowfold-agent.1", "sh")).splitlines()
    return shlex.split(lines[number], comments=True)[1:]


@as_identity("user")
@pytest.mark.parametrize("line, variable, header, value, ready", [
    (0, "ANTHROPIC_API_KEY", "x-api-key", KEY, "bypass"),
    (1, "OPENAI_API_KEY", "Authorization", f"Bearer {KEY}", "/workspace")],
    ids=["claude", "codex"])
def test_at_a_terminal(cowfold, internet, line, variable, header, value, ready):
    job = Job(cowfold, internet, recipe(line)[1], variable)
    cowfold.env["TERM"] = "xterm-256color"
    terminal = Terminal(cowfold, *recipe(line), cwd=job.project)
    terminal.expect(ready, timeout=60)
    for text, answer in [("Mend-it", LAST_WORDS), ("/exit", "applies it")]:
        # As a paste: otherwise an Enter that follows quickly is taken for a part of one.
        terminal.type(f"\x1b[200~{text}\x1b[201~")
        terminal.expect(text, timeout=60)
        terminal.type("\r")
        said = terminal.expect(answer, timeout=60)
    assert terminal.wait() == 0
    job.check(said, header, value)


@as_identity("root")
@pytest.mark.parametrize("line, variable", [
    (2, "CLAUDE_CODE_OAUTH_TOKEN"), (3, "OPENAI_API_KEY")], ids=["claude", "codex"])
def test_unattended(cowfold, internet, line, variable):
    (agent,) = set(AGENTS) & set(recipe(line))
    job = Job(cowfold, internet, agent, variable)
    done = cowfold(*recipe(line), cwd=job.project, timeout=90)
    assert LAST_WORDS in done.stdout
    job.check(done.stderr, "Authorization", f"Bearer {KEY}")
