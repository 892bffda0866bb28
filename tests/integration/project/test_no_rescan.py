"""What the host has not changed is not read or mounted again, and no guard is the weaker for it."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from harness import as_identity, wait_until
from harness.projects import Link, Project, apply, changes

LOOK = """export LC_ALL=C; find . -mindepth 1 | sort | while read -r f; do
          stat -c '%n %A' $f; test -d $f || cat $f; done"""


def mounted(cowfold, sandbox):
    """Returns something that differs after each new mount."""
    status = (cowfold.store / "sandboxes" / sandbox / "state/mounts/project/census").stat()
    return status.st_ino, status.st_mtime_ns


@as_identity("root", "user")
def test_plain_edits_show_with_no_new_mount_and_can_be_built_on(cowfold):
    names = ["saved", "a/grown", "a/b/removed", "a/tool", "moved"]
    project = Project(cowfold, {**dict.fromkeys(names, "#!/bin/sh\n"), ".env": "SECRET"}).commit()
    sandbox = cowfold.create("--project", project, "--hide", ".env", image="host")
    cowfold.exec(sandbox, "git status; cat * */* */*/* a/new fresh/x there; true")
    before = mounted(cowfold, sandbox)
    project.save("saved", "1\n2\n3\n")
    project.sh("""seq 3 >>a/grown; rm a/b/removed; chmod +x a/tool; mv moved there; seq 3 >a/new
                  mkdir -p fresh/deep; seq 3 >fresh/x; touch -d 2001-01-01 a/tool""")
    look = "git status --short; a/tool; cp a/grown ~/copy; cat ~/copy saved a/new fresh/x there"
    assert cowfold.exec(sandbox, look) == project.sh(look)
    project.sh("echo later >fresh/deep/y; touch a/tool; chmod -x a/tool; git status")
    assert cowfold.exec(sandbox, "cat fresh/deep/y; test ! -x a/tool") == "later\n"
    assert changes(cowfold, sandbox) == {}
    assert mounted(cowfold, sandbox) == before
    edited = {"saved", "a/grown", "a/new", "fresh/x"}
    cowfold.exec(sandbox, f"sed -i '$a inside' {' '.join(edited)}; touch a/b/removed; rm there")
    cowfold("stop", sandbox)
    project.sh("sed -i '1i host' saved a/new; chmod 700 a/b fresh")
    assert apply(cowfold, sandbox) == (edited | {"a/b/removed", "there"}, {})
    assert project.sh("cat saved a/new") == "host\n1\n2\n3\ninside\n" * 2


def test_a_write_beside_such_an_edit_merges_after_a_snapshot(cowfold):
    project = Project(cowfold, {"sub/a": "1\n2\n3\n", "sub/b": ""})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "touch sub/own")
    cowfold("snapshot", "create", sandbox, "saved")
    project.save("sub/b", "host")
    assert cowfold.exec(sandbox, "cat sub/b; echo inside >>sub/a") == "host"
    project.sh("sed -i '1i host' sub/a")
    assert apply(cowfold, sandbox) == ({"sub/a", "sub/own"}, {})


EDITS = ["echo $n >>$p", "echo $n >$p", "echo $n >../x; mv -T ../x $p", "rm $p", "mv -T $p $q",
         "chmod +x $p", "mkdir -p $p; echo $n >$p/a", "rm $p; echo $n >$p", "ln $p $q"] * 2 + [
         "rm -r $p", "chmod 750 $p"]


@as_identity("user")
def test_an_idle_sandbox_mirrors_random_edits(cowfold):
    chance = random.Random(int(os.environ.get("COWFOLD_FIRST_HISTORY", 0)))
    paths = ["b", "c", "d", "a/b", "a/c", "b/a", "a/a/a", "a/a/b", "a/a"]
    project = Project(cowfold, dict.fromkeys(["a/a/a", "a/b", "b/a", "c"], "old\n"))
    sandbox = cowfold.create("--project", project)
    for step in range(15):
        edits = "; ".join(f"n={step}{part} p={chance.choice(paths)} q={chance.choice(paths)}; "
                          f"({chance.choice(EDITS)}) 2>/dev/null || true"
                          for part in range(chance.randint(1, 3)))
        project.sh(edits)
        look = f"{LOOK}; ls {' '.join(paths)} >/dev/null 2>&1 || true"
        assert cowfold.exec(sandbox, look) == project.sh(look), edits
        assert changes(cowfold, sandbox) == {}, edits


CREDENTIAL = r"printf '[http]\nextraHeader = SECRET\n' >>"
QUEUE = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())

# What is there at the start, and what then makes a secret of a file.
SECRETS = {
    "made": ("", "echo SECRET >sub/.env"),
    "renamed": ("echo SECRET >sub/x", "mv sub/x sub/.netrc"),
    "moved in": ("", "mkdir -p ../in/deep; echo SECRET >../in/deep/.env; mv ../in sub"),
    "a link's target": ("ln -s sub/keys .env", "echo SECRET >sub/keys"),
    "a link on the way": ("ln -s gone/../keys .env; mkdir sub/deep; echo SECRET >sub/keys",
                          "ln -s sub/deep gone"),
    "included": ("git init -q; git config include.path ../more; touch more", CREDENTIAL + "more"),
    "included later": ("git init -q; git config include.path ../more", CREDENTIAL + "more"),
    "a repository": ("git init -q --separate-git-dir own", CREDENTIAL + "own/config"),
    "a repository later": (f"git init -q --bare ../own; {CREDENTIAL}../own/config; "
                           "echo gitdir: own >.git", "mv ../own ."),
    "unstaged": ("echo SECRET >.env; git init -q; git add .env", "git rm -q --cached .env"),
}


@pytest.mark.parametrize("case, mode", [*((case, "overlay") for case in SECRETS),
                                        ("moved in", "ro"), ("included", "ro")])
def test_a_secret_is_hidden_before_the_next_command(cowfold, case, mode):
    project = Project(cowfold, {"sub/a": ""})
    project.sh(SECRETS[case][0])
    sandbox = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(sandbox, "ls -R")
    project.sh(SECRETS[case][1])
    assert cowfold.exec(sandbox, "find . -type f | xargs grep -l SECRET; true") == ""


def test_a_secret_is_hidden_though_its_event_was_lost(cowfold, machine):
    project = Project(cowfold, {"a": "", "b": "", "sub/": None})
    sandbox = cowfold.create("--project", project)
    (keeper,) = machine.processes("cowfold-keeper")
    subprocess.run(["kill", "-STOP", str(keeper.pid)], check=True)
    try:
        for number in range(QUEUE + 1):
            os.utime(project / "ab"[number % 2])
        project.write({"sub/.env": "SECRET"})
    finally:
        subprocess.run(["kill", "-CONT", str(keeper.pid)], check=True)
    assert cowfold.exec(sandbox, "ls -A sub") == ""


@as_identity("root", "user")
def test_a_start_reads_only_the_directories_that_have_changed(cowfold):
    project = Project(cowfold, {f"{top}/sub/a.pem": "SECRET" for top in range(300)})

    def look(script, *options):
        return cowfold.sh(script, "--project", project, *options)

    wait_until(lambda: look("true") == "" and any(cowfold.store.glob("listings/*")), "it is kept")
    # A false name in the store shows that the directory itself is not read.
    (kept,) = cowfold.store.glob("listings/*")
    whole = kept.read_bytes()
    kept.write_bytes(whole.replace(b"a.pem\0", b"a.pen\0"))
    assert look("cat 7/sub/*", "--hide", "*.pem") == "SECRET"
    kept.write_bytes(whole)
    assert look("cat */sub/* 2>/dev/null; true", "--hide", "*.pem") == ""
    project.write({"7/sub/.env": "SECRET", "8/.netrc": Link("sub/a.pem")})
    project.sh("mv 9/sub/a.pem 9/sub/.env; mv 10 old; mkdir -p 10/sub; touch 10/sub/.env")
    hidden = "ls -A 7/sub 8/sub 9/sub 10/sub | grep -v sub | xargs"
    assert look(hidden) == "a.pem\n"
    subprocess.run(["mount", "--bind", project / "11/sub", project / "11/sub"], check=True)
    stderr = cowfold.refuse("run", "--project", project, "busybox", "true", expect=125)
    subprocess.run(["umount", project / "11/sub"], check=True)
    assert "'11/sub' in it is a mount" in stderr
    for damaged in [whole[:len(whole) // 2], whole[:48] + b"\xff" * 9999,
                    whole[:-9000] + bytes(9000),
                    b"other boot" + whole[10:].replace(b"pem", b"pen")]:
        kept.write_bytes(damaged)
        assert look("cat */sub/* 2>/dev/null; true", "--hide", "*.pem") == ""


@pytest.mark.parametrize("init, then", [
    ("", "git update-index --index-version 4"), ("", "git update-index --split-index"),
    ("--object-format=sha256", "git add -N new"),
    ("", "git sparse-checkout set --sparse-index a; git checkout-index --ignore-skip-worktree-bits "
         "z/.env.test; git sparse-checkout reapply 2>/dev/null")])
def test_a_tracked_file_with_a_secrets_name_is_found_in_any_index(cowfold, init, then):
    project = Project(cowfold, {"a/" + "long" * 50: "", "b": "", "z/.env.test": "tracked"})
    project.sh(f"git init -q {init}; git add .; $GIT commit -qm first; touch new; {then}")
    project.write({"z/.env.test": "tracked", "a/.env": "SECRET"})
    assert cowfold.sh("cat a/.env z/.env.test 2>/dev/null; true", "--project", project) == "tracked"


def test_git_takes_none_of_many_hidden_files_for_deleted(cowfold):
    project = Project(cowfold, {f"{top}/{name}": "" for top in range(40) for name in ["a", "k"]})
    assert cowfold.sh("rm 7/a; git status --short; ls 8", "--project", project.commit(),
                      "--hide", "k", image="host") == " D 7/a\na\n"
