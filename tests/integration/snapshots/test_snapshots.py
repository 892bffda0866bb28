"""Snapshots, restores and forks."""

import json
import os
import random
import signal
import subprocess

import pytest

from harness import every_identity, wait_until

# Every name with its type, mode, link text and bytes.
FINGERPRINT = """cd /workspace; find . | sort | while read -r f; do
stat -c '%N %F %a' "$f"; if [ -f "$f" ]; then cat "$f"; fi; done"""


def snapshots(cowfold):
    return {row["name"]: row for row in cowfold("snapshot", "ls", "--json").json()}


def generations(cowfold):
    return sorted((cowfold.store / "sealed").iterdir())


def make_project(machine, cowfold):
    project = machine.mkdir("project", cowfold.identity.uid)
    for name in ("kept", "edited", "removed"):
        (project / name).write_text(f"{name}\n")
        os.chown(project / name, cowfold.identity.uid, cowfold.identity.uid)
    return project


@every_identity
@pytest.mark.guest
def test_restore_rewinds_the_whole_filesystem_and_forks_are_independent(server):
    first = server.create()
    server.sh("echo one >f; mkdir /opt2; echo tool >/opt2/t; rm /bin/vi; echo x >>/etc/hosts")
    saved = server.call("snapshot_sandbox", name="base")
    assert saved == {"snapshot": "base", "image": "snapshot:base"}
    look = "cat f /opt2/t; tail -n1 /etc/hosts; ls; test ! -e /bin/vi"
    assert server.sh(look) == "one\ntool\nx\nf\n"

    server.sh("echo two >f; touch later; rm -r /opt2; sleep 600 &")
    fork = server.call("create_sandbox", image=saved["image"])
    assert fork["image"] == "snapshot:base"
    assert server.sh(look + "; echo fork >f", sandboxId=fork["sandboxId"]) == "one\ntool\nx\nf\n"
    assert server.sh("cat f", sandboxId=first) == "two\n"

    assert server.call("restore_sandbox", sandboxId=first, snapshot="base") == {"success": True}
    assert server.sh(look + " && ! pidof sleep", sandboxId=first) == "one\ntool\nx\nf\n"


def test_an_idle_sandbox_is_sealed_without_a_copy(cowfold, server):
    sandbox = server.create()
    server.sh("echo data >f")
    inode = (cowfold.store / "sandboxes" / sandbox / "state/upper/workspace/f").stat().st_ino
    server.call("snapshot_sandbox", name="s")
    (generation,) = generations(cowfold)
    assert (generation / "upper/workspace/f").stat().st_ino == inode


@every_identity
def test_a_busy_sandbox_is_frozen_for_the_copy_and_goes_on(server):
    sandbox = server.create()
    server.sh("sleep 600 & kill -STOP $!; echo $! >/tmp/paused; seq 2000 | xargs touch")
    # Whichever moment is caught, z is never ahead of a, nor two behind.
    server.call("start_process", name="w", command="i=0; while :; do i=$((i+1));"
                "echo $i >>a; echo $i >>z; done")
    server.call("snapshot_sandbox", name="busy")
    fork = server.create(image="snapshot:busy")
    a, z = map(int, server.sh("tail -qn1 a z", sandboxId=fork).split())
    assert a - z in (0, 1)
    wait_until(lambda: int(server.sh("tail -n1 z", sandboxId=sandbox)) > a + 100,
               "the writer goes on")
    assert server.sh("cut -d' ' -f3 /proc/$(cat /tmp/paused)/stat", sandboxId=sandbox) == "T\n"


def random_edit(rng):
    one, other = ("/".join(rng.choices("abc", k=rng.randint(1, 3))) for _ in range(2))
    return rng.choice([
        f"mkdir -p {one}",
        f"mkdir -p $(dirname {one}); echo {rng.random()} >{one}",
        f"rm -rf {one}",
        f"rm -rf {one}; mkdir -p {one}",
        f"ln -s nowhere {one}",
        f"chmod {rng.choice([700, 755, 750])} {one}",
        f"mv {one} {other}",
    ])


@every_identity
def test_random_edits_survive_the_folding_of_generations(cowfold, server):
    rng = random.Random(6)
    sandbox = server.create()
    seen = {}
    for number in range(50):
        edits = "; ".join(random_edit(rng) for _ in range(4))
        seen[number] = server.sh(f"({edits}) 2>/dev/null; {FINGERPRINT}")
        server.call("snapshot_sandbox", name=f"s{number}")
        assert server.sh(FINGERPRINT) == seen[number]
    assert len(set(seen.values())) > 40
    for number in rng.sample(range(50), 8):
        server.call("restore_sandbox", sandboxId=sandbox, snapshot=f"s{number}")
        assert server.sh(FINGERPRINT) == seen[number]


