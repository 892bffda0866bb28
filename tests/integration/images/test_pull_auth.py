"""Tokens, passwords, credential files and helpers, and where none of them may go."""

import json

import pytest

from harness.pulling import PUBLIC, basic, log_in, names, refused, write_json
from harness.registry import Reply

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()


class Tokens:
    """Puts a token service before the site's front. A token is good for `uses` requests."""

    def __init__(self, site, login=None, key="token", uses=99, expired=401, inner=None):
        self.login, self.key, self.uses, self.expired = login, key, uses, expired
        self.left, self.inner = {}, inner or site.forward
        self.service = site.serve(self.issue)
        self.challenge = f'Bearer realm="http://{self.service.address}/t?a=b",service="the, hub"'
        site.front.answer = self.guard

    def issue(self, request):
        if self.login and self.login not in (request.headers["Authorization"],
                                             request.fields.get("refresh_token")):
            return Reply(401)
        token = f"t0ken-{len(self.left)}"
        self.left[f"Bearer {token}"] = self.uses
        return Reply(body=json.dumps({self.key: token}).encode())

    def guard(self, request):
        sent = request.headers["Authorization"]
        if self.left.get(sent):
            self.left[sent] -= 1
            return self.inner(request)
        if sent in self.left and self.expired == 400:
            return Reply(400)
        return Reply(401, headers={"WWW-Authenticate": self.challenge})


def password_sent(cowfold, site, env=None):
    """Returns the credentials that a pull gives a registry which asks for any."""
    site.front.requests.clear()
    site.front.answer = lambda request: site.forward(request) if request.headers[
        "Authorization"] else Reply(401, headers={"WWW-Authenticate": 'Basic realm="r"'})
    cowfold("image", "pull", f"{site.front.address}/team/app:1", env=env, expect=None)
    assert site.front.requests[0].headers["Authorization"] is None
    return (site.front.requests[-1].headers["Authorization"] or "").removeprefix("Basic ")


def install_helper(cowfold, name, script):
    path = cowfold.home / f"docker-credential-{name}"
    path.write_text(f"#!/bin/sh\n[ $1 = get ] && cat >{cowfold.home}/asked\n{script}\n")
    path.chmod(0o755)
    cowfold.env["PATH"] += f":{cowfold.home}"


@pytest.mark.parametrize("key, challenge", [
    ("token", lambda bearer: f'Negotiate abc==, Basic realm="x", {bearer},scope="a:b:push"'),
    ("access_token", lambda bearer: ['Basic realm="x"', bearer.replace("Bearer", "bearer")]),
])
def test_an_anonymous_token(cowfold, site, key, challenge):
    tokens = Tokens(site, key=key)
    tokens.challenge = challenge(tokens.challenge)
    cowfold("image", "pull", site.app)
    (asked,) = tokens.service.requests
    assert asked.fields == {"a": "b", "service": "the, hub", "scope": "repository:app:pull"}
    assert asked.headers["Authorization"] is None


@pytest.mark.parametrize("expired", [401, 400])
def test_a_token_that_expires_is_renewed(cowfold, site, expired):
    tokens = Tokens(site, uses=1, expired=expired)
    cowfold("image", "pull", site.app)
    assert len(tokens.service.requests) == 3


def test_a_password_buys_a_token_and_neither_is_logged(cowfold, site):
    Tokens(site, login="Basic " + basic("me", "s3cret"))
    assert "needs a login" in refused(cowfold, "image", "pull", site.app)
    log_in(cowfold, site.front.address, password="s3cret-not")
    log = cowfold.home / "log"
    options = "--log-level", "debug", "--log-file", log
    said = refused(cowfold, "image", "pull", *options, site.app)
    assert "rejects the user name or password" in said and "config.json" in said
    log_in(cowfold, site.front.address)
    said += cowfold("image", "pull", *options, site.app).stderr + log.read_text()
    said += "".join(path.read_text() for path in cowfold.store.glob("images/*"))
    assert not any(secret in said for secret in ("s3cret", basic("me", "s3cret"), "t0ken"))


def test_an_identity_token_is_posted(cowfold, site):
    tokens = Tokens(site, login="re fresh&", key="access_token")
    write_json(cowfold.home / ".docker/config.json", {"auths": {site.front.address: {
        "auth": basic("00000000", ""), "identitytoken": "re fresh&"}}})
    cowfold("image", "pull", site.app)
    install_helper(cowfold, "acr", """echo '{"Username":"<token>","Secret":"re fresh&"}'""")
    write_json(cowfold.home / ".docker/config.json", {"credsStore": "acr"})
    cowfold("image", "pull", site.app)
    assert [(r.method, r.fields["grant_type"]) for r in tokens.service.requests] == [
        ("POST", "refresh_token")] * 2
    elsewhere = site.serve(lambda request: Reply(500))
    tokens.service.answer = lambda request: Reply(
        307, headers={"Location": f"http://{elsewhere.address}/"})
    assert "cannot be used" in refused(cowfold, "image", "pull", site.app)
    assert not elsewhere.requests


