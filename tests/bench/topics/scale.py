"""Each operation at one size and at ten times that: what grows faster than its job shows above 10.

A subject is a function that works at a given size on a new store, and names what is to be counted:

    with trial("import"):
        trial.cowfold("image", "import", archive, "app")
"""

import contextlib
import os
import subprocess
import sys
import time
from typing import Callable, Iterator

from harness import crowds, wait_until
from harness.archives import busybox_layer, directory, file, layer, oci_archive
from harness.building import write_context
from harness.identity import IDENTITIES
from harness.internet import SERVER, Internet
from harness.registry import GZIP, Registry
from harness.runner import Cowfold
from measure import Bench, figure

COLUMNS = "CPU ms", "peak MB", "held MB"


class Trial:
    """`figures` has the COLUMNS of each operation."""

    def __init__(self, cowfold: Cowfold, registry: Registry, internet: Internet) -> None:
        self.cowfold, self.registry, self.internet = cowfold, registry, internet
        self.figures: dict[str, tuple[float, float, float]] = {}

    @contextlib.contextmanager
    def __call__(self, operation: str) -> Iterator[None]:
        machine, plain = self.cowfold.machine, self.cowfold.argv
        peaks = machine.dir / "peaks"
        peaks.write_text("0\n")
        self.cowfold.argv = lambda *args: ["/usr/bin/time", "-qaf%M", "-o", peaks, *plain(*args)]
        before = machine.cgroups.cpu_seconds()
        try:
            yield
        finally:
            self.cowfold.argv = plain
        self.figures[operation] = ((machine.cgroups.cpu_seconds() - before) * 1000,
                                   max(map(int, peaks.read_text().split())) / 1000,
                                   crowds.held_memory(machine) / 1e6)


def layers(trial: Trial, count: int) -> None:
    """Each has the same directories, as a build's have, and one of its own."""
    cowfold, salt = trial.cowfold, os.urandom(4).hex()
    image = f"{trial.registry.address}/{salt}"
    archive = oci_archive(cowfold.home / "layers.tar", compress=GZIP, layers=[busybox_layer(), *(
        layer(*map(directory, ["etc", "usr", "usr/share", f"usr/share/{number}"]),
              file(f"etc/{number}", salt), file(f"usr/share/{number}/file", salt))
        for number in range(count - 1))])
    with trial("import"):
        cowfold("image", "import", archive, image)
    with trial("import again"):
        cowfold("image", "import", archive, image)
    with trial("run"):
        cowfold("run", image, "true")
    with trial("export"):
        cowfold("image", "export", image, "-")
    with trial("push"):
        cowfold("image", "push", image, timeout=120)
    with trial("remove"):
        cowfold("image", "rm", image)
    with trial("pull"):
        cowfold("image", "pull", image)


def images(trial: Trial, count: int) -> None:
    """What is done to one image should not depend on how many others there are."""
    cowfold = trial.cowfold
    cowfold.load_images("busybox")
    archives = [oci_archive(cowfold.home / f"{number}.tar", [layer(file("a", str(number)))])
                for number in range(count)]
    with trial("import each"):
        for archive in archives:
            cowfold("image", "import", archive, f"app:{archive.stem}")
    with trial("run one"):
        cowfold("run", "busybox", "true")
    with trial("save all"):
        cowfold("image", "save", "-o", "all.tar", *(f"app:{number}" for number in range(count)))
    with trial("remove all"):
        cowfold("image", "rm", *(f"app:{number}" for number in range(count)))
    with trial("load all"):
        cowfold("image", "load", "-i", "all.tar")


def snapshots(trial: Trial, count: int) -> None:
    cowfold = trial.cowfold
    cowfold.load_images("busybox")
    cowfold.create("--name", "box")
    with trial("write 100 files and save, in a chain"):
        for number in range(count):
            cowfold.exec("box", f"mkdir /{number}; cd /{number}; touch $(seq 100)")
            cowfold("snapshot", "create", "box", f"s{number}")
    with trial("fork the last"):
        cowfold("run", f"snapshot:s{count - 1}", "true")
    with trial("export the last"):
        cowfold("image", "export", f"snapshot:s{count - 1}", "-")
    with trial("restore the first"):
        cowfold("snapshot", "restore", "box", "s0")
    cowfold("rm", "box")
    with trial("remove all"):
        cowfold("snapshot", "rm", *(f"s{number}" for number in range(count)), timeout=120)


def log_lines(trial: Trial, count: int) -> None:
    cowfold = trial.cowfold
    cowfold.load_images("busybox")
    with trial("write and follow"):
        cowfold("run", "-d", "--name", "box", "busybox", "seq", count)
        assert cowfold("logs", "--follow", "box").raw.count(b"\n") == count
    with trial("logs"):
        cowfold("logs", "box")
    with trial("logs --tail 10"):
        cowfold("logs", "--tail", "10", "box")


def hold_connections(trial: Trial, direction: str, start: Callable[[], subprocess.Popen],
                     are_closed: Callable[[], bool]) -> None:
    with trial(f"{direction}, open after 200 KiB each way"):
        client = start()
        assert client.stdout.readline(), client.communicate()
        time.sleep(0.2)  # after which a connection counts as idle
    with trial(f"{direction}, closed again"):
        client.communicate(b"\n")
        wait_until(are_closed, "the connections are closed")