@every_identity
def test_calls_delete_only_snapshots_that_calls_took(cowfold):
    server = cowfold.mcp("--default-image", "busybox")
    sandbox = server.create()
    server.sh("echo kept > note")
    image = server.call("snapshot_sandbox", name="own")["image"]
    cowfold("snapshot", "create", sandbox, "by-hand")
    assert "cowfold snapshot rm by-hand" in server.refuse("delete_snapshot", name="by-hand")["hint"]
    narrow = cowfold.mcp("--network", "none")
    assert "no snapshot" in narrow.refuse("delete_snapshot", name="own")["message"]
    assert "no snapshot" in server.refuse("delete_snapshot", name="../format")["message"]
    fork = server.create(image=image)
    assert fork in server.refuse("delete_snapshot", name="own")["message"]
    server.call("destroy_sandbox", sandboxId=fork)
    assert cowfold.mcp().call("delete_snapshot", name=image) == {"success": True}
    assert [each["name"] for each in cowfold("snapshot", "ls", "--json").json()] == ["by-hand"]
    assert server.sh("cat note") == "kept\n"


def test_calls_cannot_fill_the_store_with_snapshots(cowfold):
    options = ["--default-image", "busybox", "--max-snapshots", "3"]
    server = cowfold.mcp(*options)
    sandbox = server.create()
    burst = [server.begin("snapshot_sandbox") for _ in range(8)]
    taken = [result["snapshot"] for result in map(server.result, burst) if "snapshot" in result]
    assert len(taken) == 3
    later = cowfold.mcp(*options)
    assert "--max-snapshots" in later.refuse("snapshot_sandbox")["hint"]
    assert later.call("describe_environment")["limits"]["maxSnapshots"] == 3
    cowfold("snapshot", "create", sandbox, "by-hand")
    cowfold("snapshot", "rm", "by-hand", taken[0])
    later.call("snapshot_sandbox")


def test_a_thousand_snapshots_in_a_row(server):
    server.create()
    for number in range(1000):
        server.call("write_file", path=f"f{number % 20}", content=f"{number}\n")
        server.call("snapshot_sandbox", name=f"s{number}")
    assert server.sh("cat f0 f19") == "980\n999\n"
    server.call("restore_sandbox", snapshot="s500")
    assert server.sh("cat f0 f19") == "500\n499\n"


@every_identity
@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_the_winning_fork_is_applied(machine, cowfold, mode):
    project = make_project(machine, cowfold)
    base = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(base, "echo dependency >installed; rm removed")
    for number in range(18):
        cowfold("snapshot", "create", base, f"s{number}")
    # A fork takes its snapshot's project.
    forks = [cowfold.create(image="snapshot:s17") for _ in range(3)]
    for number, fork in enumerate(forks):
        cowfold.exec(fork, f"echo fix {number} >edited")
    changes = cowfold("diff", "--json", forks[1]).json()
    assert {change["path"]: change["kind"] for change in changes} == {
        "edited": "modified", "installed": "added", "removed": "deleted"}
    cowfold("apply", forks[1])
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "kept": "kept\n", "edited": "fix 1\n", "installed": "dependency\n"}
    assert "edited" in cowfold("apply", forks[2], expect=1).stderr
    assert (project / "edited").read_text() == "fix 1\n"


def test_a_snapshot_fits_only_its_own_project(machine, cowfold):
    project = make_project(machine, cowfold)
    cowfold("snapshot", "create", cowfold.create("--project", project), "s")
    other = machine.mkdir("other")
    assert str(project) in cowfold.refuse("create", "--project", other, "snapshot:s")
    assert str(project) in cowfold.refuse("snapshot", "restore", cowfold.create(), "s")


def test_a_snapshot_gives_a_call_nothing_that_its_server_lacks(machine, cowfold):
    project = make_project(machine, cowfold)
    made_with = {"project": ["--project", project, "--network", "none"],
                 "volume": ["-v", f"{project}:/data", "--network", "none"],
                 "network": ["--allow", "example.test"],
                 "plain": ["--network", "none"]}
    for name, options in made_with.items():
        cowfold("snapshot", "create", cowfold.create(*options), name)
    server = cowfold.mcp("--default-image", "busybox", "--network", "none")
    assert server.call("describe_environment")["snapshots"] == ["plain"]
    assert server.call("create_sandbox", image="snapshot:plain")["network"] == "none"
    for name in ("project", "volume", "network", "absent"):
        expected = f"there is no snapshot '{name}'; there are plain"
        assert server.refuse("create_sandbox", image=f"snapshot:{name}")["message"] == expected
        assert server.refuse("restore_sandbox", snapshot=name)["message"] == expected


def test_a_published_port_and_the_limits_outlast_a_restore(server):
    made = server.call("create_sandbox", ports=[8080], pidsLimit=20)
    server.sh("echo hello >index.html")
    server.call("snapshot_sandbox", name="s")
    server.call("restore_sandbox", snapshot="s")
    url = server.call("start_process", name="web", command="httpd -f -p 8080", port=8080)["url"]
    assert url == made["ports"][0]["url"]
    assert subprocess.check_output(["curl", "-sS", url]) == b"hello\n"
    forks = server.call("execute_command", command="for i in $(seq 40); do sleep 5 & done")
    assert "fork" in forks["stderr"]


