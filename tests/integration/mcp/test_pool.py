"""mcp --pool."""

from harness import wait_until


def ready_ids(cowfold, count):
    def running():
        rows = [row for row in cowfold("ls", "--json").json() if row["status"] == "running"]
        return len(rows) == count and {row["sandboxId"] for row in rows}

    return wait_until(running, f"there are {count} sandboxes")


def test_ready_sandboxes_are_hidden_handed_out_once_and_replaced(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--pool", "2")
    ready = ready_ids(cowfold, 2)
    wait_until(lambda: not server.call("list_sandboxes")["activeSandboxes"], "both are pooled")
    assert "no sandbox" in server.refuse("destroy_sandbox", sandboxId=min(ready))["message"]

    first = server.call("create_sandbox")
    assert first["sandboxId"] in ready and all(first["enforced"].values())
    server.sh("touch used")
    server.call("destroy_sandbox", sandboxId=first["sandboxId"])
    assert first["sandboxId"] not in ready_ids(cowfold, 2)
    assert server.sh("ls") == ""
    server.close()
    cowfold.wait_until_clean()


def test_a_call_that_asks_for_anything_else_gets_a_new_one(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--pool", "1")
    ready = ready_ids(cowfold, 1)
    for arguments in ({"env": {"A": "1"}}, {"image": "host"}, {"network": "none"}, {"name": "n"}):
        assert server.create(**arguments) not in ready


def test_one_that_was_removed_is_passed_over(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--pool", "1")
    cowfold("rm", *ready_ids(cowfold, 1))
    assert server.sh("echo alive") == "alive\n"


def test_options_that_an_early_start_would_falsify_are_refused(cowfold):
    assert "--ttl" in cowfold.refuse("mcp", "--pool", "1", "--ttl", "1m", expect=2)
