"""The work of an operation grows no faster than its job. These count calls, links and bytes."""

import contextlib
import os
import re
import resource
import socket

import pytest

from harness import crowds, wait_until
from harness.archives import (busybox_layer, directory, file, layer, oci_archive, opaque, symlink,
                              whiteout)
from harness.building import build
from harness.internet import SERVER
from harness.session import BUILD
from harness.tracing import calls_of, traced

pytest_plugins = ["harness.network"]

MIB = 1 << 20
SANITIZED = BUILD.name == "sanitize"


@pytest.mark.images()
def test_a_layer_does_not_ask_each_of_those_beneath_it(cowfold, tmp_path):
    archive = oci_archive(tmp_path / "a.tar", [
        layer(*map(directory, ["usr", "usr/share", f"usr/share/{number}"]),
              file(f"usr/share/{number}/implied/file")) for number in range(40)])
    trace = calls_of(cowfold, "openat,/stat", "image", "import", archive, "app")
    assert 40 <= trace.count('"usr') < 40 * 10


@pytest.mark.parametrize("ballast", [0, 2200], ids=["indexed", "past-the-limit"])
@pytest.mark.images()
def test_what_is_known_of_lower_layers_stays_true(cowfold, tmp_path, ballast):
    deep = "/".join(["d" * 250] * 15)
    crowd = layer(*(directory(f"{deep}/{number}") for number in range(ballast)))
    cowfold("image", "import", oci_archive(tmp_path / "a.tar", [
        busybox_layer(), crowd, crowd,
        layer(directory("a/real", 0o711), symlink("a/link", "real"), file("a/old"), file("b/old")),
        layer(file("a/link/one"), whiteout("a/old"), symlink("b/link", "/a/real")),
        layer(opaque("b"), file("a/link/two")),
        layer(file("b/link/three"), whiteout("a/real/one"))]), "app")
    assert cowfold.sh("find /a /b | sort; stat -c %a /a/real", image="app").split() == [
        "/a", "/a/link", "/a/real", "/a/real/two", "/b", "/b/link", "/b/link/three", "711"]


def test_a_chain_of_snapshots_links_a_large_generation_seldom(cowfold, server):
    server.call("snapshot_sandbox")
    server.sh("mkdir large; cd large; touch $(seq 2000); ln 1 also")
    for number in range(32):
        image = server.call("snapshot_sandbox")["image"]
        server.sh(f"echo {number} >last; touch small{number}")
    assert len(list(cowfold.store.glob("sealed/*/upper/workspace/large/2"))) == 1
    cowfold("image", "export", image, "a.tar")
    cowfold("image", "import", "a.tar", "app")
    for each in image, "app":
        assert cowfold.sh("cd /workspace; cat last; ls small* large/* | wc -l; stat -c %h large/1",
                          image=each).split() == ["30", "2032", "2"]


def test_snapshots_do_not_read_each_others_records(cowfold):
    def all_are_durable() -> bool:
        return all(row["durable"] for row in cowfold("snapshot", "ls", "--json").json())

    box, names = cowfold.create(), [f"s{number}" for number in range(10)]
    for name in names:
        cowfold("snapshot", "create", box, name)
    wait_until(all_are_durable, "they are on the disk")
    with traced(cowfold.machine, "openat") as trace:
        cowfold("snapshot", "create", box, "new")
        wait_until(all_are_durable, "it is on the disk")
    assert set(re.findall(r'"snapshots/(\w+)"', trace.read_text())) == {"new"}
    cowfold("rm", box)
    trace = calls_of(cowfold, "openat", "snapshot", "rm", *names, "new")
    assert trace.count('"snapshots/') < 3 * len(names)
    wait_until(lambda: not os.listdir(cowfold.store / "sealed"), "their files have gone")


