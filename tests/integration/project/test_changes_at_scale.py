"""Many changes at once: what reaches the disk when, who waits, and the patches of large files."""

import os
import random
import re
import resource
import subprocess
import time

import pytest

from harness.projects import GIT_IDENTITY, Project, apply, changes
from harness.tracing import stopped_at, traced
from harness.waiting import SLOWDOWN

WRITES = "sendfile,fchmod,fsync,syncfs,linkat,/^renameat,unlinkat"


def check_order(log, project):
    """Follows what a power cut could lose after each call. Returns the number of syncs."""
    files, names, gone = set(), set(), set()  # that are not on the disk
    syncs = recorded = 0
    for call, rest in re.findall(r"^\d+ +(\w+)\((.*)\) += \d+$", log.read_text(), re.M):
        fd, place = re.search(r"(\d+)<([^>]*)>", rest).groups()
        if call.startswith("rename") and rest.endswith('/ledger"'):
            assert not files | names | gone, "the baseline is ahead of the disk"
            recorded += 1
        if not place.startswith(str(project)):
            continue
        syncs += "sync" in call
        if call == "syncfs":
            files, names, gone = set(), set(), set()
        elif call == "fsync":
            files, names, gone = files - {fd}, names - {place}, gone - {place}
        elif call in ("sendfile", "fchmod"):
            files.add(fd)
        elif call == "linkat":
            assert re.search(r"/fd/(\d+)", rest)[1] not in files, "a name is ahead of its bytes"
        elif call == "unlinkat":
            assert not names, "a removal is ahead of a file that it may have been renamed to"
            gone = (gone | {place}) - {place + "/" + rest.split('"')[1]}
        else:
            names.add(place)
    assert recorded
    return syncs


def mount_tmpfs(cowfold, project, size="8m"):
    project.sh(f"mount -t tmpfs -o size={size},mode=755 tmpfs {project}")
    cowfold.callback(subprocess.run, ["umount", "--lazy", project], check=True)


@pytest.mark.parametrize("count, on_tmpfs, identity", [
    (2, False, "user"), (60, False, "root"), (20, True, "root")], indirect=["identity"])
def test_a_power_cut_at_any_moment_of_an_apply_loses_nothing(cowfold, machine, count, on_tmpfs):
    project = Project(cowfold)
    if on_tmpfs:
        mount_tmpfs(cowfold, project)
    project.write({f"{top}/{n}/file": f"{n}\n" for top in ["kept", "old"] for n in range(count)})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "cp -r old new; rm -r old; for f in kept/*/*; do echo more >> $f; done")
    with traced(machine, WRITES) as log:
        assert len(apply(cowfold, sandbox)[0]) == 3 * count
    syncs = check_order(log, project)
    if count > 16 and project.sh("stat -fc %T .").strip() in ("ext2/ext3", "xfs", "btrfs", "f2fs"):
        assert syncs == 3  # for the bytes, the names and the removals
    else:
        assert syncs > 2 * count and "syncfs" not in log.read_text()
    assert changes(cowfold, sandbox) == {}


