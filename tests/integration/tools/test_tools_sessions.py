"""run_code with a session."""

import base64
import io

import pytest
from PIL import Image

from harness import SLOWDOWN, every_identity, wait_until
from harness.sdk import SdkClient

both_languages = pytest.mark.parametrize("language", ["python", "javascript"])
PRINT = {"python": "print", "javascript": "console.log"}


class Session:
    def __init__(self, server, language, name="s"):
        self.server = server
        self.arguments = {"language": language, "session": name}

    def run(self, code, **more):
        return self.server.call("run_code", code=code, **self.arguments, **more)

    def begin(self, code):
        return self.server.begin("run_code", code=code, **self.arguments)

    def value(self, code):
        result = self.run(code)
        assert (result["exitCode"], result["stderr"]) == (0, ""), result
        return result.get("value")

    def draw(self, code):
        """Returns the result object, and the pictures beside it."""
        result = self.server.call_raw("run_code", {"code": code, **self.arguments})
        return result["structuredContent"], [Image.open(io.BytesIO(base64.b64decode(block["data"])))
                                             for block in result["content"][1:]]


@pytest.fixture
def host(cowfold):
    return cowfold.mcp("--default-image", "host")


def test_load_a_csv_refine_it_and_view_the_plot(cowfold):
    with SdkClient(cowfold, "2.x", "--default-image", "host") as client:
        client.call("write_file", path="sales.csv",
                    content="city,sold\nOslo,3\nLima,\nOslo,4\nLima,5\nPune,-1\n")
        session = Session(client, "python")
        assert session.value("import pandas\nt = pandas.read_csv('sales.csv')\nt.shape") == "(5, 2)"
        assert session.value("t = t.dropna()\nlen(t)") == "4"
        assert session.value("t = t[t.sold > 0]\nlen(t)") == "3"
        assert session.value("t = t.groupby('city').sold.sum()\nt.to_dict()") == (
            "{'Lima': 5.0, 'Oslo': 7.0}")
        _, (plot,) = session.draw("t.plot.bar(color='red')")
        assert (255, 0, 0) in plot.convert("RGB").getdata()

        result, plots = session.draw("import matplotlib.pyplot as plt\n"
                                     "t.plot(); plt.show(); figure = t.plot().figure; 1 / 0")
        assert len(plots) == 2 and result["stderr"].startswith("Traceback")
        assert [len(session.draw(code)[1]) for code in ("1", "figure")] == [0, 1]
        result, plots = session.draw("from PIL import Image; Image.new('1', (9000, 1))")
        assert not plots and "9000" in result["warnings"][0]


@every_identity
@both_languages
def test_state_stays_and_each_call_has_its_own_output(host, language):
    session = Session(host, language)
    first = session.run(f"\ufeffx = 6\r\n{PRINT[language]}('é\\0')\r\n")
    assert (first["stdout"], first["newSession"]) == ("é\0\n", True) and "value" not in first
    failed = session.run("x = 7\nmissing")
    assert failed["exitCode"] == 1 and "missing" in failed["stderr"]
    assert "call" in failed["stderr"] and "session" not in failed["stderr"].lower()
    assert session.run("1 +\n)")["exitCode"] == 1
    last = session.run("'€' + 'uro'; x * 6")
    assert (last["value"], last["stdout"], last["stderr"], last["newSession"]) == (
        "42", "", "", False)
    assert Session(host, language, "other").run("x")["exitCode"] == 1
    assert host.sh("ls -A /workspace /tmp") == "/tmp:\n\n/workspace:\n"


def test_python_as_it_is_written(host):
    host.call("write_file", path="token.py", content="raise SystemExit('not the real one')")
    host.call("write_file", path="local.py", content="answer = 42")
    session = Session(host, "python")
    assert session.value("import local; local.answer") == "42"
    assert session.value("import asyncio\nawait asyncio.sleep(0, 'woken')") == "'woken'"
    assert session.value("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A())))") == (
        "<class '__main__.A'>")
    child = session.run("import os; os.system('cat; echo out; echo err >&2; env | grep DRIVER')")
    assert (child["stdout"], child["stderr"]) == ("out\n", "err\n")
    assert "EOFError" in session.run("input()")["stderr"]
    assert session.run("raise SystemExit(3)")["exitCode"] == 3
    assert session.value("pid = os.fork()\npid and os.waitpid(pid, 0)[1] + local.answer") == "42"


def test_javascript_as_it_is_written(host):
    host.call("write_file", path="local.mjs", content="export const a = 6; export default 7")
    session = Session(host, "javascript")
    assert session.value("const fs = require('fs'); const n = 1; ({ n })") == "{ n: 1 }"
    assert session.value("const n = await Promise.resolve(2n); n") == "2n"
    assert session.value("import b, {\n a as c } from './local.mjs'\nimport * as all from "
                         "'./local.mjs'; b * c + all.a") == "48"
    assert session.value("[(await import('./local.mjs')).a, `import('x')`] // import 'y'") == (
        "[ 6, \"import('x')\" ]")
    assert session.value("new Promise((done) => setTimeout(done, 10, null))") == "null"
    assert session.value("const process = (x) => x + 1; console.log(n); process(1)") == "2"
    assert "stray" in session.run("void Promise.reject(new Error('stray'))")["stderr"]
    assert session.value("require('child_process').execSync('cat', {stdio: 'inherit'}); n") == "2n"
    session.run("void fs.watch('.', () => console.log('between calls'))")
    host.sh(">touched")
    assert host.call("process_logs", name="javascript-s", until="between calls")["matched"]