@pytest.mark.parametrize("command", ["rm", "gc --label one=all"])
def test_removed_sandboxes_do_not_read_each_others_records(cowfold, command):
    names = [f"b{number}" for number in range(16)]
    for name in names:
        cowfold.create("--name", name, "--label", "one=all")
        cowfold("snapshot", "create", name, name)
    cowfold("snapshot", "rm", *names)
    cowfold("stop", *names)
    wait_until(lambda: not cowfold.machine.processes("cowfold-keeper"), "no keeper is left")
    trace = calls_of(cowfold, "openat", *command.split(), *(names if command == "rm" else []))
    assert len(names) <= trace.count('/record"') < 7 * len(names)
    assert not os.listdir(cowfold.store / "sealed")


def test_volumes_do_not_read_each_others_labels(cowfold):
    for number in range(10):
        cowfold("volume", "create", f"v{number}")
    assert calls_of(cowfold, "openat", "volume", "prune", "-a").count('"volumes/') <= 20
    assert cowfold("volume", "ls", "-q").stdout == ""


@pytest.mark.parametrize("size", [300_000, 17 * MIB])
def test_a_tail_reads_only_the_end_of_a_log(cowfold, size):
    cowfold("run", "-d", "--name", "box", "busybox", "sh", "-c",
            f"head -c {size} /dev/zero; echo; seq 30000; echo; printf end")
    cowfold("wait", "box")
    lines = cowfold("logs", "box").raw.splitlines(keepends=True)
    for count in 0, 1, 2, 3, 11_000, 30_002, 30_003, 40_000:
        assert cowfold("logs", "--tail", count, "box").raw == b"".join(lines[::-1][:count][::-1])
    trace = calls_of(cowfold, "pread64", "logs", "--tail", "3", "box")
    assert 0 < sum(map(int, re.findall(r"= (\d+)$", trace, re.M))) < 200_000


def test_idle_connections_hold_little_memory(cowfold, internet, machine):
    internet.tcp(crowds.echo_burst, 7)
    client = cowfold.spawn("run", "-i", "host", "python3", "-c", crowds.CLIENT, SERVER, 7, 100)
    assert client.stdout.readline()
    # They have carried 40 MiB. A sanitizer's own memory hides that.
    wait_until(lambda: SANITIZED or crowds.held_memory(machine) < 16 * MIB, "the buffers have gone")
    client.communicate(b"\n")
    assert client.returncode == 0


def test_idle_visitors_are_not_polled_for_and_still_wake(cowfold):
    def echo(peer: socket.socket) -> None:
        peer.sendall(burst := os.urandom(crowds.BURST))
        assert peer.recv(len(burst), socket.MSG_WAITALL) == burst

    def fewest_polled(peer: socket.socket) -> int:
        with traced(cowfold.machine, "/poll") as trace:
            for _ in range(20):
                echo(peer)
        return min(map(int, re.findall(r"\bp?poll\(.*\], (\d+), ", trace.read_text())))

    box = cowfold.create("-p", "8000:8000", image="host")
    assert cowfold.spawn("exec", box, "python3", "-c", crowds.SERVER).stdout.readline()
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(socket.create_connection(("127.0.0.1", 8000)))
                 for _ in range(100)]
        for peer in peers + 40 * peers[:1]:
            echo(peer)
        # Each also wakes once by itself, to give back its buffers, and is then polled for a while.
        wait_until(lambda: fewest_polled(peers[0]) < 50, "the idle ones are left out of a poll")
        for peer in peers[1:50]:
            echo(peer)
        cowfold("rm", box)
        for peer in peers[50:]:
            with contextlib.suppress(ConnectionResetError):
                assert peer.recv(1) == b""


def test_a_lookup_asks_for_the_lock_of_one_member(cowfold):
    cowfold("network", "create", "net")
    for number in range(6):
        cowfold.create("--name", f"m{number}", "--network", "net")
    cowfold.exec("m0", "nslookup -type=a m1")
    with traced(cowfold.machine, "fcntl", comm="cowfold-gateway") as trace:
        cowfold.exec("m0", "nslookup -type=a m5")
    assert trace.read_text().count("F_OFD_GETLK") == 1


def test_planning_takes_no_time_for_each_variable_at_each_step(cowfold):
    def seconds(count: int) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        build(cowfold, "FROM busybox\n" + "".join(f"ENV V{n}=$PATH\n" for n in range(count)))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    assert seconds(2000) < 40 * seconds(200)
