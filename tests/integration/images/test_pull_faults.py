"""Pulls that meet trouble or company: retries, cut connections, kills, full disks, other pulls."""

import email.utils
import os
import random
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import as_identity, linux, wait_until
from harness.archives import busybox_layer, file, layer, oci_archive
from harness.pulling import NOISE, blob_of, names, refused, stored, top_layer
from harness.registry import Reply
from harness.session import BUILD

pytest_plugins = ["harness.pulling"]
pytestmark = pytest.mark.images()


class Gate:
    """Sends half of a layer, and the rest once opened."""

    def __init__(self, site, data=NOISE):
        self.site, self.reached, self.opened = site, threading.Event(), threading.Event()
        site.on_layer(self.answer, data)
        site.callback(self.opened.set)

    def answer(self, request):
        def pieces(body):
            yield body[:len(body) // 2]
            self.reached.set()
            self.opened.wait()
            yield body[len(body) // 2:]

        reply = self.site.forward(request)
        return Reply(reply.status, pieces(reply.body), reply.headers)

    def wait(self):
        wait_until(self.reached.is_set, "the layer is asked for")


def test_passing_failures_are_retried(cowfold, site):
    failures = [Reply(status, headers={"Retry-After": "0"}) for status in (408, 429, 500, 503)]
    failures.append(None)
    site.front.answer = lambda request: failures.pop() if failures else site.forward(request)
    cowfold("image", "pull", site.app)
    assert not failures


@pytest.mark.parametrize("after", [
    lambda: "1", lambda: email.utils.formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_honoured(cowfold, site, after):
    def answer(request):
        times.append(time.monotonic())
        return site.forward(request) if times[1:] else Reply(429, headers={"Retry-After": after()})

    times = []
    site.on_layer(answer)
    cowfold("image", "pull", site.app)
    assert times[1] - times[0] > 0.95


def test_a_rate_limit_that_lasts(cowfold, site):
    for after, tries in [("0", 6), ("21600", 1)]:
        site.front.requests.clear()
        site.front.answer = lambda request: Reply(429, headers={"Retry-After": after})
        stderr = refused(cowfold, "image", "pull", site.app)
        assert "rate limit" in stderr and len(site.front.requests) == tries
    assert "Wait 21600 seconds" in stderr


@pytest.mark.parametrize("ranges", ["honoured", "ignored", "wrong", "refused"])
def test_a_cut_download_resumes(cowfold, site, ranges):
    def answer(request):
        wanted = request.headers["Range"]
        asked.append(wanted)
        if wanted and ranges == "refused":
            return Reply(416)
        if wanted and ranges != "honoured":
            request.headers.replace_header("Range", "bytes=7-" if ranges == "wrong" else "")
        reply = site.forward(request)
        if len(asked) == 1 or ranges == "honoured":
            reply.body = reply.body[:90_000]
        return reply

    asked = []
    site.on_layer(answer)
    cowfold("image", "pull", site.app)
    assert (top_layer(cowfold, site.app) / "noise").read_bytes() in NOISE
    assert asked == {"honoured": [None, *(f"bytes={n * 90_000}-" for n in range(1, 7))],
                     "ignored": [None, "bytes=90000-"]}.get(ranges, [None, "bytes=90000-", None])


def test_layers_download_together_and_unpack_as_they_come(cowfold, site):
    first = layer(file("early"), file("noise", random.Random(1).randbytes(2 << 20)))
    site.registry.push("app:1", [first, NOISE, layer(file("last")), NOISE])
    gate = Gate(site, first)
    pull = cowfold.spawn("image", "pull", site.app)
    wait_until(lambda: site.front.asked(blob_of(layer(file("last")))), "the last layer is fetched")
    wait_until(lambda: any(cowfold.store.glob("tmp/*/*/early")), "the first is being unpacked")
    assert names(cowfold) == [] and not any(cowfold.store.glob("layers/*"))
    gate.opened.set()
    assert pull.wait(20) == 0
    assert len(site.front.asked(blob_of(NOISE))) == 1


def test_concurrent_pulls_share_the_work(cowfold, site):
    site.registry.push("app:2", [NOISE, layer(file("more"))])
    gate = Gate(site)
    pulls = [cowfold.spawn("image", "pull", site.app)]
    gate.wait()
    pulls += [cowfold.spawn("image", "pull", site.app[:-1] + tag) for tag in "112"]
    for pull in pulls[1:]:
        assert b"Waiting for another pull" in pull.stderr.readline()
    prune = cowfold.spawn("image", "prune")
    assert b"waiting for a pull" in prune.stderr.readline()
    gate.opened.set()
    assert [process.wait(20) for process in (*pulls, prune)] == [0] * 5
    assert len(site.front.asked(blob_of(NOISE))) == len(site.front.asked("/manifests/1")) == 1
    assert len(list(cowfold.store.glob("layers/*"))) == 2


@as_identity("root", "user")
def test_a_killed_pull_leaves_no_half_image(cowfold, site, machine):
    for victims in ("cowfold", "cowfold-image", None):
        gate = Gate(site)
        pull = cowfold.spawn("image", "pull", site.app)
        gate.wait()
        for process in machine.processes(victims):
            if process.comm.startswith("cowfold") and Path(f"/proc/{process.pid}").exists():
                os.kill(process.pid, signal.SIGKILL)
        assert pull.wait(20) != 0
        wait_until(lambda: not machine.processes("cowfold-image"), "the helper ends")
        assert all(path.startswith("tmp/") for path in stored(cowfold))
        gate.opened.set()
    cowfold("image", "pull", site.app)
    assert [path.split("/")[0] for path in stored(cowfold)] == ["blobs", "images", "layers"]


def test_a_kill_at_each_step_of_storing(cowfold, tmp_path):
    """strace kills the helper at its Nth rename or sync, for each N until there are no more."""
    archive = oci_archive(tmp_path / "a.tar", [layer(file("a", "1")), layer(file("b", "2"))])
    traced = cowfold.argv
    for call in ("renameat2", "fsync"):
        for count in range(1, 20):
            cowfold("image", "prune", "--all")
            cowfold.argv = lambda *args: [
                "strace", "-fo", tmp_path / "trace", "-e", "trace=syncfs,fsync,/^rename",
                "-e", f"inject={call}:signal=KILL:when={count}", *traced(*args)]
            code = cowfold("image", "import", archive, "app", expect=None,
                           env={"LSAN_OPTIONS": "detect_leaks=0"}).code
            cowfold.argv = traced
            if not names(cowfold):
                cowfold("image", "import", archive, "app")
            layers = cowfold("image", "inspect", "app").json()["layers"]
            assert [os.listdir(cowfold.store / path) for path in layers] == [["a"], ["b"]]
            if code == 0:
                break
        assert code == 0 and count > 2
    trace = (tmp_path / "trace").read_text()
    assert trace.index("syncfs(") < trace.index("RENAME_NOREPLACE") < trace.index('"images/')


def test_a_full_disk(cowfold, site):
    cowfold.store.mkdir()
    linux.mount("tmpfs", cowfold.store, "tmpfs", options="size=64k")
    try:
        for size in ("64k", "900k"):  # too small for the download, then for its files
            linux.mount("", cowfold.store, flags=32, options=f"size={size}")
            assert "No space left" in refused(cowfold, "image", "pull", site.app)
        linux.mount("", cowfold.store, flags=32, options="size=4m")
        cowfold("image", "pull", site.app)
    finally:
        linux.call("umount2", os.fsencode(cowfold.store), 2)


def with_windows(*logs):
    """Packs layers with zstd, each with the next of these windows."""
    logs = iter(logs)
    return "zstd", lambda data: subprocess.check_output(
        ["zstd", "-qc1", f"--long={next(logs)}"], input=data)


@pytest.mark.parametrize("sizes, windows", [([96], ()), ([18, 17, 34], (24, 24, 25, 20))],
                         ids=["plain", "zstd"])
def test_memory_does_not_grow_with_a_layer(cowfold, site, machine, sizes, windows):
    site.registry.push("app:1", [*(layer(file("big", bytes(size << 20))) for size in sizes), NOISE],
                       compress=windows and with_windows(*windows))
    held = threading.Event()
    site.front.answer = lambda request: (
        reply := site.forward(request), not 600_000 < len(reply.body) < 700_000 or held.wait())[0]
    pull = cowfold.spawn("image", "pull", site.app)
    wait_until(lambda: len([*cowfold.store.glob("tmp/*/" + "?" * 64)]) == len(sizes),
               "the large layers are unpacked")
    used = sum(linux.peak_memory(helper.pid) for helper in machine.processes("cowfold-image"))
    held.set()
    assert pull.wait(20) == 0
    # A sanitizer keeps the windows that have been freed.
    assert 0 < used < (64 << 20) + ((256 if windows else 64) << 20) * (BUILD.name == "sanitize")


def test_a_pull_outlives_its_call_and_the_retry_joins_it(cowfold, site):
    site.registry.push("app:1", [busybox_layer(), NOISE])
    gate = Gate(site)
    server = cowfold.mcp("--allow-image", site.front.address, "--network", "none")
    first = server.begin("create_sandbox", image=site.app)
    gate.wait()
    assert "result" in server.request("ping")
    server.cancel(first)
    retry = server.send("tools/call", {"name": "create_sandbox", "arguments": {"image": site.app},
                                       "_meta": {"progressToken": "p"}})
    progress = server.take(lambda message: message.get("method") == "notifications/progress")
    assert progress["params"]["progressToken"] == "p"
    gate.opened.set()
    assert not server.reply(retry)["result"].get("isError")
    assert server.sh("wc -c </noise") == "600000\n"
    assert len(site.front.asked(blob_of(NOISE))) == 1


def test_the_default_image_does_not_wait_for_a_silent_registry(cowfold):
    with socket.create_server(("127.0.0.1", 5000)):
        server = cowfold.mcp("--default-image", "127.0.0.1:5000/app", "--network", "none")
        created = server.result(server.begin("create_sandbox"), timeout=10)
    assert created["image"] == "host" and "127.0.0.1:5000" in str(created["warnings"])


def test_a_call_pulls_from_public_addresses_only(cowfold, site, machine):
    site.registry.push("app:1", [busybox_layer()])
    public = site.serve_public(site.forward, "registry.example.com")
    inner = site.serve_public(site.forward, "inner.example.com", address="127.0.0.2")
    options = [*public.trust, *inner.trust]
    server = cowfold.mcp(*options)
    assert "--allow-image" in server.refuse("create_sandbox", image=site.app)["hint"]
    refusal = server.refuse("create_sandbox", image="inner.example.com/app:1")
    assert "not a public address" in refusal["message"]
    for reply in (Reply(307, headers={"Location": "https://inner.example.com/v2/"}), Reply(
            401, headers={"WWW-Authenticate": f'Bearer realm="http://{site.front.address}/"'})):
        public.answer = lambda request: reply
        refusal = server.refuse("create_sandbox", image="registry.example.com/app:1")
        assert "not a public address" in refusal["message"]
    proxied = cowfold.mcp(*options, "--proxy", f"http://{site.front.address}")
    refusal = proxied.refuse("create_sandbox", image="inner.example.com/app:1")
    assert "not a public address" in refusal["message"]
    assert not inner.requests and not site.front.requests
    public.answer = site.forward
    server.create(image="registry.example.com/app:1")
    cowfold.mcp(*options, "--allow-image", "inner.example.com").create(
        image="inner.example.com/app:1")