@both_languages
def test_long_code_output_and_values(host, language):
    session = Session(host, language)
    result = session.run(f"x = '{'€😀' * 100000}'; {PRINT[language]}(x); x")
    assert result["truncated"] and result["outputLog"] and "700001 bytes" in result["stdout"]
    assert "omitted" in result["value"] and "€😀" * 4000 in result["value"]
    assert session.run("1")["stdout"] == ""


@pytest.mark.parametrize("language, code", [
    ("python", "while True: pass"),
    ("python", "import os; os.system('sleep 600')"),
    ("javascript", "for (;;) console.log('spam')"),
    ("javascript", "await new Promise(() => {})"),
])
def test_a_timeout_keeps_the_state(host, language, code):
    session = Session(host, language)
    session.run("x = 42")
    result = session.run(code, timeoutMs=200)
    assert (result["timedOut"], result["exitCode"]) == (True, 124)
    assert "kept" in result["warnings"][0]
    assert session.run(f"{PRINT[language]}(x)")["stdout"] == "42\n"


def test_a_lost_state_is_told(host, machine):
    session = Session(host, "python")
    session.run("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)")
    result = session.run("signal.pause()", timeoutMs=50)
    assert result["timedOut"] and "gone" in result["warnings"][0]
    result = session.run("import os; os.system('sleep 600 &'); print('bye'); os._exit(9)")
    assert (result["newSession"], result["stdout"], result["exitCode"]) == (True, "bye\n", 9)
    assert "gone" in result["warnings"][0]
    assert session.run("1")["newSession"] and not machine.running("sleep", "600")
    host.call("stop_process", name="python-s")
    assert session.run("1")["newSession"]
    result = session.run("b'x' * (600 << 20)")
    assert result["oomKilled"] and "gone" in result["warnings"][0]


def test_calls_take_turns_and_can_be_cancelled(host, machine):
    session = Session(host, "python")
    calls = [session.begin(f"x = globals().get('x', 0) + 1; print({n})") for n in range(8)]
    assert [host.result(call)["stdout"] for call in calls] == [f"{n}\n" for n in range(8)]
    call = session.begin("import subprocess; subprocess.run(['sleep', '600'])")
    wait_until(lambda: machine.running("sleep", "600"), "it runs")
    busy = host.refuse("run_code", code="x = 0", timeoutMs=20, **session.arguments)
    assert "busy" in busy["message"]
    host.cancel(call)
    assert session.value("x") == "8" and not machine.running("sleep", "600")


def test_an_idle_session_holds_nothing_up(cowfold, machine):
    project = machine.mkdir("project")
    (project / "note").write_text("old")
    server = cowfold.mcp("--default-image", "host", "--project", project)
    session = Session(server, "python")
    assert session.value("x = open('note').read(); open('/opt/made', 'w').close(); x") == "'old'"
    snapshot = server.call("snapshot_sandbox")["snapshot"]
    (project / "note").write_text("new")
    assert session.value("x + open('note').read()") == "'oldnew'"
    server.call("restore_sandbox", snapshot=snapshot)
    restored = session.run("open('/opt/made').read()")
    assert (restored["newSession"], restored["exitCode"]) == (True, 0)


def test_an_idle_session_lets_its_sandbox_time_out(host, cowfold):
    host.create(idleTimeoutMs=int(1500 * SLOWDOWN))
    assert Session(host, "python").value("6 * 7") == "42"
    wait_until(lambda: not host.call("list_sandboxes")["activeSandboxes"], "it is removed")


def test_a_denial_is_reported(cowfold):
    server = cowfold.mcp("--default-image", "host", "--allow", "good.test")
    result = Session(server, "python").run("import socket; socket.gethostbyname('other.test')")
    assert "other.test" in result["deniedConnections"][0]["destination"]


def test_bad_sessions(server, host):
    def refusal(language, name):
        refused = server.refuse("run_code", language=language, code="1", session=name)
        return refused["message"] + refused["hint"]

    assert "python:" in refusal("python", "s") and "python:" in refusal("python", "s")
    assert "node:" in refusal("javascript", "s")
    assert "no sessions" in refusal("shell", "s")
    assert "../a" in refusal("python", "../a") and "50" in refusal("python", "a" * 51)
    server.call("start_process", name="python-taken", command="sleep 600")
    assert "already running" in refusal("python", "taken")
    Session(host, "python").run("1")
    assert "run_code" in host.refuse("send_input", name="python-s", text="x\n")["hint"]