def test_a_missing_repository_may_be_a_401(cowfold, site):
    tokens = Tokens(site, uses=0)
    assert "does not exist, or needs a login" in refused(cowfold, "image", "pull", site.app)
    assert len(tokens.service.requests) == 1


def test_a_token_cannot_add_a_header(cowfold, site):
    Tokens(site).service.answer = lambda request: Reply(body=b'{"token":"a\\r\\nX-Evil: 1"}')
    assert "no usable token" in refused(cowfold, "image", "pull", site.app)


def test_storage_gets_no_credentials_and_its_addresses_expire(cowfold, site):
    def redirect(request):
        if "/blobs/" not in request.path:
            return site.forward(request)
        return Reply(307, headers={"Location": f"http://{storage.address}{request.path}"
                                               f"?signature={len(site.front.requests)}"})

    def store(request):
        return Reply(403) if len(storage.requests) % 2 else site.forward(request)

    storage = site.serve(store)
    Tokens(site, login="Basic " + basic("me", "s3cret"), inner=redirect)
    log_in(cowfold, site.front.address)
    cowfold("image", "pull", site.app)
    assert len({request.fields["signature"] for request in storage.requests}) == 4
    cowfold("image", "rm", site.app)
    thief = site.serve(lambda request: Reply(500))
    storage.answer = lambda request: Reply(401, headers={
        "WWW-Authenticate": f'Bearer realm="http://{thief.address}/"', "Retry-After": "0"})
    assert "signature" not in refused(cowfold, "image", "pull", site.app)
    assert not thief.requests
    assert not any(request.headers["Authorization"] for request in storage.requests)


def test_a_password_never_leaves_tls(cowfold, site):
    server = site.serve_public(lambda request: Reply(401, headers={
        "WWW-Authenticate": f'Bearer realm="http://{PUBLIC}/token"'}), "registry.example.com")
    plain = site.serve(lambda request: Reply(500), PUBLIC, 80)
    log_in(cowfold, "registry.example.com")
    assert "without TLS" in refused(cowfold, "image", "pull", *server.trust,
                                    "registry.example.com/app:1")
    assert not plain.requests


def test_the_order_of_files_and_keys(cowfold, site):
    def auths(**keys):
        return {"auths": {key.replace("_", host): {"auth": basic("me", password)}
                          for key, password in keys.items()}}

    host, home = site.front.address, cowfold.home
    site.registry.push("team/app:1", [])
    env = {"DOCKER_CONFIG": f"{home}/docker", "XDG_RUNTIME_DIR": f"{home}/run"}
    for path, content, expected in [
        ("docker/config.json", auths(**{"https://_/v1/": "url", "_0": "no"}), "url"),
        (".config/containers/auth.json", auths(**{"_/tea": "no", "_/other": "no"}), "url"),
        (".config/containers/auth.json", auths(**{"_": "no", "_/team": "a:b"}), "a:b"),
        ("run/containers/auth.json", auths(_="runtime"), "runtime"),
    ]:
        write_json(home / path, content)
        assert password_sent(cowfold, site, env) == basic("me", expected)
    (home / path).write_text("\ufeff" + json.dumps(auths(_="bom"), indent=1), newline="\r\n")
    assert password_sent(cowfold, site, env) == basic("me", "bom")
    (home / path).write_text('{"auths":\n oops')
    assert "line 2" in refused(cowfold, "image", "pull", "--auth-file", home / path, site.app)
    assert "auth.json" in cowfold("image", "pull", site.app, env=env).stderr


def test_credential_helpers(cowfold, site):
    host, config = site.front.address, cowfold.home / ".docker/config.json"
    site.registry.push("team/app:1", [])
    for name in ("one", "all"):
        install_helper(cowfold, name, f"""echo '{{"Username":"me","Secret":"{name}"}}'""")
    install_helper(cowfold, "none", "echo credentials not found in native keychain; exit 1")
    install_helper(cowfold, "broken", "echo s3cret; echo s3cret >&2; exit 3")
    write_json(config, {"credsStore": "all", "credHelpers": {host: "one"}, "auths": {host: {}}})
    assert password_sent(cowfold, site) == basic("me", "one")
    assert (cowfold.home / "asked").read_text() == host
    write_json(config, {"credsStore": "all", "credHelpers": {"other.test": "one"}})
    assert password_sent(cowfold, site) == basic("me", "all")
    Tokens(site)
    for helper, warned in [("none", False), ("broken", True), ("absent", True)]:
        write_json(config, {"credsStore": helper})
        stderr = cowfold("image", "pull", site.app).stderr
        assert ("warning" in stderr) == warned and "s3cret" not in stderr


def test_the_hubs_key(cowfold, site):
    site.registry.push("library/app:1", [])
    tokens = Tokens(site, login="Basic " + basic("me", "s3cret"))
    hub = site.serve_public(tokens.guard, "registry-1.docker.io")
    log_in(cowfold, "https://index.docker.io/v1/")
    cowfold("image", "pull", *hub.trust, "app:1")
    assert names(cowfold) == ["docker.io/library/app:1"]
    assert tokens.service.requests[0].fields["scope"] == "repository:library/app:pull"
