"""Eight servers on one store make, use and destroy sandboxes, and do not grow."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_until

CYCLES, SERVERS, WARM_UP = 10000, 8, 5
SLACK = 64  # KiB: over a full run, less than 64 bytes for each cycle


def call(server, tool, **arguments):
    """Without the harness's check of each schema, which would take most of the time."""
    result = server.request("tools/call", {"name": tool, "arguments": arguments})["result"]
    assert not result.get("isError"), result
    return result["structuredContent"]


def cycle(server, times):
    for number in range(times):
        sandbox = call(server, "create_sandbox")["sandboxId"]
        ran = call(server, "execute_command", sandboxId=sandbox,
                   command=f"ls; echo {number} >note; cat note /etc/hostname")
        assert ran["exitCode"] == 0 and sandbox.startswith(ran["stdout"].split()[1])
        assert ran["stdout"].split()[0] == str(number)
        assert call(server, "destroy_sandbox", sandboxId=sandbox)["success"]


def held(server):
    """Returns its private memory in KiB, its mappings and its descriptors."""
    proc = Path(f"/proc/{server.process.pid}")
    return (int(re.search(r"RssAnon:\s+(\d+)", (proc / "status").read_text())[1]),
            len((proc / "maps").read_text().splitlines()), len(os.listdir(proc / "fd")))


@pytest.mark.quick
def test_soak(cowfold, machine, share, count):
    servers = [cowfold.mcp("--default-image", "busybox") for _ in range(SERVERS)]
    each = share.scale(CYCLES // SERVERS)

    def work(times):
        with ThreadPoolExecutor(SERVERS) as threads:
            list(threads.map(cycle, servers, [times] * SERVERS))
        wait_until(lambda: len(machine.processes()) == SERVERS, "the keepers have gone")
        wait_until(lambda: not any(machine.zombies(server.process.pid) for server in servers),
                   "the keepers are reaped")
        assert not cowfold.sandbox_dirs() and not machine.sandbox_cgroups()
        return [held(server) for server in servers]

    before, after = work(WARM_UP), work(each)
    growth = max(now[0] - then[0] for then, now in zip(before, after))
    count("soak: cycles", each * SERVERS)
    count("soak: KiB that a server grew by, at most", growth)
    assert growth <= SLACK and [row[1:] for row in after] == [row[1:] for row in before]
    assert [server.stderr() for server in servers] == [""] * SERVERS
