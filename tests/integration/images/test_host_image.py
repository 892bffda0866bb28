"""The built-in `host` image, and the default image's fallback to it."""

import os
import socket
import time
from pathlib import Path

import pytest

from harness import SLOWDOWN, as_identity, every_identity, linux

pytestmark = pytest.mark.images()


@every_identity
def test_python_with_nothing_downloaded(cowfold):
    assert cowfold("run", "host", "--", "python3", "-c", "print(6*7)").stdout == "42\n"


@every_identity
def test_compiler_awk_and_git(cowfold):
    script = """set -e; cd; whoami
        echo 'int puts(const char *); int main(void) { puts("6 7"); }' >a.c
        cc a.c && ./a.out | awk '{ print $1 * $2 }'
        git init -q . && git add a.c && git -c user.name=A -c user.email=a@b commit -qm First
        git log --format=%s"""
    assert cowfold.sh(script, image="host") == "root\n42\nFirst\n"


def test_public_parts_of_etc_are_there(cowfold):
    script = """import socket, ssl, multiprocessing
print(socket.gethostbyname("localhost"), bool(socket.gethostbyname(socket.gethostname())))
print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 0)
multiprocessing.Lock()"""
    assert cowfold("run", "host", "python3", "-c", script).stdout == "127.0.0.1 True\nTrue\n"


@every_identity
def test_usr_is_read_only_and_the_rest_writable(cowfold):
    name = f"cowfold-canary-{os.getpid()}"
    script = f"touch /{name} /etc/{name} /tmp/{name} && ! touch /usr/{name} 2>&1"
    assert "Read-only file system" in cowfold.sh(script, image="host")
    assert not [top for top in ["/", "/etc", "/tmp", "/usr"] if Path(top, name).exists()]


@every_identity
def test_private_parts_of_the_host_are_absent(cowfold, machine):
    (cowfold.home / "canary").write_text("private")
    machine.write_etc("cowfold-canary", "private")
    machine.add_host("203.0.113.7", "canary.test")
    script = f"""
        ls -d {cowfold.home} /etc/cowfold-canary /etc/ssh /etc/sudoers /etc/subuid 2>/dev/null
        find /home /root /run /var /etc/ssl/private ! -type d ! -type l 2>/dev/null
        grep -hs -e ranged -e canary /etc/passwd /etc/group /etc/shadow /etc/hosts
        echo end"""
    assert cowfold.sh(script, image="host") == "end\n"


@as_identity("user")
def test_a_store_beneath_usr_is_hidden(cowfold):
    linux.mount("tmpfs", "/usr/src", "tmpfs")
    os.mkdir("/usr/src/store")
    linux.mount(cowfold.home, "/usr/src/store", flags=linux.MS_BIND)
    assert cowfold.sh("ls -A /usr/src/store", "--store", "/usr/src/store", image="host") == ""


@as_identity("user")
def test_default_image_falls_back_to_host(cowfold):
    server = cowfold.mcp()
    created = server.call("create_sandbox")
    assert created["image"] == "host"
    assert any("node:20-alpine" in text and "host" in text for text in created["warnings"])
    assert server.sh("python3 -c 'print(6*7)'") == "42\n"


def test_fallback_does_not_wait_for_a_silent_registry(cowfold, machine):
    machine.add_address("203.0.113.1", "registry-1.docker.io")
    with socket.create_server(("203.0.113.1", 443)):
        start = time.monotonic()
        assert cowfold.mcp().call("create_sandbox")["image"] == "host"
        assert time.monotonic() - start < 10 * SLOWDOWN


def test_a_stored_default_is_used(cowfold, session):
    cowfold("image", "import", session.archive("busybox"), "node:20-alpine")
    server = cowfold.mcp()
    assert server.call("create_sandbox")["image"] == "node:20-alpine"
    assert server.sh("readlink /bin/sh") == "busybox\n"


def test_a_named_image_is_never_replaced(cowfold):
    server = cowfold.mcp()
    assert "node" in server.refuse("create_sandbox", image="node:20-alpine")["message"]
    assert server.call("list_sandboxes")["activeSandboxes"] == []
    assert "node" in cowfold.refuse("run", "node:20-alpine", "true", expect=125)
