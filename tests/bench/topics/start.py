"""A whole sandbox for `sh -c true`, from the program's start to its exit."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import linux
from harness.cgroups import ROOT, UNIFIED
from measure import command

WORKLOAD = ["/bin/sh", "-c", "true"]
PODMAN_FILTER = Path("/usr/share/containers/seccomp.json")


def make_rootfs(directory):
    for name in ("bin", "dev", "proc", "sys"):
        (directory / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), directory / "bin/sh")
    return directory


def podman_filter():
    """Returns Podman's default syscall filter for an ordinary container, in the OCI form."""
    profile = json.loads(PODMAN_FILTER.read_text())
    rules = [{"names": rule["names"], "action": rule["action"], "args": rule.get("args") or []}
             for rule in profile["syscalls"] if not rule.get("includes", {}).get("caps")]
    return {"defaultAction": profile["defaultAction"], "syscalls": rules}


def crun(directory, rootfs, seccomp):
    """Returns a contender for crun's own example bundle, on a ready directory with no cgroup."""
    directory.mkdir()
    subprocess.run(["crun", "spec", *["--rootless"] * bool(os.getuid())], cwd=directory, check=True)
    config = json.loads((directory / "config.json").read_text())
    config["process"].update(args=WORKLOAD, terminal=False)
    config["root"]["path"] = str(rootfs)
    config["mounts"] = [mount for mount in config["mounts"] if mount["type"] != "cgroup"]
    config["linux"].pop("resources", None)
    if seccomp:
        config["linux"]["seccomp"] = seccomp
    (directory / "config.json").write_text(json.dumps(config))
    return command("crun", "--root", directory / "state", "--cgroup-manager=disabled",
                   "run", "--bundle", directory, "bench")


def compare(bench, cowfold, rootfs):
    # The made-up user has no systemd manager, and on v2 shares any cgroup with this process.
    limits = [] if UNIFIED and os.getuid() else ["-m", "512m", "--cpus", "1"]
    who = "an ordinary user" if os.getuid() else "root"
    bench.compare(f"Start, run `sh -c true`, exit, as {who}", rounds=300, pause=0.02, contenders={
        " ".join(["cowfold run", *limits]):
            command(cowfold.binary, "run", *limits, "busybox", *WORKLOAD, env=cowfold.env),
        "cowfold run, no limits":
            command(cowfold.binary, "run", "busybox", *WORKLOAD, env=cowfold.env),
        "bwrap --unshare-all (no filter)":
            command("bwrap", "--unshare-all", "--bind", rootfs, "/", "--proc", "/proc",
                    "--dev", "/dev", *WORKLOAD),
        "crun (Podman's filter, no cgroup)": crun(cowfold.home / "crun", rootfs, podman_filter()),
        "crun (no filter, no cgroup)": crun(cowfold.home / "crun-bare", rootfs, None),
        "no sandbox": command(rootfs / "bin/sh", *WORKLOAD[1:]),
    })


def run(bench):
    rootfs = make_rootfs(bench.machine.dir / "rootfs")
    if (ROOT / "unified").is_mount():
        # crun refuses a hybrid host. This is the benchmark's private mount namespace.
        linux.call("umount", os.fsencode(ROOT / "unified"))
    for identity in ("root", "user"):
        cowfold = bench.cowfold("busybox", identity=identity)
        if identity == "user":
            cowfold.delegate_cgroups()
        bench.run_as(cowfold, lambda: compare(bench, cowfold, rootfs))
