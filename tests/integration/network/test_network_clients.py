"""Real package managers and clients, unconfigured, through the gateway."""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

import pytest

from harness import as_identity, every_identity
from harness.internet import SERVER
from harness.network import serve_repository

pytest_plugins = ["harness.network"]
pytestmark = pytest.mark.images()

# Where TLS passes through, a client is told of the test's certificate. Where the gateway ends it,
# the client is told nothing.
TOLD = [f"--env={name}=/tmp/internet.pem" for name in (
    "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "PIP_CERT")]
PUBLIC = ["--network", "public", *TOLD]
PASSED_THROUGH = ["--allow", "example.test", *TOLD]
ENDED = ["--allow", "https://example.test/", "--allow-methods", "GET,POST"]
every_rule = pytest.mark.parametrize("options", [PUBLIC, PASSED_THROUGH, ENDED],
                                     ids=["public", "passed", "ended"])


@pytest.mark.guest
@as_identity("user")
@every_rule
def test_git_over_https(box, internet, tmp_path, options):
    serve_repository(internet.web("example.test"), tmp_path)
    assert box(*options).sh("git clone -q https://example.test/repo.git; cat repo/a") == "2\n"


@as_identity("root", "user")
def test_git_over_ssh(box, internet, machine, tmp_path):
    repository = serve_repository(internet.web("example.test"), tmp_path)
    subprocess.run(["chown", "-R", "single", repository], check=True)
    key, host_key = tmp_path / "key", tmp_path / "host-key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    subprocess.run(["dropbearkey", "-t", "ed25519", "-f", host_key], check=True,
                   capture_output=True)
    (machine.mkdir("home/single/.ssh") / "authorized_keys").write_bytes(
        key.with_suffix(".pub").read_bytes())
    internet.tcp(lambda client: subprocess.run(["/usr/sbin/dropbear", "-i", "-r", host_key],
                                               stdin=client, stdout=client), 22, SERVER)
    assert box("--allow", "example.test:22").sh(
        "umask 077; cat > key; git -c core.sshCommand='ssh -i key -o StrictHostKeyChecking=no' "
        f"clone -q single@example.test:{repository} repo; cat repo/a",
        input=key.read_bytes()) == "2\n"


@every_rule
@every_identity
def test_pip(box, internet, options):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "print('from pip')")
        archive.writestr("tiny-1.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    index = b"<!DOCTYPE html><a href='/tiny-1-py3-none-any.whl'>tiny</a>"
    internet.web("example.test", files={
        "/simple/tiny/": (200, {"Content-Type": "text/html"}, index),
        "/tiny-1-py3-none-any.whl": wheel.getvalue()})
    assert box(*options).sh("/usr/bin/python3 -m pip install -q --disable-pip-version-check -t . "
                            "-i https://example.test/simple tiny; python3 tiny.py") == "from pip\n"


@every_rule
@every_identity
def test_npm_and_node_s_fetch(box, internet, options):
    packed = io.BytesIO()
    manifest = {"name": "@scope/tiny", "version": "1.0.0"}
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest),
                           "index.js": "module.exports = 'https://example.test/text'"}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    listing = json.dumps({"name": "@scope/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {
        "1.0.0": {**manifest, "dist": {"tarball": "https://example.test/tiny.tgz"}}}}).encode()
    internet.web("example.test", files={"/@scope%2ftiny": listing, "/@scope%2Ftiny": listing,
                                        "/tiny.tgz": packed.getvalue(), "/text": b"fetched"})
    assert box(*options).sh(
        "npm install --silent --no-audit --fetch-retries 0 --registry https://example.test/ "
        "@scope/tiny; "
        "node -e 'fetch(require(\"@scope/tiny\")).then(r => r.text()).then(console.log)'"
    ) == "fetched\n"


def serve_package(internet, directory, name, script):
    """Serves a flat apt repository of one package, which holds /usr/local/bin/`name`."""
    control = f"Package: {name}\nVersion: 9:9\nArchitecture: all\nMaintainer: A\nDescription: -\n"
    for path, text in {"DEBIAN/control": control, f"usr/local/bin/{name}": script}.items():
        (directory / name / path).parent.mkdir(parents=True)
        (directory / name / path).write_text(text)
        (directory / name / path).chmod(0o755)
    subprocess.run(["dpkg-deb", "-b", directory / name], check=True, capture_output=True)
    package = (directory / f"{name}.deb").read_bytes()
    listing = (f"{control}Filename: one.deb\nSize: {len(package)}\n"
               f"SHA256: {hashlib.sha256(package).hexdigest()}\n")
    internet.web("example.test", "deb.debian.org",
                 files={"/flat/Packages": listing.encode(), "/one.deb": package})


def use_repository(site):
    return (f"echo 'deb [trusted=yes] {site} flat/' > /etc/apt/sources.list; "
            "echo 'Acquire::Retries 0;' > /etc/apt/apt.conf; ")


@pytest.mark.images("debian")
@pytest.mark.parametrize("site, options", [
    ("http://deb.debian.org", ["--allow", "@apt"]),
    ("http://example.test", PUBLIC),
    ("https://example.test", PASSED_THROUGH),
    ("https://example.test", ENDED),
], ids=["preset", "public", "passed", "ended"])
@every_identity
def test_apt(box, internet, tmp_path, site, options):
    serve_package(internet, tmp_path, "tiny", "echo from apt")
    # The user's own APT_CONFIG takes nothing away from what cowfold tells apt.
    own = 'Acquire::https::CAInfo "/tmp/internet.pem";' if options is PASSED_THROUGH else ""
    result = box(*options, "-e", "APT_CONFIG=/tmp/own", image="debian").run(
        f"echo '{own}' >/tmp/own; " + use_repository(site) +
        "(apt-get update && apt-get install -y tiny) >&2; tiny")
    assert result.stdout == "from apt\n" and "denied" not in result.stderr


@pytest.mark.images("debian")
def test_the_git_tools_install_git_if_the_network_allows(cowfold, internet, tmp_path):
    serve_package(internet, tmp_path, "git", '#!/bin/sh\nexec /opt/git "$@"')
    without_git = (use_repository("http://deb.debian.org") + "git init -q; cp /usr/bin/git /opt; "
                   "dpkg --remove git")
    server = cowfold.mcp("--default-image", "debian", "--allow", "@apt")
    closed, opened = server.create(allow=[]), server.create()
    for sandbox in (closed, opened):
        server.sh(without_git, sandboxId=sandbox)
    assert "deb.debian.org" in server.refuse("git_status", sandboxId=closed)["message"]
    assert "No commits yet" in server.call("git_status", sandboxId=opened)["status"]
