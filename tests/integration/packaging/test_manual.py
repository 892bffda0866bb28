"""The examples of the manual and of the README do what they say.

Those of cowfold-config(5) are run by test_cli_config.py, the hardened job by test_receipts.py, the
pipelines of cowfold-ci(7) by pipeline_*.py, and those of cowfold-fleet(7) by fleet_*.py.
"""

import json
import re
import subprocess

import pytest

from harness import as_identity, every_identity
from harness.archives import busybox_layer, docker_archive, file, layer, oci_archive
from harness.engine import Engine
from harness.manual import examples, run_script, run_transcript
from harness.projects import Project
from harness.session import CHECKOUT, make

pytest_plugins = ["harness.network", "harness.pulling"]
pytestmark = pytest.mark.images()

TUTORIAL = "cowfold-tutorial.7"
PAGES_WITH_TRANSCRIPTS = [page.stem for page in sorted(CHECKOUT.glob("man/*.md"))
                          if "```console" in page.read_text() and page.stem != TUTORIAL]


def store_node_image(cowfold, name, script):
    """Stores a stand-in for Node's image, whose npm is a shell script."""
    layers = [busybox_layer(), layer(file("bin/npm", f"#!/bin/sh\n{script}\n", 0o755))]
    cowfold("image", "import", oci_archive(cowfold.home / "node.tar", layers), name)


def test_names_keep_their_underscores(tmp_path):
    name = re.compile(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)+")
    for source in CHECKOUT.glob("man/*.md"):
        rendered = tmp_path / "man" / source.stem
        make(rendered, BUILD=tmp_path)
        roff = rendered.read_text()
        assert [word for word in name.findall(source.read_text()) if word not in roff] == []


@every_identity
def test_the_main_page(cowfold):
    first, update, pruning, second, _gvisor = examples("cowfold.1", "sh")
    run_script(cowfold, update)
    assert cowfold("inspect", "dev").json()["diskLimitMb"] == 4096
    assert run_script(cowfold, first) == "42\n"
    assert run_script(cowfold, second).endswith("snapshot:prepared\nready\nready\n")
    assert run_script(cowfold, pruning).endswith("0 unused layers removed\n")


@as_identity("root", "user")
def test_the_transcript_in_the_readme(cowfold):
    cowfold.delegate_cgroups()
    (transcript,) = examples("README", "console", "At the command line")
    project = Project(cowfold, {"notes.txt": "teh\n"})
    assert [status for status in run_transcript(cowfold, transcript, project) if status] == [137]
    assert (project / "notes.txt").read_text() == "the\n"


@as_identity("root", "user")
@pytest.mark.parametrize("page", PAGES_WITH_TRANSCRIPTS)
def test_the_transcripts_of_a_page_in_order(cowfold, page):
    project = Project(cowfold, {"notes.txt": "teh\n", "src/add.c": "int a;\n", ".env": "KEY=1\n"})
    run_transcript(cowfold, "".join(examples(page, "console")), project)


def let_an_agent_work(cowfold, project):
    """Starts the server from the entry that the reader saved, and makes the tutorial's calls."""
    entry = json.loads((project / ".mcp.json").read_text())["mcpServers"]["cowfold"]
    assert entry["command"] == str(cowfold.binary) and entry["args"][0] == "mcp"
    server = cowfold.mcp(*entry["args"][1:])
    (calls,) = examples(TUTORIAL, "json")
    results = [server.call(call["name"], **call["arguments"])
               for call in map(json.loads, calls.splitlines())]
    assert [result["stdout"] for result in results if "stdout" in result] == ["Hello, world\n"]
    server.close()


def play_the_agent(cowfold, project):
    run_script(cowfold, *examples(TUTORIAL, "sh", "LET THE AGENT WORK"), project)


@every_identity
@pytest.mark.parametrize("work", [let_an_agent_work, play_the_agent])
def test_the_tutorial(cowfold, work):
    def follow(*sections, cwd=None):
        blocks = [block for name in sections for block in examples(TUTORIAL, "console", name)]
        run_transcript(cowfold, "".join(blocks), cwd)
        followed.extend(blocks)

    # The goal `setup` is left out: it installs packages, which only `make test-fresh` can try.
    assert examples(TUTORIAL, "sh", "INSTALL") == ["make setup install PREFIX=~/.local\n"]
    make("install", cowfold.home, PREFIX="~/.local")
    subprocess.run(["chown", "-R", cowfold.identity.login, cowfold.home], check=True)
    cowfold.binary = cowfold.home / ".local/bin/cowfold"

    followed, project = [], cowfold.home / "greeter"
    follow("INSTALL", "RUN A COMMAND", "MAKE A PROJECT", "SEE WHAT A SANDBOX CAN DO TO IT",
           "CONNECT AN AGENT")
    work(cowfold, project)
    follow("REVIEW THE CHANGE", "APPLY IT", cwd=project)
    assert followed == examples(TUTORIAL, "console")
    assert not (project / ".envrc").exists() and cowfold("ls", "--json").json() == []


