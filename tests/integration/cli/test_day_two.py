"""What a store holds and what frees it, and what running sandboxes use: df, prune and stats."""

import json
import re

from harness import as_identity, every_identity, wait_until
from harness.archives import busybox_layer, docker_archive, file, layer
from harness.projects import Project
from harness.runtime import GVISOR

MIB = 1 << 20


def fill(path, mebibytes):
    return f"dd if=/dev/urandom of={path} bs=1M count={mebibytes} 2>/dev/null"


def df(cowfold, *options):
    return {row["type"]: row for row in cowfold("df", "--json", *options).json()}


def finish(cowfold, name, script, *options, image="busybox"):
    cowfold("run", "-d", "--name", name, *options, image, "sh", "-c", script)
    assert cowfold("wait", name).stdout == "0\n"


def names(cowfold):
    return cowfold("ps", "-a", "--format", "{{.Names}}").stdout.split()


def test_a_damaged_snapshot_does_not_fail_the_removal_of_a_sandbox(cowfold):
    cowfold.create("--name", "dev")
    cowfold("snapshot", "create", "dev", "base")
    cowfold("stop", "dev")
    wait_until(lambda: not cowfold.machine.processes(), "its keeper has gone")
    (cowfold.store / "snapshots/base").write_text("{")
    assert "damaged" in cowfold("rm", "dev").stderr
    cowfold("snapshot", "rm", "base")
    assert not any((cowfold.store / "sealed").iterdir())


