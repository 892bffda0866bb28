"""A day's work on a C project and a Node project, through an official SDK client."""

import urllib.request

import pytest

from harness.projects import Project
from harness.sdk import SdkClient

C_PROJECT = {
    "Makefile": "check: test\n\t./test\ntest: test.c add.c\nserver: server.c add.c\n",
    ".gitignore": "/test\n/server\n.env\n",
    "add.c": "int add(int a, int b)\n{\n    return a - b;\n}\n",
    "test.c": "#include <assert.h>\nint add(int, int);\n"
              "int main(void) { assert(add(2, 3) == 5); }\n",
    "server.c": r"""
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>
int add(int, int);
int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(3000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (;;) {
        char request[4096];
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request) > 0) {
            fputs("served\n", stderr);
            dprintf(client, "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n%d", add(40, 2));
        }
        close(client);
    }
}
""",
}

NODE_PROJECT = {
    "package.json": '{"name": "sum", "type": "module"}\n',
    "add.js": "export function add(a, b) {\r\n    return a - b;\r\n}\r\n",
    "add.test.js": """import assert from 'node:assert';
import test from 'node:test';
import { add } from './add.js';
test('adds', () => assert.equal(add(2, 3), 5));
""",
    "server.js": """import { createServer } from 'node:http';
import { add } from './add.js';
createServer((request, response) => {
    console.log('served');
    response.end(String(add(40, 2)));
}).listen(3000, '127.0.0.1');
""",
}


@pytest.mark.images()
@pytest.mark.parametrize("identity, sdk, files, source, check, serve, built", [
    pytest.param("root", "1.x", C_PROJECT, "add.c", "make check", "make -s server && ./server",
                 {"test", "server"}, id="c"),
    pytest.param("user", "2.x", NODE_PROJECT, "add.js", "node --test", "node server.js", set(),
                 id="node"),
], indirect=["identity"])
def test_fix_serve_commit_diff_and_apply(cowfold, sdk, files, source, check, serve, built):
    project = Project(cowfold, files, name="my project").commit()
    project.write({"NOTES": "uncommitted\n", ".env": "TOKEN=SECRET\n"})
    before = project.tree()
    with SdkClient(cowfold, sdk, "--project", project, "--default-image", "host",
                   "--allow-apply") as agent:
        assert agent.call("read_file", path="NOTES")["content"] == "uncommitted\n"
        agent.refuse("read_file", path=".env")
        failing = agent.call("execute_command", command=check)
        assert failing["exitCode"] != 0 and "ssert" in failing["stdout"] + failing["stderr"]

        agent.call("edit_file", path=source, find="a - b", replace="a + b")
        agent.sh(check)
        url = agent.call("start_process", name="dev", command=serve, port=3000)["url"]
        assert urllib.request.urlopen(url, timeout=30).read() == b"42"
        assert "served" in agent.call("process_logs", name="dev")["output"]

        assert agent.call("git_commit", message="Fix the sum")["success"]
        assert [commit["message"] for commit in agent.call("git_log")["commits"]] == \
            ["Fix the sum", "first"]
        assert agent.sh("git show --name-status --format=") == f"A\tNOTES\nM\t{source}\n"

        listed = agent.call("list_changes", patch=True)
        assert {change["path"]: change["kind"] for change in listed["changes"]} == \
            {source: "modified", **dict.fromkeys(built, "added")}
        assert "+    return a + b;" in listed["patch"]
        project.sh("git apply --check", input=listed["patch"].encode())
        assert project.tree() == before

        assert agent.call("apply_changes", paths=[source]) == {"applied": [source], "refused": []}
        agent.call("stop_process", name="dev")
    mode, old = before[source]
    assert project.tree() == {**before, source: (mode, old.replace(b"a - b", b"a + b"))}
