"""Building images, beside Docker's two builders and buildah."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable

from harness import linux
from harness.cgroups import ROOT
from harness.engine import Builder
from measure import Bench, spawn, timed, wait

STEPS = "".join(f"RUN echo {step} >/file{step}\n" for step in range(15))
FILES = 30_000


def write_context(directory: Path, steps: str) -> Path:
    (directory / "Dockerfile").write_text(f"FROM localhost/base\n{steps}")
    return directory


def write_files(directory: Path, salt: str) -> None:
    """Every file differs from the last round's, so that no builder has seen it."""
    for number in range(FILES):
        folder = directory / f"{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.c").write_text(f"int {salt}_{number};\n" * 50)


def builders(bench: Bench) -> dict[str, tuple[list, dict]]:
    """Returns the command and the environment of each, with the base image in its store."""
    archive = bench.machine.session.archive("busybox")
    cowfold = bench.cowfold()
    cowfold("image", "import", archive, "localhost/base")
    if (ROOT / "unified").is_mount():
        # crun refuses a hybrid host. This is the benchmark's private mount namespace.
        linux.call("umount", os.fsencode(ROOT / "unified"))
    docker = bench.enter_context(Builder(bench.machine))
    docker.load(archive, "base")
    docker.request("POST", "/images/base/tag?repo=localhost/base")
    home = bench.machine.mkdir("buildah")
    buildah = [shutil.which("buildah"), "--root", home / "root", "--runroot", home / "run",
               "--storage-driver=overlay", "--cgroup-manager=cgroupfs"]
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    # Squashed, because --layers cannot build on an image that has no history.
    for args in (["from", "--quiet", "--name=base", f"oci-archive:{archive}"],
                 ["commit", "--quiet", "--squash", "--rm", "base", "localhost/base"]):
        subprocess.run([*buildah, *args], env=env, check=True, stdout=subprocess.DEVNULL)
    # The benchmark's own network is the cheapest that it can be given. A later option wins.
    buildah += ["build", "--pull-never", "--network=host", "--runtime=crun",
                "--runtime-flag=cgroup-manager=disabled"]
    return {
        "cowfold build": ([cowfold.binary, "build"], cowfold.env),
        "docker build": ([*docker.client, "build"], docker.env),
        "docker build, the legacy builder":
            ([*docker.client, "build"], {**docker.env, "DOCKER_BUILDKIT": "0"}),
        "buildah build --layers": ([*buildah, "--layers"], env),
        "buildah build (one layer, no cache)": (buildah, env),
    }


def run(bench: Bench) -> None:
    def contenders(context: Path, *options: str, before: Callable[[], None] = os.sync) -> dict:
        def build(argv: list, env: dict) -> float:
            argv = list(map(str, [*argv, "-t", context.name, *options, context]))
            before()
            with open(log, "wb") as output:
                try:
                    return timed(lambda: wait(spawn(argv, env, {2: output.fileno()}), argv))
                except RuntimeError as error:
                    raise RuntimeError(log.read_text()) from error

        return {name: lambda tool=tool: build(*tool) for name, tool in tools.items()}

    def renew_files() -> None:
        write_files(files / "src", f"v{os.urandom(4).hex()}")
        os.sync()

    tools, log = builders(bench), bench.machine.dir / "log"
    steps = write_context(bench.machine.mkdir("steps"), STEPS)
    bench.compare("Build fifteen small RUN steps", contenders(steps, "--no-cache"), rounds=7)
    bench.compare("The same, with --network none",
                  contenders(steps, "--no-cache", "--network=none"), rounds=7)
    cached = contenders(steps)
    del cached["buildah build (one layer, no cache)"]
    bench.compare("Build them again, unchanged", cached, rounds=15)
    files = write_context(bench.machine.mkdir("files"), "COPY src /src\n")
    bench.compare(f"Build a COPY of {FILES:,} files", contenders(files, before=renew_files),
                  rounds=3, warmup=0)