def connections(trial: Trial, count: int) -> None:
    cowfold = trial.cowfold
    box = cowfold.create("-p", "8000:8000", image="host")

    def has_few_files(comm: str) -> Callable[[], bool]:
        return lambda: all(len(os.listdir(f"/proc/{process.pid}/fd")) < 40
                           for process in cowfold.machine.processes(comm))

    server = cowfold.spawn("exec", box, "python3", "-c", crowds.SERVER)
    server.stdout.readline()
    hold_connections(trial, "inward", lambda: subprocess.Popen(
        [sys.executable, "-c", crowds.CLIENT, "127.0.0.1", "8000", str(2 * count)],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE), has_few_files("cowfold-keeper"))
    hold_connections(trial, "outward", lambda: cowfold.spawn(
        "exec", "-i", box, "python3", "-c", crowds.CLIENT, SERVER, 7, count),
        has_few_files("cowfold-gateway"))


def members(trial: Trial, count: int) -> None:
    cowfold = trial.cowfold
    cowfold.load_images("busybox")
    cowfold("network", "create", "net")
    names = [f"m{number}" for number in range(count)]
    with trial("join"):
        for name in names:
            cowfold.create("--name", name, "--network", "net")
    with trial("look each up"):
        cowfold.exec("m0", f"for m in {' '.join(names)}; do nslookup -type=a $m || exit; done")
    with trial("inspect"):
        cowfold("network", "inspect", "net")
    with trial("leave"):
        cowfold("rm", *names, timeout=120)


def rules(trial: Trial, count: int) -> None:
    cowfold = trial.cowfold
    cowfold.load_images("busybox")
    allow = [f"--allow=host{number}.example.test" for number in range(count)]
    with trial("create"):
        box = cowfold.create(*allow, "--allow=example.test")
    with trial("20 requests"):
        cowfold.exec(box, "for i in $(seq 20); do wget -qO- http://example.test || exit; done")
    with trial("add as many"):
        cowfold("update", *(f"{rule}:8080" for rule in allow), box)


def build_twice(trial: Trial, kind: str, steps: str, files: int = 0) -> None:
    context = write_context(trial.cowfold, f"FROM busybox\n{steps}", name=kind.split()[0],
                            files={f"f{number}": f"{kind} {number}" for number in range(files)})
    for state in "cold", "cached":
        with trial(f"{kind}, {state}"):
            trial.cowfold("build", "-t", "made", context, timeout=120)


def build_steps(trial: Trial, count: int) -> None:
    trial.cowfold.load_images("busybox")
    numbers = range(count)
    build_twice(trial, "RUN", "".join(f"RUN echo >/etc/{n}\n" for n in numbers))
    build_twice(trial, "COPY", "".join(f"COPY f{n} /etc/\n" for n in numbers), count)
    build_twice(trial, "stages", "".join(
        f"FROM busybox\nCOPY --from={n} /bin/busybox /{n}\n" for n in numbers))


def build_words(trial: Trial, count: int) -> None:
    trial.cowfold.load_images("busybox")
    numbers = range(count)
    build_twice(trial, "ENV and LABEL", "".join(
        f"ENV V{n}=$PATH\nLABEL l{n}=$V{n}\n" for n in numbers))
    build_twice(trial, "sources of a COPY", f"COPY {' '.join(f'f{n}' for n in numbers)} /etc/\n",
                count)


SUBJECTS = {layers: 48, images: 20, snapshots: 30, log_lines: 200_000, connections: 40, members: 15,
            rules: 200, build_steps: 20, build_words: 200}


def report(title: str, small: Trial, large: Trial) -> None:
    print(f"\n{title:<46}" + "".join(f"{column:>17}{'ratio':>7}" for column in COLUMNS))
    for operation, figures in small.figures.items():
        print(f"  {operation:<44}" + "".join(
            f"{figure(less):>9}{figure(more):>8}{figure(more / less):>7}" if less and more
            else " " * 24 for less, more in zip(figures, large.figures[operation])).rstrip(),
            flush=True)


def run(bench: Bench) -> None:
    registry = bench.enter_context(Registry(bench.machine))
    internet = bench.enter_context(Internet(bench.machine))
    internet.web("example.test")
    internet.tcp(crowds.echo_burst, 7)

    def attempt(subject: Callable[[Trial, int], None], identity: str, size: int) -> Trial:
        store = bench.machine.dir / "home" / IDENTITIES[identity].login / os.urandom(4).hex()
        with Cowfold(bench.machine, IDENTITIES[identity], store) as cowfold:
            trial = Trial(cowfold, registry, internet)
            subject(trial, size)
        return trial

    print("\nThe CPU is that of all processes. The peak is of the largest process that a command\n"
          "waits for. Held is what keepers, inits and gateways have afterwards.")
    for subject, size in SUBJECTS.items():
        for identity in ["root"] if bench.quick else ["root", "user"]:
            things = subject.__name__.replace("_", " ")
            report(f"{size:,} and {10 * size:,} {things}, as {identity}",
                   attempt(subject, identity, size), attempt(subject, identity, 10 * size))
