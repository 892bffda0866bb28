"""--toolchains: the installs behind PATH, laid out as their installers leave them."""

import shutil
from pathlib import Path

import pytest

from harness import as_identity, every_identity, linux
from harness.projects import Link, Project, read_tree

pytestmark = pytest.mark.images()

SYSTEM = "/usr/local/bin:/usr/bin:/bin"
SECRET = "made-up-secret"
NODE = ".nvm/versions/node/v22.1.0"
UV = ".local/share/uv"
JAVA = ".sdkman/candidates/java"


def script(text):
    return f"#!/bin/sh\n{text}\n"


def install(cowfold, files):
    """Writes files in the home. Those that start with #! are programs."""
    Project(cowfold, files, name=".")
    for name, content in files.items():
        if isinstance(content, str) and content.startswith("#!"):
            (cowfold.home / name).chmod(0o755)


def put_on_path(cowfold, *directories):
    cowfold.env["PATH"] = ":".join([*(str(cowfold.home / each) for each in directories), SYSTEM])


def inside(cowfold, command, *options, **call):
    return cowfold("run", "--toolchains", *options, "host", "sh", "-c", command, **call)


def secrets_seen(cowfold, *options):
    return inside(cowfold, f"grep -rls {SECRET} {cowfold.machine.dir}; true", *options).stdout


@pytest.fixture
def node(cowfold):
    install(cowfold, {f"{NODE}/bin/node": script("echo node 22"), f"{NODE}/etc/npmrc": SECRET})
    put_on_path(cowfold, f"{NODE}/bin")
    return cowfold.home / NODE


@every_identity
def test_each_kind_works_and_keeps_its_credentials(cowfold, node):
    home = cowfold.home
    install(cowfold, {
        f"{NODE}/bin/npm": Link("../lib/node_modules/npm/cli.js"),
        f"{NODE}/lib/node_modules/npm/cli.js": "#!/usr/bin/env node\n",
        ".pyenv/shims/python": script('exec $PYENV_ROOT/versions/$(cat $PYENV_ROOT/version)/py'),
        ".pyenv/version": "3.13", ".pyenv/versions/3.13/py": script("echo pyenv 3.13"),
        ".local/bin/uv": script('exec "$UV_PYTHON_INSTALL_DIR"/*/bin/python'),
        f"{UV}/python/cpython-3.12/bin/python": script("echo uv 3.12"),
        ".local/bin/ruff": Link(f"{home}/{UV}/tools/ruff/bin/ruff"),
        f"{UV}/tools/ruff/bin/ruff": script('exec "$(dirname "$(realpath "$0")")/python"'),
        f"{UV}/tools/ruff/bin/python": Link(f"{home}/conda/envs/old/bin/python"),
        ".cargo/bin/rustup": script('exec "$RUSTUP_HOME/toolchains/stable/bin/${0##*/}"'),
        ".cargo/bin/cargo": Link("rustup"), ".rustup/settings.toml": "",
        ".rustup/toolchains/stable/bin/cargo": script('mkdir "$CARGO_HOME/registry" && echo cargo'),
        "sdk/go1.24/bin/go": script('cat "${0%/*}/../VERSION"'), "sdk/go1.24/VERSION": "go1.24\n",
        "go/bin/gopls": script('echo "$GOPATH"'),
        f"{JAVA}/21/bin/java": script('echo "$JAVA_HOME"'), f"{JAVA}/current": Link("21"),
        ".sdkman/candidates/maven/3/bin/mvn": script("echo maven"),
        "conda/conda-meta/history": "", "conda/condabin/conda": script('echo "$CONDA_PREFIX"'),
        "conda/envs/work/conda-meta/history": "", "conda/envs/work/bin/R": script("echo R"),
        "conda/envs/old/conda-meta/history": "", "conda/envs/old/bin/python": script("echo old"),
        **dict.fromkeys([
            ".npmrc", ".nvm/.npmrc", ".nvm/versions/node/v18.0.0/unused", ".pyenv/.git/config",
            ".pyenv/versions/3.13/pip.conf", ".local/bin/deploy", ".local/share/keyrings/login",
            f"{UV}/credentials/credentials.toml", f"{UV}/tools/ruff/uv-receipt.toml",
            ".cargo/credentials.toml", ".cargo/config.toml", "go/src/company/main.go",
            ".sdkman/etc/config", ".sdkman/candidates/maven/3/conf/settings.xml", "conda/.condarc",
            "conda/pkgs/urls.txt", "conda/envs/other/notes", "conda/envs/work/conda-meta/state",
            "conda/envs/work/etc/conda/activate.d/env_vars.sh", "conda/envs/work/lib/.netrc",
        ], SECRET)})
    put_on_path(cowfold, f"{NODE}/bin", ".pyenv/shims", ".local/bin", ".cargo/bin", "go/bin",
                "sdk/go1.24/bin", f"{JAVA}/current/bin", ".sdkman/candidates/maven/3/bin",
                "conda/condabin", "conda/envs/work/bin")
    result = inside(cowfold, "npm; python; uv; ruff; cargo; go; gopls; mvn; conda; R; "
                    f"{home}/{JAVA}/current/bin/java", "--limits", "best-effort")
    assert result.stdout.splitlines() == [
        "node 22", "pyenv 3.13", "uv 3.12", "old", "cargo", "go1.24", f"{home}/go", "maven",
        f"{home}/conda/envs/work", "R", f"{home}/{JAVA}/21"], result.stderr
    assert "toolchain" not in result.stderr and "hidden" not in result.stderr
    assert secrets_seen(cowfold, "--no-default-hide") == ""


