"""Building this project on the host image, beside building it outside."""

import shutil
from pathlib import Path

from measure import command

CHECKOUT = Path(__file__).resolve().parents[3]
BUILD = 'cd "$0" && make -s -j"$(nproc)" build/cowfold && rm -r build'


def run(bench):
    cowfold = bench.cowfold()
    source = bench.machine.mkdir("source")
    shutil.copy(CHECKOUT / "Makefile", source)
    for name in ("include", "src"):
        shutil.copytree(CHECKOUT / name, source / name)
    bench.compare("Build cowfold", rounds=5, warmup=0, contenders={
        "cowfold run --project": command(cowfold.binary, "run", "--network", "none", "--project",
                                         source, "host", "sh", "-c", BUILD, "/workspace",
                                         env=cowfold.env),
        "outside": command("sh", "-c", BUILD, source, env=cowfold.env),
    })
