"""login and logout, and the credentials that a push sends."""

import json
import urllib.parse

import pytest

from harness import as_identity
from harness.archives import file, layer, oci_archive
from harness.pulling import basic, log_in, write_json
from harness.registry import Reply
from harness.terminal import Terminal

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()

AUTH = basic("me", "s3:cret")


@pytest.fixture
def host(site):
    """The address of a registry that wants the password of AUTH."""
    site.front.answer = lambda request: (
        site.forward(request) if request.headers["Authorization"] == f"Basic {AUTH}"
        else Reply(401, headers={"WWW-Authenticate": 'Basic realm="r"'}))
    return site.front.address


def login(run, *args, password="s3:cret\n", **options):
    return run("login", "-u", "me", "--password-stdin", *args, input=password, **options)


def read(path):
    return json.loads(path.read_text())


@as_identity("root", "user")
def test_a_login_lasts_until_the_logout(cowfold, host):
    config = cowfold.home / ".docker/config.json"
    cowfold("image", "import", oci_archive(cowfold.home / "a", [layer(file("a"))]), f"{host}/mine")
    assert f"cowfold login {host}" in cowfold.refuse("push", f"{host}/mine")
    assert "rejects" in login(cowfold.refuse, host, password="wrong") and not config.exists()
    result = login(cowfold, f"https://{host}/v2/", password="\ufeffs3:cret\r\n")
    assert result.stdout == "Login Succeeded\n" and "unencrypted" in result.stderr
    assert read(config) == {"auths": {host: {"auth": AUTH}}}
    assert config.stat().st_mode & 0o777 == 0o600
    cowfold("push", f"{host}/mine")
    assert str(config) in cowfold("logout", host).stdout and read(config) == {"auths": {}}
    cowfold.refuse("push", f"{host}/mine")
    assert cowfold("logout", host).stdout == "Not logged in\n"


def test_a_logout_removes_what_a_killed_login_left(cowfold, host):
    draft = cowfold.home / ".docker/config.json.cowfold-draft"
    write_json(draft, {"auths": {host: {"auth": AUTH}}})
    cowfold("logout", host)
    assert list(draft.parent.iterdir()) == []


def test_all_else_in_the_file_stays(cowfold, host):
    config, real = cowfold.home / ".docker/config.json", cowfold.home / "dotfiles/docker"
    rest = {"psFormat": "é", "n": 1.5, "auths": {"example.com": {"auth": basic("a", "b")}}}
    write_json(real, {**rest, "auths": {**rest["auths"], f"http://{host}": {"auth": "old"}}})
    config.parent.mkdir()
    config.symlink_to(real)
    login(cowfold, host)
    assert read(real) == {**rest, "auths": {**rest["auths"], host: {"auth": AUTH}}}
    cowfold("logout", host)
    assert read(real) == rest and config.is_symlink()
    for damaged in '{"auths": {', "[]", '{"auths": 1}':
        real.write_text(damaged)
        assert "--auth-file" in login(cowfold.refuse, host) and real.read_text() == damaged


def test_a_login_replaces_the_one_that_would_hide_it(cowfold, host):
    podman = cowfold.home / ".config/containers/auth.json"
    write_json(podman, {"auths": {host: {"auth": basic("me", "old")}}})
    log_in(cowfold, host)
    login(cowfold, host)
    cowfold("pull", f"{host}/app:1")
    assert read(podman)["auths"][host]["auth"] == AUTH
    assert cowfold("logout", host).stdout.count("Removed") == 2
    login(cowfold, "--auth-file", "new/auth.json", host)
    assert read(cowfold.home / "new/auth.json")["auths"] and not read(podman)["auths"]


def test_a_helper_gets_the_password_and_the_file_does_not(cowfold, host):
    config, vault = cowfold.home / ".docker/config.json", cowfold.home / "vault"
    helper = cowfold.home / "docker-credential-vault"
    helper.write_text(f"""#!/bin/sh
case $1 in
store) cat >{vault};;
get) cat {vault} || {{ echo credentials not found; exit 1; }};;
erase) [ "$(cat)" = {host} ] && rm {vault};;
esac""")
    helper.chmod(0o755)
    write_json(config, {"credsStore": "vault"})
    assert "docker-credential-vault" in login(cowfold.refuse, host)
    assert read(config) == {"credsStore": "vault"}
    cowfold.env["PATH"] += f":{cowfold.home}"
    assert login(cowfold, host).stderr == ""
    assert read(vault) == {"ServerURL": host, "Username": "me", "Secret": "s3:cret"}
    assert read(config) == {"credsStore": "vault", "auths": {host: {}}}
    cowfold("pull", f"{host}/app:1")
    assert "docker-credential-vault" in cowfold("logout", host).stdout and not vault.exists()
    assert cowfold("logout", host).stdout == "Not logged in\n"


def test_a_terminal_is_asked_and_does_not_show_the_password(cowfold, host):
    terminal = Terminal(cowfold, "login", host)
    terminal.expect("Username: ")
    terminal.type("me\n")
    terminal.expect("Password: ")
    terminal.type("s3:cret\n")
    assert "s3:cret" not in terminal.expect("Login Succeeded") and terminal.wait() == 0


def test_an_incomplete_login_is_refused(cowfold, site, host):
    for args, words in [([host], "no user"), (["-u", "me", host], "no password"),
                        (["-u", "a:b", "-p", "x", host], "colon"),
                        (["-u", "me", "-p", "x", "--password-stdin", host], "twice"),
                        (["-u", "me", "-p", "x", f"{host}/team"], "HOST[:PORT]")]:
        assert words in cowfold.refuse("login", *args)
    assert not site.front.requests


def test_a_token_covers_what_a_push_needs_and_stays_with_the_registry(cowfold, site):
    def issue(request):
        if request.headers["Authorization"] != f"Basic {AUTH}":
            return Reply(401)
        scopes = urllib.parse.parse_qs(urllib.parse.urlsplit(request.target).query).get("scope", [])
        return Reply(body=json.dumps({"token": "+".join(["t", *scopes])}).encode())

    def guard(request):
        scopes = (request.headers["Authorization"] or "").split("+")
        if scopes[0] != "Bearer t" or ("/copy/" in request.path
                                       and "repository:copy:pull,push" not in scopes):
            return Reply(401, headers={
                "WWW-Authenticate": f'Bearer realm="http://{service.address}/"'})
        if "repository:app:pull" not in scopes:
            request.target = request.target.partition("?mount=")[0]
        reply = site.forward(request)
        if reply.status == 202:
            reply.headers["Location"] = f"http://{storage.address}{reply.headers['Location']}"
        return reply

    service, storage, host = site.serve(issue), site.serve(site.forward), site.front.address
    site.front.answer = guard
    assert "rejects" in login(cowfold.refuse, host, password="wrong")
    login(cowfold, host)
    assert "scope" not in service.requests[-1].fields
    cowfold("pull", site.app)
    assert "mounted from app" in cowfold("push", site.app, f"{host}/copy").stderr
    assert [request.headers["Authorization"] for request in storage.requests] == [None]
