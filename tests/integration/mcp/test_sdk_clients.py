"""The whole workflow of an agent, through both official SDK clients."""

import pytest

from harness import as_identity
from harness.sdk import SdkClient, every_sdk


def use_files_and_commands(client, sandbox):
    source = "print('héllo', 6 * 7)\n"
    written = client.call("write_file", sandboxId=sandbox, path="src/a.py", content=source)
    assert written["bytesWritten"] == len(source.encode())
    assert client.sh("python3 src/a.py | tee out.txt", sandboxId=sandbox) == "héllo 42\n"
    assert client.call("read_file", sandboxId=sandbox, path="out.txt")["content"] == "héllo 42\n"

    slow = client.call("execute_command", sandboxId=sandbox, command="echo begun; sleep 60",
                       timeoutMs=500)
    assert (slow["timedOut"], slow["exitCode"], slow["stdout"]) == (True, 124, "begun\n")

    refusal = client.refuse("read_file", sandboxId=sandbox, path="../etc/passwd")
    assert "workspace" in refusal["message"] + refusal["hint"]


def use_git(client, sandbox):
    assert client.call("git_init", sandboxId=sandbox)["initialized"] is True
    assert "out.txt" in client.call("git_status", sandboxId=sandbox)["status"]
    assert client.call("git_commit", sandboxId=sandbox, message="First")["success"] is True
    client.call("write_file", sandboxId=sandbox, path="out.txt", content="changed\n")
    assert "+changed" in client.call("git_diff", sandboxId=sandbox)["diff"]
    (commit,) = client.call("git_log", sandboxId=sandbox)["commits"]
    assert commit["message"] == "First" and "AI Agent" in commit["author"]


@every_sdk
@as_identity("user")
@pytest.mark.images("debian")
def test_workflow(cowfold, sdk):
    with SdkClient(cowfold, sdk) as client:
        assert client.invoke("getServerVersion")["name"] == "cowfold"
        if sdk == "2.x":
            assert client.invoke("getNegotiatedProtocolVersion") == "2026-07-28"
        else:
            assert client.invoke("ping") == {}
        sandbox = client.create(image="debian")
        (listed,) = client.call("list_sandboxes")["activeSandboxes"]
        assert listed["sandboxId"] == sandbox
        use_files_and_commands(client, sandbox)
        use_git(client, sandbox)
        assert client.call("destroy_sandbox", sandboxId=sandbox)["success"] is True
        assert client.call("list_sandboxes")["activeSandboxes"] == []


@every_sdk
def test_closing_the_client_removes_its_sandboxes(cowfold, sdk):
    with SdkClient(cowfold, sdk, "--default-image", "busybox") as client:
        client.sh("sleep 60 &")
        assert cowfold.sandbox_dirs()
    cowfold.wait_until_clean()
