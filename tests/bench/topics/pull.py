"""A cold pull of the Debian image from a registry on loopback, beside Docker and plain tar."""

import contextlib
import gzip
import os
import subprocess
import tarfile
import time
from typing import Callable

from harness import linux
from harness.engine import Engine
from harness.registry import Registry
from harness.runner import Cowfold
from harness.session import remove_tree
from measure import Bench, command, spawn, timed, wait

Contender = Callable[[], float]


def zstd(*options: str) -> tuple[str, Callable[[bytes], bytes]]:
    return "zstd", lambda data: subprocess.check_output(["zstd", "-qc", *options], input=data)


def cold(work: Contender, remove: Callable[[], object]) -> Contender:
    def contender() -> float:
        os.sync()
        sample = work()
        remove()
        return sample
    return contender


def time_pull(bench: Bench, cowfold: Cowfold, image: str) -> float:
    """The child takes the identity before its clock starts, so that no wrapper is timed."""
    pull = command(cowfold.binary, "image", "pull", "--quiet", image, env=cowfold.env)
    note = cowfold.home / "milliseconds"
    bench.run_as(cowfold, lambda: note.write_text(str(pull())))
    return float(note.read_text())


def peak_of_pull(cowfold: Cowfold, image: str) -> float:
    """Adds up the peaks of all its processes, so a page that they share counts for each."""
    pull, peaks = cowfold.spawn("image", "pull", "--quiet", image), {}
    while pull.poll() is None:
        for process in cowfold.machine.processes():
            if process.comm.startswith("cowfold"):
                with contextlib.suppress(OSError, TypeError):
                    peaks[process.pid] = linux.peak_memory(process.pid)
        time.sleep(0.01)
    assert pull.returncode == 0, pull.communicate()
    return sum(peaks.values()) / 1e6


def run(bench: Bench) -> None:
    registry = bench.enter_context(Registry(bench.machine))
    docker = bench.enter_context(Engine(bench.machine))
    root, user = bench.cowfold(), bench.cowfold(identity="user")
    blob, tree = bench.machine.dir / "layer.tar.gz", bench.machine.dir / "tree"
    with tarfile.open(bench.machine.session.archive("debian")) as archive:
        blob.write_bytes(archive.extractfile(max(archive, key=lambda info: info.size)).read())
    plain = gzip.decompress(blob.read_bytes())
    packings = {"gzip": ("gzip", lambda _: blob.read_bytes()), "zstd": zstd(),
                "zstd, with a window of 32 MiB": zstd("--long=25")}
    images = {}
    for number, (name, packing) in enumerate(packings.items()):
        registry.push(f"debian:{number}", [plain], compress=packing)
        images[name] = f"{registry.address}/debian:{number}"

    def untar() -> float:
        tree.mkdir()
        argv = ["/bin/sh", "-ec", 'tar -C "$1" -xzf "$2"; sync -f "$1"', "sh", str(tree), str(blob)]
        return timed(lambda: wait(spawn(argv, root.env), "tar"))

    def pulls(cowfold: Cowfold, image: str) -> Contender:
        return cold(lambda: time_pull(bench, cowfold, image), lambda: cowfold("image", "rm", image))

    image = images["gzip"]
    bench.compare("Cold pull of the Debian image", rounds=7, contenders={
        "cowfold image pull": pulls(root, image),
        "the same, as a user": pulls(user, image),
        "the same as root, with zstd": pulls(root, images["zstd"]),
        "tar -xzf of its layer, and a sync": cold(untar, lambda: remove_tree(tree)),
        "docker pull": cold(command("docker", "--host", docker.host, "pull", "--quiet", image),
                            lambda: docker.request("DELETE", f"/images/{image}")),
    })
    bench.compare("Peak memory of that pull", rounds=1, warmup=0, unit="MB", contenders={
        name: cold(lambda image=image: peak_of_pull(root, image),
                   lambda image=image: root("image", "rm", image))
        for name, image in images.items()})