@as_identity("root", "user")
def test_writes_stay_inside_and_a_new_credential_is_hidden(cowfold, node):
    before = read_tree(node)
    sandbox = cowfold.create("--toolchains", image="host")
    cowfold.exec(sandbox, f"cd {node}/bin; echo 'echo patched' >> node; cp node tsc")
    assert cowfold.exec(sandbox, "tsc") == "node 22\npatched\n"
    assert read_tree(node) == before
    install(cowfold, {f"{NODE}/lib/.npmrc": SECRET, f"{NODE}/lib/new": "installed"})
    assert cowfold.exec(sandbox, f"ls -A {node}/lib") == "new\n"

    cowfold("snapshot", "create", sandbox, "patched")
    forked = cowfold("run", "snapshot:patched", "sh", "-c", f"tsc; ls {node}/etc",
                     env={"PATH": SYSTEM})
    assert forked.stdout == "node 22\npatched\n"

    cowfold("stop", sandbox)
    shutil.rmtree(node)
    assert cowfold.exec(sandbox, "echo started") == "started\n"


def test_the_tool_cache_of_github_actions(cowfold, machine):
    linux.mount(machine.mkdir("opt"), "/opt", flags=linux.MS_BIND)
    version = Path("/opt/hostedtoolcache/Python/3.13.0/x64")
    for directory in version / "bin", version.parent.parent / "3.9.0":
        directory.mkdir(parents=True)
    shutil.copy("/bin/echo", version / "bin/python")
    cowfold.env["PATH"] = f"{version}:{version}/bin:{SYSTEM}"
    assert inside(cowfold, "python $(ls /opt/hostedtoolcache/Python)").stdout == "3.13.0\n"