@every_identity
def test_removal_waits_for_forks_and_then_frees_everything(cowfold):
    origin = cowfold.create()
    cowfold.exec(origin, "mkdir -m 0 locked; echo kept >f")
    assert cowfold("snapshot", "create", origin, "s").stdout == "snapshot:s\n"
    cowfold("rm", origin)
    cowfold("image", "rm", "busybox")
    cowfold("image", "prune")
    cowfold("create", "--name", "child", "snapshot:s")
    assert "in use by the sandbox child" in cowfold.refuse("snapshot", "rm", "s")
    assert cowfold.exec("child", "cat f") == "kept\n"
    cowfold("rm", "child")
    cowfold("snapshot", "rm", "s")
    assert snapshots(cowfold) == {} and generations(cowfold) == []


def test_bad_names_are_refused_and_change_nothing(cowfold):
    sandbox = cowfold.create()
    cowfold("snapshot", "create", sandbox, "first")
    cowfold.exec(sandbox, "echo new >f")
    assert "exists" in cowfold.refuse("snapshot", "create", sandbox, "first")
    assert "not a valid" in cowfold.refuse("snapshot", "create", sandbox, "../format")
    assert "not a valid" in cowfold.refuse("snapshot", "rm", "../format")
    assert "there are first" in cowfold.refuse("snapshot", "restore", sandbox, "frist")
    assert cowfold.exec(sandbox, "cat f") == "new\n"
    assert list(snapshots(cowfold)) == ["first"]


def test_a_snapshot_counts_only_once_it_is_on_the_disk(cowfold, server):
    server.call("snapshot_sandbox", name="s")
    wait_until(lambda: snapshots(cowfold)["s"]["durable"], "it is synced", timeout=60)
    # As a crash before the sync would have left it.
    path = cowfold.store / "snapshots/s"
    path.write_text(json.dumps({**json.loads(path.read_text()), "unsynced": "boot earlier"}))
    assert "went down" in cowfold.refuse("create", "snapshot:s")
    assert "went down" in server.refuse("restore_sandbox", snapshot="s")["message"]
    cowfold("snapshot", "rm", "s")


@pytest.mark.parametrize("action", ["create", "restore"])
def test_a_keeper_killed_at_any_rename_leaves_a_whole_state(machine, cowfold, action):
    cowfold("create", "--name", "box", "--network", "none", "busybox")
    cowfold.exec("box", "echo old >a; echo old >/b")
    cowfold("snapshot", "create", "box", "old")
    outcomes = []
    for nth in range(1, 6):
        cowfold("stop", "box")
        cowfold.exec("box", "echo new >a; echo new >/b")
        wait_until(lambda: len(machine.processes("cowfold-keeper")) == 1, "the old keeper goes")
        (keeper,) = machine.processes("cowfold-keeper")
        tracer = subprocess.Popen(
            ["strace", "-o", "/dev/null", "-p", str(keeper.pid),
             "-e", f"inject=renameat,renameat2:signal=KILL:when={nth}"], stderr=subprocess.PIPE)
        assert b"attached" in tracer.stderr.readline()
        name = "old" if action == "restore" else f"s{nth}"
        done = cowfold("snapshot", action, "box", name, expect=None).code == 0
        tracer.send_signal(signal.SIGINT)
        tracer.communicate()
        state = cowfold.exec("box", "cat a /b")
        outcomes.append((done, state))
        if action == "create" and name in snapshots(cowfold):
            assert cowfold.sh("cat /workspace/a /b", image=f"snapshot:{name}") == "new\nnew\n"
    old, new = "old\nold\n", "new\nnew\n"
    # The first rename is the commit, and the next start finishes whatever follows it.
    after = new if action == "create" else old
    assert outcomes[:2] == [(False, new), (False, after)] and outcomes[-1] == (True, after)
    assert {state for _, state in outcomes[1:]} == {after}


def test_a_server_forks_the_variables_of_calls_and_not_another_operators(cowfold):
    first = cowfold.mcp("--default-image", "busybox", "-e", "TOKEN=canary")
    first.create(env={"OWN": "kept"})
    image = first.call("snapshot_sandbox")["image"]
    second = cowfold.mcp()
    second.create(image=image)
    assert second.sh('echo "$OWN,$TOKEN"') == "kept,\n"
    assert cowfold.sh('echo "$OWN,$TOKEN"', image=image) == "kept,canary\n"


def test_folding_does_not_add_links_to_the_shared_whiteout(cowfold, server):
    server.call("snapshot_sandbox")
    server.sh("cd /bin; rm vi awk sed tar")
    for _ in range(17):
        server.call("snapshot_sandbox")
    links = sorted(path.stat().st_nlink for path in cowfold.store.glob("sealed/*/upper/bin/vi"))
    assert len(links) == 2 and links[0] == 1 and links[1] <= 5
    assert server.sh("ls /bin | grep -cx 'vi\\|ls'") == "1\n"