def test_df_shows_which_sandbox_holds_a_removed_snapshots_files(cowfold):
    cowfold.create("--name", "dev")
    cowfold.exec("dev", fill("/f", 4))
    cowfold("snapshot", "create", "dev", "base")
    cowfold("snapshot", "rm", "base")
    assert [df(cowfold)[kind]["size"] // MIB for kind in ("snapshots", "sandboxes")] == [0, 4]
    rows = cowfold("df", "-v", "--json").json()
    assert [row["size"] // MIB for row in rows if row["name"] == "dev"] == [4]


@every_identity
def test_df_foretells_what_prune_frees(cowfold):
    hide = "chown -R 70 /d /c/d 2>/dev/null; chmod 0 /d /c/d"
    finish(cowfold, "job", f"mkdir /d /c/d; {fill('/d/f', 3)}; {fill('/c/d/f', 2)}; {hide}",
           "--cache", "deps:/c")
    cowfold.create("--name", "dev")
    cowfold.exec("dev", fill("/f", 4))
    cowfold("snapshot", "create", "dev", "base")
    cowfold("rm", "dev")
    before = df(cowfold)
    assert [(row["count"], row["active"], row["size"] // MIB, row["reclaimable"] // MIB)
            for row in map(before.get, ["snapshots", "caches", "sandboxes"])] == [
        (1, 0, 4, 0), (1, 1, 2, 0), (1, 0, 3, 3)]
    assert df(cowfold, "-a")["images"]["reclaimable"] == 0 < before["images"]["size"]
    assert cowfold("system", "df", "--format", "{{.Type}}").stdout.startswith("Images\n")

    for options, removed in [([], ["sandbox job"]), (["--volumes", "-a"], []),
                             (["--caches"], ["cache deps"]),
                             (["--snapshots", "-a"],
                              ["snapshot base", "image docker.io/library/busybox:latest"])]:
        before = df(cowfold, *options)
        assert cowfold("prune", "--dry-run", *options).stdout.splitlines() == removed
        assert cowfold("system", "prune", "-f", *options).stdout.splitlines()[:-1] == removed
        assert {kind: row["size"] for kind, row in df(cowfold).items()} == {
            kind: row["size"] - row["reclaimable"] for kind, row in before.items()}
    assert [row["size"] for row in df(cowfold).values()] == [0] * 5


@as_identity("root", "user")
def test_prune_spares_what_runs_and_what_may_hold_work(cowfold):
    project = Project(cowfold, {"src/a": "a"})
    cowfold("run", "-d", "--name", "service", "--cache", "data:/data", "busybox", "sleep", "600")
    for network in ["joined", "left"]:
        cowfold("network", "create", network)
    cowfold("stop", cowfold.create("--name", "dev", "--network", "joined"))
    cowfold("snapshot", "create", "service", "base")
    cowfold("stop", cowfold.create("--name", "fork", image="snapshot:base"))
    finish(cowfold, "edited", "echo work > f", "--project", project)
    finish(cowfold, "overlaid", "echo work > /x/f", "-v", f"{project}/src:/x:overlay")
    finish(cowfold, "looked", "ls", "--project", project, "--network", "left")
    listed = cowfold("df", "-v", "--json", "-a", "--caches", "--snapshots").json()
    assert [row["name"] for row in listed if row["prunable"]] == ["looked"]
    assert cowfold("prune", "-a", "--caches", "--snapshots").stdout == (
        "sandbox looked\nnetwork left\n0 unused layers removed\n")
    assert names(cowfold) == ["service", "dev", "fork", "edited", "overlaid"]


def test_an_image_is_not_in_use_for_sharing_layers_with_one_that_is(cowfold, tmp_path):
    base, more = [busybox_layer()], [busybox_layer(), layer(file("app"))]
    for name, layers in [("base", base), ("app", more), ("twin", more)]:
        archive = docker_archive(tmp_path / name, layers, config={"Env": [f"IMAGE={name}"]})
        cowfold("image", "import", archive, name)
    cowfold("stop", cowfold.create("--name", "dev", image="app"))
    assert df(cowfold)["images"]["active"] == 1
    cowfold("prune", "-a")
    assert cowfold("images", "--format", "{{.Repository}}").stdout == "app\n"
    cowfold.exec("dev", "test -f /app")


def age(path, key, value):
    path.write_text(json.dumps({**json.loads(path.read_text()), key: value}))


def test_prune_by_age_and_label(cowfold):
    for name in ["old", "new", "marked"]:
        finish(cowfold, name, "true", "--label", name + "=1", image="host")
    age(cowfold.store / "sandboxes" / cowfold("inspect", "old").json()["sandboxId"] / "record",
        "created", 1_000_000_000_000)
    assert "not a time" in cowfold.refuse("prune", "--filter", "until=yesterday")
    assert "unknown filter" in cowfold.refuse("prune", "--filter", "name=new")
    assert cowfold("prune", "-a", "--older-than", "3650d").stdout.startswith("sandbox old\n0 ")
    assert cowfold("container", "prune", "--filter", "label!=marked").stdout == "new\n"
    assert names(cowfold) == ["marked"]

    (entry,) = (cowfold.store / "images").iterdir()
    age(entry, "storedAt", "2001-06-01T00:00:00.000Z")
    for until, removed in [("2001-05-01", False), ("980000000", False), ("24h", True)]:
        pruned = cowfold("image", "prune", "-af", "--filter", f"until={until}").stdout
        assert ("busybox" in pruned) is removed
    assert names(cowfold) == ["marked"]


@every_identity
def test_stats_needs_no_cgroup(cowfold):
    hold = "dd if=/dev/zero bs=20M count=1 | sleep 600"
    cowfold("run", "-d", "--name", "full", "busybox", "sh", "-c", f"{fill('/f', 3)}; {hold}")
    cowfold("run", "-d", "--name", "busy", "busybox", "sh", "-c", "while :; do /bin/true; done")
    rows = []

    def settled():
        rows[:] = cowfold("stats", "--no-stream", "--json").json()
        full, busy = rows
        return (full["memoryBytes"] > busy["memoryBytes"] + 15 * MIB
                and full["cpuPercent"] < busy["cpuPercent"] / 4 and full["diskBytes"] >= 3 * MIB)

    wait_until(settled, "one holds its memory and rests, and the other works")
    full, busy = rows
    assert 20 * MIB < full["memoryBytes"] < (200 if GVISOR else 30) * MIB and busy["cpuMs"] > 0
    assert (full["diskBytes"] // MIB, busy["diskBytes"] // MIB) == (3, 0)
    cowfold("kill", "busy")
    shown = cowfold("stats", "--format", "{{.Name}} {{.CPUPerc}}").stdout
    assert re.fullmatch(r"full \d+\.\d0%\n", shown)