@as_identity("user")
def test_being_on_path_shows_no_home_and_no_project(cowfold):
    install(cowfold, {
        "conda-meta/history": "", "bin/mine": script(SECRET), "notes": SECRET,
        ".local/conda-meta/history": "", ".local/bin/": None, ".local/share/key": SECRET,
        "app/conda-meta/history": "", "app/.git/HEAD": "", "app/bin/": None, "app/key": SECRET,
        "tools/bin/deploy": script(SECRET), "tools/bin/key": Link("../../app/key"),
        "tools/bin/uv": Link("../../app/key"), "tools/bin/uvx/key": SECRET,
        ".cargo/bin": Link("../app"),
        "env/conda-meta/history": "", "env/bin/": None, "env/work/private": SECRET,
        f"{NODE}/bin/node": SECRET, "env/work/bin/node": Link(f"{cowfold.home}/{NODE}/bin/node"),
        "env/work/planted": Link(f"{cowfold.home}/{NODE}/bin")})
    put_on_path(cowfold, ".", "bin", ".local/bin", "app/bin", "tools/bin", ".cargo/bin", "env/bin",
                "env/work/bin", "env/work/planted")
    options = "--project", "env/work", "--hide", "/private"
    assert secrets_seen(cowfold, *options) == ""
    warnings = inside(cowfold, "true", *options).stderr
    for cause in "other programs' data", "a git repository", "the project":
        assert f"also holds {cause}" in warnings
    put_on_path(cowfold, "bin")
    assert secrets_seen(cowfold) == ""
    assert "a whole home directory" in inside(cowfold, "true").stderr


def test_path_keeps_its_order_and_the_projects_own_entries(cowfold, node):
    project = Project(cowfold, {".venv/bin/": None})
    cowfold.env["PATH"] = f"{project}/.venv/bin::.:/usr/bin:/nowhere:{node}/bin/:{cowfold.home}"
    path = inside(cowfold, "echo $PATH", "--project", project).stdout.split(":")
    assert path[:4] == [f"{project}/.venv/bin", "/usr/bin", f"{node}/bin", "/usr/local/sbin"]
    assert inside(cowfold, "echo $PATH", "-e", "PATH=/bin").stdout == "/bin\n"
    assert cowfold.sh(f"ls {node} || echo absent", image="host") == "absent\n"


def test_a_directory_can_be_named(cowfold, node):
    cowfold.env["PATH"] = SYSTEM
    result = cowfold("run", "--toolchain", f"~/{NODE}/bin", "--toolchain", "gone", "host", "node")
    assert result.stdout == "node 22\n" and "no toolchain is shown for 'gone'" in result.stderr


def test_a_secret_to_inject_cannot_lie_in_a_toolchain(cowfold, node):
    install(cowfold, {f"{NODE}/token": SECRET})
    assert "token" in cowfold.refuse(
        "run", "--toolchains", "--allow", "example.test", "--inject-header",
        f"https://example.test/ Key: @{node}/token", "host", "true", expect=125)


@pytest.mark.images("busybox")
def test_a_server_shows_them_to_the_host_image_alone(cowfold, node):
    server = cowfold.mcp("--toolchains")
    assert server.sh("node") == "node 22\n"
    other = server.call("create_sandbox", image="busybox")
    assert "only the image `host`" in "".join(other["warnings"])
    assert str(node) not in server.sh("echo $PATH; cat /proc/mounts", sandboxId=other["sandboxId"])

    cowfold.create("--toolchains", "--name", "tooled", image="host")
    assert server.sh("node", sandboxId="tooled") == "node 22\n"
    assert "tooled" not in str(cowfold.mcp().call("list_sandboxes"))


@pytest.mark.parametrize("python", ["/usr/bin/python3", "../../.pyenv/versions/3/python"])
def test_a_virtual_environment_is_not_left_out_in_silence(cowfold, python):
    install(cowfold, {"env/pyvenv.cfg": "home = /usr/bin\n", "env/bin/python": Link(python),
                      ".pyenv/versions/3/python": script('exec /usr/bin/python3 "$@"')})
    put_on_path(cowfold, "env/bin")
    env = cowfold.home / "env"
    warning = f"virtual environment of '{env}/bin' is not a toolchain"
    assert warning in inside(cowfold, "true").stderr
    assert warning in cowfold("mcp-config", "cursor", "--toolchains").stderr
    mounted = inside(cowfold, f"{env}/bin/python -c 'print(42)'", "-v", f"{env}:{env}:overlay")
    assert mounted.stdout == "42\n"