def test_what_git_has_applied_is_on_the_disk_before_the_sandbox_lets_go_of_it(cowfold, machine):
    project = Project(cowfold, {"dir/a": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo new > dir/a")
    patch = cowfold("diff", "--patch", sandbox).raw
    with traced(machine, WRITES) as log:
        project.sh("git apply", input=patch)
        cowfold.exec(sandbox, "true")
    before = log.read_text().partition('/ledger"')[0]
    assert re.findall(rf"fsync\(\d+<{project}/(.*)>", before) == ["dir/a", "dir"]


def test_a_failed_sync_refuses_the_file_and_spares_its_old_name(cowfold, machine):
    project = Project(cowfold, {"a": "old\n", "b": "moved\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo new > a; mv b c")
    before = project.tree()
    with traced(machine, "fsync", "-e", "inject=fsync:error=EIO:when=1..2"):
        applied, refused = apply(cowfold, sandbox, expect=1)
    assert (applied, set(refused), project.tree()) == (set(), {"a", "b", "c"}, before)
    with traced(machine, "fsync", "-e", "inject=fsync:error=EIO:when=3"):
        assert "on the host's disk" in cowfold.refuse("apply", sandbox)
    assert (project / "b").exists()
    assert apply(cowfold, sandbox)[0] == {"b"}


def test_a_batch_needs_no_more_room_or_descriptors_than_there_are(cowfold, machine):
    names = [str(name) for name in range(150)]
    project = Project(cowfold)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "seq 0 149 | xargs touch")
    for keeper in machine.processes("cowfold-keeper"):
        resource.prlimit(keeper.pid, resource.RLIMIT_NOFILE, (64, 64))
    assert apply(cowfold, sandbox)[0] == set(names)
    cowfold("rm", sandbox)

    mount_tmpfs(cowfold, project, 160 * os.sysconf("SC_PAGESIZE"))
    project.write(dict.fromkeys(names, "old\n"))
    sandbox = cowfold.create("--project", project, "--project-mode", "copy")
    cowfold.exec(sandbox, "for f in *; do echo new > $f; done")
    assert apply(cowfold, sandbox)[0] == set(names)


@pytest.mark.parametrize("meanwhile, identity", [
    ("command", "user"), ("apply", "user"), ("snapshot", "root")], indirect=["identity"])
def test_nothing_waits_for_a_patch(cowfold, machine, meanwhile):
    project = Project(cowfold, {"a": "old\n", "b": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo new | tee a b")
    expected = cowfold("diff", "--patch", sandbox, *["a"] * (meanwhile == "apply")).raw
    with stopped_at(machine, "ftruncate", lambda: cowfold.spawn("diff", "-p", sandbox)) as client:
        if meanwhile == "apply":
            apply(cowfold, sandbox, "b")
        if meanwhile == "snapshot":
            cowfold("snapshot", "create", sandbox, "meanwhile")
        assert cowfold.exec(sandbox, "cat a") == "new\n"
    assert client.communicate() == (expected, b"")


def test_a_sandbox_is_not_idle_while_its_patch_is_made(cowfold, machine):
    sandbox = cowfold.create("--project", Project(cowfold), "--idle-timeout", f"{SLOWDOWN:.0f}s")
    cowfold.exec(sandbox, "sleep 600 >/dev/null 2>&1 & echo $! > a")
    with stopped_at(machine, "ftruncate", lambda: cowfold.spawn("diff", "-p", sandbox)) as client:
        cowfold.exec(sandbox, "kill $(cat a)")
        time.sleep(1.3 * SLOWDOWN)
    assert b"new file" in client.communicate()[0]


def edited(rng, lines, kinds):
    lines = list(lines)
    for _ in range(rng.randrange(1, 6)):
        at = rng.randrange(len(lines) + 1)
        lines[at:at + rng.randrange(4)] = rng.choices(kinds, k=rng.randrange(4))
    return lines


def count_changed(patch):
    return len(re.findall(r"^[-+](?!-- |\+\+ )", patch, re.M))


def test_a_patch_is_as_short_as_gits_and_no_program_is_run_for_a_file(cowfold, machine):
    rng = random.Random(0)
    old, new = {}, {}
    for name in map(str, range(250)):
        kinds = [f"{kind}\n" for kind in range(rng.choice([1, 2, 5, 50]))]
        lines = rng.choices(kinds, k=rng.choice([1, 3, 10, 60]))
        old[name], new[name] = ("".join(side) + rng.choice(["", "", "", "0"])
                                for side in (lines, edited(rng, lines, kinds + ["other\n"])))
    # More edits than one search makes, in lines that are all alike.
    old["noise"], new["noise"] = ("".join(rng.choices(["a\n", "b\n"], k=20_000)) for _ in "12")
    old["binary"], new["binary"] = b"\0old", b"\0new"
    project, source = Project(cowfold, old).commit(), Project(cowfold, new, name="new")
    sandbox = cowfold.create("--project", project, "-v", f"{source}:/new:ro")
    cowfold.exec(sandbox, "cp /new/* .")
    with traced(machine, "execve") as log:
        patch = cowfold("diff", "--patch", sandbox).raw
    assert log.read_text().count("execve(") <= 3  # git, for its settings
    ours = cowfold("diff", "--patch", sandbox, "[0-9]*").stdout
    project.sh("git apply", input=patch)
    assert project.tree(skip=[".git"]) == source.tree()
    assert 0 < count_changed(ours) <= count_changed(project.sh("git diff --minimal '[0-9]*'"))


def test_a_change_among_equal_lines_stays_in_one_piece(cowfold):
    project = Project(cowfold, {"a": "x\nx\nend\n", "b": "\nend\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, r"printf 'y\nx\nend\n' > a; printf 'one\n\ntwo\n\nend\n' > b")
    assert re.findall(r"@@\n([^d]*) end", cowfold("diff", "--patch", sandbox).stdout) == \
        ["-x\n+y\n x\n", "+one\n+\n+two\n \n"]


def test_a_choice_takes_in_no_neighbour_and_misses_none(cowfold):
    names = ["a/x", "a/y/z.c", "a-b", "a.c", "a1/x", "b/a", "b/c.c"]
    project = Project(cowfold)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"mkdir -p a/y a1 b; touch {' '.join(names)}")
    for choice, chosen in {
            "a": names[:2], "a/**": names[:2], "a*": names[:5], "a?c": ["a.c"],
            "a/*/z.c": [names[1]], "a[1]": ["a1/x"], ".": names,
            "**/*.c": ["a/y/z.c", "a.c", "b/c.c"], "**/a": [*names[:2], "b/a"],
            r"a\-b": ["a-b"], "*/x": ["a/x", "a1/x"], "a/z": [], "c": []}.items():
        assert list(changes(cowfold, sandbox, choice)) == chosen, choice


def test_one_git_reads_all_the_links_of_a_branch(cowfold, machine):
    project = Project(cowfold, {"a": "", ".env": "SECRET", ".gitignore": ".env\n"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"""set -e; for n in $(seq 20); do ln -s "$(seq $n)" fine-$n; done
        ln -s a .env; ln -s /etc fine-15-not; ln -s .. up; git add -f .; {GIT_IDENTITY} commit -qm 2
        ln -sfn a up; ln -sfn /etc a; {GIT_IDENTITY} commit -qam 3""")
    with traced(machine, "execve") as log:
        reply = cowfold("apply", "--json", "--branch", "work", sandbox).json()
    assert {item["path"] for item in reply["unsafe"]} == {".env", "a", "fine-15-not", "up"}
    assert log.read_text().count('"cat-file"') == 1
