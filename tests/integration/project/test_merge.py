"""A change is a difference in bytes from what the sandbox started with, and two of them merge."""

import os
import signal
import subprocess

import pytest

from harness import as_identity, wait_until
from harness.projects import Project, apply, changes

pytestmark = as_identity("root", "user")
BUSY = "sleep 600 >/dev/null 2>&1 &"
LINES = "".join(f"{number}\n" for number in range(1, 21))


def originals(cowfold, sandbox):
    return list(cowfold.store.glob(f"sandboxes/{sandbox}/state/mounts/project/originals/*"))


def sync(cowfold, sandbox):
    reply = cowfold("sync", "--json", sandbox).json()
    return reply["merged"], reply["conflicted"]


@pytest.mark.parametrize("busy", ["", BUSY], ids=["idle", "busy"])
def test_a_write_that_changes_nothing_is_no_change(cowfold, busy):
    names = ["sed", "touched", "opened", "undone", "gone", "dir/gone"]
    project = Project(cowfold, dict.fromkeys(names + ["ours", "deleted"], "old\n"))
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"""sed -i s/none/x/ sed gone dir/gone; touch touched; : >>opened
                              echo x >undone; echo old >undone; echo new >ours; rm deleted
                              {busy}""")
    project.write(dict.fromkeys(names[:4], "host\n"))
    project.sh("rm -r gone dir; touch ours deleted")
    assert changes(cowfold, sandbox) == {"ours": "modified", "deleted": "deleted"}
    assert cowfold.exec(sandbox, "echo *; cat *") == \
        "opened ours sed touched undone\nhost\nnew\nhost\nhost\nhost\n"
    assert apply(cowfold, sandbox) == ({"ours", "deleted"}, {})


