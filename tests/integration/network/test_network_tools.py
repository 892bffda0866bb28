"""The network as a tool call sees it: a call can narrow the operator's policy, never widen it."""

import urllib.request

import pytest

from harness.internet import SERVER
from harness.network import serve_repository

pytest_plugins = ["harness.network"]


def reached(server, sandbox, *urls):
    return server.sh(f"for url in {' '.join(urls)}; do wget -qO /dev/null http://$url && "
                     "echo $url; done; true", sandboxId=sandbox).split()


def test_a_denial_is_in_that_command_s_result_alone(cowfold, internet):
    server = cowfold.mcp("--default-image", "busybox", "--allow", "example.test")
    for _ in range(2):
        (denial,) = server.call("execute_command",
                                command="wget -q http://other.test/")["deniedConnections"]
        assert (denial["destination"], denial["rule"]) == ("other.test", "other.test")
        assert "--allow other.test" in denial["hint"]
        assert not server.call("execute_command", command="true").get("deniedConnections")


def test_a_call_narrows_the_policy(cowfold, internet):
    internet.web("a.test", "b.test")
    server = cowfold.mcp("--default-image", "busybox")
    urls = ["a.test/in", "a.test/out", "b.test/in", SERVER]
    for arguments, expected in [({}, urls), ({"allow": ["a.test"]}, urls[:2]),
                                ({"allow": ["http://*.test/in"]}, [urls[0], urls[2]]),
                                ({"allow": []}, []), ({"network": "allowlist"}, []),
                                ({"network": "none", "allow": ["a.test"]}, [])]:
        assert reached(server, server.create(**arguments), *urls) == expected, arguments
    result = server.call("execute_command", sandboxId=server.create(allow=["a.test"]),
                         command="wget http://b.test/")
    assert "create_sandbox" in result["deniedConnections"][0]["hint"]


def test_a_call_cannot_widen_the_policy(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--allow", "*.a.test",
                         "--allow", "http://b.test/in/")
    for arguments in [{"network": "public"}, {"network": "bridge"}, {"ports": ["18080:80"]},
                      *({"allow": ["x.a.test", rule]} for rule in (
                          "a.test", "x.a.test:22", "*.test", "b.test", "http://b.test/in/../out",
                          "https://b.test/in/", SERVER, "@npm", "host.cowfold.internal:80"))]:
        assert server.refuse("create_sandbox", **arguments)["hint"], arguments
    assert server.call("list_sandboxes")["activeSandboxes"] == []
    closed = cowfold.mcp("--default-image", "busybox", "--network", "none")
    closed.refuse("create_sandbox", allow=["a.test"])


def test_a_call_s_own_rule_does_not_lead_to_the_host(cowfold, internet):
    local = internet.web("db.test", address="127.0.0.1")
    server = cowfold.mcp("--default-image", "busybox")
    assert reached(server, server.create(allow=["db.test"]), "db.test") == []
    assert local.connections == 0
    named = cowfold.mcp("--default-image", "busybox", "--allow", "db.test")
    assert reached(named, named.create(allow=["db.test"]), "db.test") == ["db.test"]


def test_a_server_does_not_see_a_sandbox_with_a_wider_network(cowfold):
    cowfold.create("--name", "wide", "-m", "256m", "--cpus", "1", "--pids-limit", "64")
    for options, names in (([], ["wide"]), (["--allow", "a.test"], [])):
        listed = cowfold.mcp("--default-image", "busybox", *options).call("list_sandboxes")
        assert [each["name"] for each in listed["activeSandboxes"]] == names


def test_the_environment_shows_rules_and_no_secret(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--allow", "@npm", "--allow", "a.test",
                         "--host-port", "5432", "--inject-header", "https://a.test/ X-Key: s3cret")
    assert server.call("describe_environment")["network"] == {
        "mode": "allowlist", "allow": ["@npm", "a.test", "host.cowfold.internal:5432"],
        "methods": ["GET", "HEAD"], "injectedHeaders": ["https://a.test/ X-Key"]}
    assert "s3cret" not in f"{server.call('create_sandbox')}{server.stderr()}"


def test_a_call_publishes_ports(server):
    (port,) = server.call("create_sandbox", ports=[8080])["ports"]
    server.sh("echo hi > index.html; httpd -p 127.0.0.1:8080")
    process = server.call("start_process", name="web", command="httpd -f -p 9090", port=9090)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert [opener.open(url).read() for url in (port["url"], process["url"])] == [b"hi\n"] * 2


@pytest.mark.images()
def test_git_clone_with_a_credential_that_the_sandbox_never_has(cowfold, internet, tmp_path):
    web = internet.web("example.test")
    serve_repository(web, tmp_path)
    url = "https://example.test/repo.git"
    server = cowfold.mcp("--default-image", "host", "--allow", url, "--allow-methods", "GET,POST",
                         "--inject-header", f"{url} Authorization: Bearer ${{TOKEN}}",
                         env={"TOKEN": "s3cret", "SSL_CERT_FILE": str(internet.certificate)})
    assert server.call("git_clone", url=url, dir="old", branch="old")["success"]
    assert server.call("git_clone", url=url, dir="shallow", depth=1)["success"]
    assert server.sh("cat old/a shallow/a; git -C shallow rev-list --count HEAD") == "1\n2\n1\n"
    assert {each.headers["Authorization"] for each in web.requests} == {"Bearer s3cret"}
    refused = server.call("git_clone", url="https://example.test/other.git", dir="other")
    assert not refused["success"] and "other.git" in refused["deniedConnections"][0]["hint"]