def test_the_client_entries(cowfold):
    (entry,) = examples("README", "json")
    printed = cowfold("mcp-config", "cursor", env={"COWFOLD_STORE": ""}).json()
    assert json.loads(entry.replace("/path/to/cowfold", str(cowfold.binary))) == printed

    project = Project(cowfold)
    (command,) = examples("cowfold-mcp.1", "sh")
    printed = json.loads(run_script(cowfold, f"exec 2>/dev/null; {command}", project))
    assert {f"--project={project}", "--allow=@npm"} < set(printed["mcpServers"]["cowfold"]["args"])


def test_the_image_page(cowfold, site, machine):
    hub = site.serve_public(site.forward, "registry-1.docker.io", "registry.example.com")
    site.registry.push("library/python:3.12-slim", [layer(file("python"))])
    docker = site.enter_context(Engine(machine, {"bridge": "none"}))
    built = docker_archive(machine.dir / "built.tar", [layer(file("app"))], name="myapp:dev")
    docker.request("POST", "/images/load", built.read_bytes())
    oci_archive(cowfold.home / "rootfs.oci.tar", [layer(file("tool"))])
    cowfold.env.update(DOCKER_HOST=docker.host, SSL_CERT_FILE=str(hub.trust[1] / "ca.crt"))
    (cowfold.home / "token.txt").write_text("t0ken\n")

    run_script(cowfold, "".join(examples("cowfold-image.1", "sh")))
    assert [request.method for request in hub.asked("/team/tools/manifests/1")] == ["PUT"]
    assert {image["name"].rsplit("/")[-1] for image in cowfold("image", "ls", "--json").json()} == {
        "python:3.12-slim", "myapp:dev", "tools:1"}
    assert docker.request("GET", "/images/tools:1/json")


def test_the_network_page(cowfold, internet):
    registry = internet.web("registry.npmjs.org")
    store_node_image(cowfold, "node:20-alpine", 'wget -qO- "http://registry.npmjs.org/$1" || :')
    cowfold.env["TOKEN"] = "secret"
    synopsis, update, private = examples("cowfold-network.7", "sh")
    cowfold.create("--name", "dev", image="host")
    run_script(cowfold, update)
    assert "pypi.org" in cowfold("inspect", "dev").json()["networkPolicy"]["allow"]
    assert "200 OK" in run_script(cowfold, private)
    output = run_script(cowfold, synopsis)
    assert registry.paths == ["/install", "/start"]
    assert "port 3000 is at http://127.0.0.1:" in output


def test_the_workspace_page(cowfold):
    session, cache, branch, ignored = examples("cowfold-workspace.7", "sh")
    project = Project(cowfold, {"src/a.c": "old\n", "docs/api/b.md": "old\n", "other": "old\n"})
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "sed -i s/old/new/ src/a.c docs/api/b.md other")
    script = session.replace("SANDBOX", sandbox).replace("less", "cat")
    output = run_script(cowfold, script, project)
    assert "M other\n" in output and "-old\n+new\n" in output
    assert [(project / name).read_text() for name in ("src/a.c", "docs/api/b.md", "other")] == [
        "new\n", "new\n", "old\n"]

    store_node_image(cowfold, "node:20", 'echo "$1" >>/root/.npm/log; cat /root/.npm/log')
    assert run_script(cowfold, cache * 2, project) == "ci\n" + "ci\nci\n"

    project.write({".gitignore": "dist\nnode_modules\n"})
    project.commit().sh("git config user.name Test; git config user.email test@example.com")
    cowfold.create("--name", "work", "--project", project, image="host")
    cowfold.exec("work", "echo fixed > other; mkdir dist node_modules")
    run_script(cowfold, branch + ignored, project)
    assert project.sh("git log -1 --format=%s; ls") == "Fix the login\ndist\ndocs\nother\nsrc\n"


def test_learning_an_allow_list(cowfold, internet):
    web = internet.web("example.test", "other.example.test")
    record, replay = examples("cowfold-ci.7", "sh", "LEARNING AN ALLOW-LIST")[0].splitlines()
    project = Project(cowfold, {"Makefile": "all:\n\t-curl -s example.test\n"})
    run_script(cowfold, f"{record}\n{replay}", project)
    project.write({"Makefile": "all:\n\t-curl -s other.example.test\n"})
    assert "other.example.test" in run_script(cowfold, replay, project, expect=125)
    assert web.connections == 2


def test_every_page_and_variable_is_listed():
    pages = {path.name: path.read_text() for path in CHECKOUT.glob("man/*.md")}
    manual = "".join(pages.values())
    readme = (CHECKOUT / "README.md").read_text()
    assert [name for name in pages if f"(man/{name})" not in readme] == []
    sources = [*CHECKOUT.glob("src/**/*.c"), *CHECKOUT.glob("rootfs-tools/**/*.c")]
    variables = set(re.findall(r'getenv\("(\w+)', "".join(path.read_text() for path in sources)))
    assert "COWFOLD_STORE" in variables
    assert [name for name in variables if name.upper() not in manual.upper()] == []


def test_each_guard_names_a_test_that_exists():
    page = (CHECKOUT / "man/cowfold-security.7.md").read_text()
    rows = re.findall(r"\| (\w+): (`.*`) \|$", page, re.M)
    assert len(rows) > 20
    for name, tests in rows:
        stem = name if name.startswith("gvisor_") else f"test_{name}"
        (path,) = CHECKOUT.glob(f"tests/integration/*/{stem}.py")
        source = path.read_text()
        assert [test for test in tests.split("`")[1::2] if f"def test_{test}" not in source] == []