def test_only_the_originals_of_written_files_are_kept_and_only_until_they_are_applied(cowfold):
    project = Project(cowfold, {"a": "old a\n", "b": "old b\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "cat a b; echo new >a; echo new >c")
    assert [path.read_text() for path in originals(cowfold, sandbox)] == ["old a\n"]
    apply(cowfold, sandbox)
    cowfold.exec(sandbox, "true")
    assert originals(cowfold, sandbox) == []


@pytest.mark.parametrize("when", ["at once", "background", "stopped", "killed", "fork", "restore",
                                  "copy"])
def test_edits_of_different_lines_merge_whenever_the_host_makes_its_own(cowfold, machine, when):
    project = Project(cowfold, {"dir/a": LINES})
    options = ["--project", project, "--project-mode", "copy" if when == "copy" else "overlay"]
    sandbox = cowfold.create(*options)
    edit = "sed -i s/^20/inside/ dir/a"
    if when == "background":
        cowfold.exec(sandbox, f"(sleep 0.1; {edit}; sleep 600) >/dev/null 2>&1 &")
        wait_until(lambda: any(path.is_file() and path.name != "draft"
                               for path in originals(cowfold, sandbox)), "the original is kept")
    else:
        cowfold.exec(sandbox, edit)
    if when == "stopped":
        cowfold("stop", sandbox)
    if when == "killed":
        os.kill(machine.processes("cowfold-keeper")[0].pid, signal.SIGKILL)
        wait_until(lambda: not machine.processes("cowfold-keeper"), "the keeper has gone")
    if when in ("fork", "restore"):
        cowfold("snapshot", "create", sandbox, "saved")
    project.write({"dir/a": "host\n" + LINES})
    if when == "fork":
        sandbox = cowfold.create(*options, image="snapshot:saved")
    if when == "restore":
        cowfold("snapshot", "restore", sandbox, "saved")
    assert cowfold("diff", sandbox).stdout == "M dir/a  (merges)\n"
    assert apply(cowfold, sandbox) == ({"dir/a"}, {})
    merged = "host\n" + LINES.replace("20", "inside")
    assert (project / "dir/a").read_text() == merged
    assert changes(cowfold, sandbox) == {}
    if when == "copy":
        sync(cowfold, sandbox)
    assert cowfold.exec(sandbox, "cat dir/a; echo again >>dir/a") == merged
    apply(cowfold, sandbox)
    assert (project / "dir/a").read_text() == merged + "again\n"


def test_with_no_base_it_is_a_conflict_that_sync_marks(cowfold):
    project = Project(cowfold, {"a": LINES})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo inside >>a")
    originals(cowfold, sandbox)[0].unlink()
    project.write({"a": "host\n" + LINES})
    assert changes(cowfold, sandbox) == {"a": "modified!"}
    assert sync(cowfold, sandbox) == ([], ["a"])
    assert cowfold.exec(sandbox, "cat a") == ("<<<<<<< sandbox\n=======\nhost\n>>>>>>> host\n"
                                              f"{LINES}<<<<<<< sandbox\ninside\n=======\n"
                                              ">>>>>>> host\n")


TEXTS = {  # the base, the sandbox's, the host's, and the merge
    "crlf": ("a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\nC\r\n", "A\r\nb\r\nC\r\n"),
    "unended": ("a\nb\nc", "A\nb\nc", "a\nb\nC", "A\nb\nC"),
    "unended-crlf": ("a\r\nb\r\nc", "a\r\nb\r\nc\r\nd", "A\r\nb\r\nc", "A\r\nb\r\nc\r\nd"),
    "ended-by-host": ("a\nb\nc", "A\nb\nc", "a\nb\nc\n", "A\nb\nc\n"),
    "same-too": ("a\nb\nc\nd\ne\n", "A\nb\nC\nd\ne\n", "a\nb\nC\nd\nE\n", "A\nb\nC\nd\nE\n"),
    "dots": (".\nb\nc\n", "..\nb\nc\n", ".\nb\n.\n", "..\nb\n.\n"),
    "latin-1": ("\xe9\nb\nc\n", "\xe8\nb\nc\n", "\xe9\nb\nC\n", "\xe8\nb\nC\n"),
}


@pytest.mark.parametrize("way", ["apply", "patch", "sync"])
def test_texts_as_people_save_them_merge(cowfold, way):
    def version(index):
        return {name: texts[index].encode("latin-1") for name, texts in TEXTS.items()}

    project = Project(cowfold, version(0))
    ours = Project(cowfold, version(1), name="ours")
    sandbox = cowfold.create("--project", project, "-v", f"{ours}:/ours:ro")
    cowfold.exec(sandbox, "cp /ours/* .")
    project.write(version(2))
    if way == "sync":
        assert sync(cowfold, sandbox) == (sorted(TEXTS), [])
    if way == "patch":
        project.sh("git apply", input=cowfold("diff", "--patch", sandbox).raw)
    else:
        apply(cowfold, sandbox)
    assert {name: data for name, (_, data) in project.tree().items()} == version(3)


@pytest.mark.parametrize("busy", ["", BUSY], ids=["idle", "busy"])
def test_an_overlap_is_applied_once_it_is_resolved(cowfold, busy):
    project = Project(cowfold, {"a": "top\r\nold"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"sed -i s/old/inside/ a; {busy}")
    project.write({"a": "top\r\nhost"})
    assert "cowfold sync" in cowfold("apply", sandbox, expect=1).stderr
    patch = cowfold("diff", "--patch", sandbox)
    assert patch.stdout == "" and "leaves out 'a': it is a conflict" in patch.stderr
    for _ in range(2):
        assert cowfold("sync", sandbox).stdout == "conflicted a\n"
        assert cowfold("exec", sandbox, "cat", "a").raw == \
            b"top\r\n<<<<<<< sandbox\r\ninside\r\n=======\r\nhost\r\n>>>>>>> host\r\n"
        assert "markers" in apply(cowfold, sandbox, expect=1)[1]["a"]
        assert cowfold("diff", "--patch", sandbox).stdout == ""
        cowfold("stop", sandbox)
    cowfold.exec(sandbox, "mv a b")
    assert apply(cowfold, sandbox, expect=1)[0] == set()
    cowfold.exec(sandbox, "mv b a; sed -i '/^[<=>]/d' a")
    assert apply(cowfold, sandbox) == ({"a"}, {})
    assert (project / "a").read_bytes() == b"top\r\ninside\r\nhost\r\n"


def test_sync_keeps_both_sides_of_what_cannot_be_merged(cowfold):
    project = Project(cowfold, {"binary": b"\0old", "we-removed": "old\n", "they-removed": "old\n",
                                "tree/a": "a\n", "chmodded": "old\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, r"""printf '\0inside' >binary; rm -r we-removed tree
                              echo inside | tee they-removed added chmodded""")
    project.write({"binary": b"\0host", "we-removed": "host\n", "added": "host\n",
                   "tree/new": "host\n"})
    project.sh("rm they-removed; chmod +x chmodded")
    assert sync(cowfold, sandbox) == (["chmodded", "tree/new"],
                                      ["added", "binary", "they-removed", "we-removed"])
    assert cowfold.exec(sandbox, "cat binary binary.cowfold-host we-removed tree/*") == \
        "\0inside\0hosthost\nhost\n"
    applied, refused = apply(cowfold, sandbox, expect=1)
    assert (applied, set(refused)) == ({"chmodded", "tree/a"},
                                       {"added", "binary", "binary.cowfold-host", "they-removed"})
    cowfold.exec(sandbox, "rm binary.cowfold-host; sed -i '/^[<=>]/d' added they-removed")
    apply(cowfold, sandbox)
    assert project.sh("cat added binary they-removed tree/*; test -x chmodded") == \
        "inside\nhost\n\0insideinside\nhost\n"


def test_sync_leaves_a_file_that_a_process_is_writing(cowfold):
    project = Project(cowfold, {"log": LINES})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"exec 3>>log; echo inside >&3; {BUSY}")
    project.write({"log": "host\n" + LINES})
    assert "'log': a process in the sandbox is writing" in cowfold("sync", sandbox, expect=1).stderr
    assert cowfold.exec(sandbox, "cat log") == LINES + "inside\n"


def test_the_model_is_told_once_and_can_sync(cowfold):
    project = Project(cowfold, {"a": LINES, "b": "old\n"})
    server = cowfold.mcp("--project", project, "--default-image", "busybox", "--allow-apply")
    server.sh("echo inside >>a; echo inside >b")
    project.write({"a": "host\n" + LINES, "b": "host\n"})
    (warning,) = server.call("read_file", path="a")["warnings"]
    assert "'a', 'b'" in warning and "sync_project" in warning
    assert "warnings" not in server.call("execute_command", command="true")
    assert server.call("sync_project") == {"merged": ["a"], "conflicted": ["b"]}
    server.sh("echo both >b")
    assert server.call("apply_changes") == {"applied": ["a", "b"], "refused": []}
    assert project.sh("cat a b") == f"host\n{LINES}inside\nboth\n"


@pytest.mark.parametrize("move", ["mv hooks .husky", "mv hooks/run taken; sed -i s/a/b/ taken",
                                  "mv hooks/run big; seq 99999 >>big",
                                  "mv hooks/run x; mkdir hooks/run; mv x hooks/run/.envrc"])
def test_a_file_stays_if_its_new_name_is_not_applied(cowfold, move):
    project = Project(cowfold)
    mount = ["mount", "-t", "tmpfs", "-o", f"size=64k,mode=755,uid={project.owner},"
             f"gid={project.owner}", "tmpfs", project]
    subprocess.run(mount, check=True)
    project.write({"hooks/run": "a very precious file\n", "taken": "old\n", "junk": "unrelated\n"})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"{move}; rm junk")
    project.write({"taken": "host\n"})
    assert apply(cowfold, sandbox, expect=1)[0] == {"junk"}
    assert (project / "hooks/run").read_text() == "a very precious file\n"
    subprocess.run(["umount", "--lazy", project], check=True)


def test_a_path_that_exists_is_not_a_glob(cowfold):
    project = Project(cowfold, {"app/": None})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "touch 'app/[id]' app/i app/d")
    assert apply(cowfold, sandbox, "app/[id]")[0] == {"app/[id]"}
    assert apply(cowfold, sandbox, "app/[ix]")[0] == {"app/i"}


def test_a_patch_for_part_of_a_repository_says_how_git_takes_it(cowfold):
    repository = Project(cowfold, {"apps/web/a": "old\n"}).commit()
    sandbox = cowfold.create("--project", repository / "apps/web")
    cowfold.exec(sandbox, "echo new >a")
    patch = cowfold("diff", "--patch", sandbox)
    repository.sh(f"cd apps/web; git apply {patch.stderr.split()[-1]}", input=patch.raw)
    assert (repository / "apps/web/a").read_text() == "new\n"


@pytest.mark.parametrize("busy", ["", BUSY], ids=["idle", "busy"])
@pytest.mark.parametrize("replace", ["rm -r d; echo precious >d", "mv d real; ln -s real d"],
                         ids=["file", "link"])
@pytest.mark.parametrize("keeps", ["host", "sandbox"])
def test_a_changed_directory_that_the_host_replaces_is_a_conflict(cowfold, busy, replace, keeps):
    project = Project(cowfold, {"d/e/old": "old\n", "other": ""}).commit()
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"echo new >d/e/new; echo edit >other; {busy}")
    project.sh(replace)
    before = project.tree()["d"]
    rows = cowfold("diff", "--json", sandbox).json()
    assert [row["path"] for row in rows if row["conflict"]] == ["d"]
    patch = cowfold("diff", "--patch", sandbox)
    assert "leaves out 'd/e/new'" in patch.stderr and "+edit" in patch.stdout
    project.sh("git apply --check", input=patch.raw)
    assert "cowfold sync" in cowfold.refuse("apply", sandbox)
    assert sync(cowfold, sandbox) == ([], ["d"])
    cowfold.refuse("apply", sandbox)
    assert project.tree()["d"] == before

    if keeps == "host":
        cowfold.exec(sandbox, "mv d mine; mv d.cowfold-host d")
    else:
        cowfold.exec(sandbox, "rm d.cowfold-host")
    cowfold("apply", sandbox)
    assert (project / ("mine" if keeps == "host" else "d") / "e/new").read_text() == "new\n"
    assert keeps == "sandbox" or project.tree()["d"] == before
    assert cowfold("diff", sandbox).stdout == ""


def test_a_patch_of_part_of_a_new_directory_leaves_the_file_that_it_replaces(cowfold):
    project = Project(cowfold, {"d": "old\n"}).commit()
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "rm d; mkdir d; echo new >d/f")
    part = cowfold("diff", "--patch", sandbox, "d/f")
    assert part.stdout == "" and "leaves out 'd/f'" in part.stderr
    project.sh("git apply", input=cowfold("diff", "--patch", sandbox, "d").raw)
    assert (project / "d/f").read_text() == "new\n"
