"""`cowfold diff` and list_changes: what a sandbox changed, as a list and as a patch."""

import os
import pty
import random
import shlex
import stat
import subprocess

import pytest

from harness import as_identity, every_identity
from harness.projects import GIT_IDENTITY, Link, Project, apply, changes, read_tree
from harness.runtime import GVISOR

FIFO = [] if GVISOR else ["fifo"]  # gVisor keeps one in its memory


@every_identity
def test_every_kind_of_change_is_listed(cowfold):
    project = Project(cowfold, {"edited": "a", "same": "a", "gone": "", "tool": "", "tree/a/b": "",
                                "link": Link("same"), "redone/kept": "k", "redone/lost": "",
                                "was-file": "", "was-dir/x": "", "private/": None, "hollow/": None})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, """set -e; printf b > edited; rm same; printf a > same; chmod +x tool
        rm -r gone tree redone was-file was-dir hollow; ln -sf edited link; chmod 700 private
        mkdir -p redone was-file new/empty deep/er; printf k > redone/kept; touch was-dir deep/er/f
        mkfifo fifo; touch temporary; rm temporary; chown 0:0 edited""")
    assert cowfold("diff", sandbox).stdout.splitlines() == [
        "A deep/er/f", "M edited", *(f"A {name}  (special)" for name in FIFO),
        "D gone", "D hollow  (directory)",
        "M link  (link)", "A new/empty  (directory)", "M private  (directory)  (mode 755 -> 700)",
        "D redone/lost", "M tool  (mode 644 -> 755)", "D tree/a/b", "M was-dir", "D was-dir/x",
        "M was-file  (directory)"]
    assert set(changes(cowfold, sandbox, "/workspace/tree", "**/f", "./edited")) == \
        {"tree/a/b", "deep/er/f", "edited"}
    assert "not in the project" in cowfold.refuse("diff", sandbox, "../x")


def test_a_diff_reads_only_the_directories_that_changed(cowfold):
    project = Project(cowfold, {"touched/a": "", "untouched/b": ""})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo x > touched/a; rm -r touched")
    for name in ["touched", "untouched"]:
        os.utime(project / name, (0, 1))
    assert changes(cowfold, sandbox) == {"touched/a": "deleted"}
    assert [(project / name).stat().st_atime > 0 for name in ["touched", "untouched"]] == \
        [True, False]


def test_only_an_overlaid_or_copied_project_has_changes(cowfold):
    for options, cause in [([], "no project"),
                           (["--project", Project(cowfold), "--project-mode", "rw"], "bound")]:
        sandbox = cowfold.create(*options)
        assert cause in cowfold.refuse("diff", sandbox)
        assert cause in cowfold.refuse("apply", sandbox)


SEEDS = int(os.environ.get("COWFOLD_SEEDS", "2"))
NAMES = ["a", "b.c", "dir", "with space", "-dash", "new\nline", "tab\there", 'q"uo\\te', "é",
         os.fsdecode(b"latin\xe9"), "*", "esc\x1b[2J"]
LINES = [b"one\n", b"two\n", b"crlf\r\n", b"\n", b"-- a/x\n", b"@@ -1 +1 @@\n", "ü\n".encode()]


def random_content(rng):
    text = b"".join(rng.choices(LINES, k=rng.choice([0, 1, 5, 40])))
    return rng.choice([text, text, text + b"no newline", text + b"\xff", rng.randbytes(20) + b"\0"])


def random_path(rng):
    return "/".join(rng.choices(NAMES[:3], k=rng.randrange(3)) + [rng.choice(NAMES)])


def random_edit(rng):
    """Returns a shell command, which may fail. No edit writes through a link."""
    name = random_path(rng)
    path, other = (shlex.quote(f"./{each}") for each in (name, random_path(rng)))
    parent = shlex.quote(f"./{os.path.dirname(name)}")
    write = "printf '" + "".join(f"\\{byte:03o}" for byte in random_content(rng)) + "'"
    return rng.choice([
        f"mkdir -p {parent}; {write} > {path}", f"{write} >> {path}", f"rm -rf {path}",
        f"rm -rf {path}; mkdir -p {path}; {write} > {path}/inner", f"mv {path} {other}",
        f"rm -rf {path}; {write} > {path}", f"test -f {path} && chmod 755 {path}",
        f"rm -rf {path}; ln -s missing/{rng.randrange(3)} {path}", f"ln {path} {other}",
        f"sed -i 2d {path}", f"seq 30000 | tr 5 '\\0' > {path}"])


def random_project(cowfold, rng, name):
    project = Project(cowfold, name=name)
    edits = "\n".join(random_edit(rng) for _ in range(60))
    project.sh(f"set +e; exec 2>/dev/null; mkdir -p dir/a\n{edits}\ntrue")
    return project


def files_only(tree):
    return {path: entry for path, entry in tree.items() if not stat.S_ISDIR(entry[0])}


@pytest.mark.parametrize("seed", range(SEEDS))
@as_identity("root", "user")
def test_the_patch_and_apply_both_reproduce_random_edits(cowfold, seed):
    rng = random.Random(f"{seed}{cowfold.identity.name}")
    project = random_project(cowfold, rng, "project")
    out = Project(cowfold, name="out")
    out.sh(f"cp -a {project} patched")
    sandbox = cowfold.create("--project", project, "--project-mode", ["overlay", "copy"][seed % 2],
                             "-v", f"{out}:/out:rw")
    for round in range(3):
        edits = "\n".join(random_edit(rng) for _ in range(40))
        before = project.tree()
        cowfold.exec(sandbox, f"{edits}\nrm -rf /out/seen; cp -a /workspace /out/seen")
        seen = read_tree(out / "seen")
        assert project.tree() == before != seen
        if round == 1:
            cowfold("stop", sandbox)
        # Git knows no empty directories, and will not put a file in the place of one that has any.
        out.sh("find patched -mindepth 1 -type d -empty -delete")
        out.sh("cd patched; git apply --whitespace=nowarn",
               input=cowfold("diff", "--patch", sandbox).raw)
        assert files_only(read_tree(out / "patched")) == files_only(seen)
        cowfold("apply", sandbox)
        assert project.tree() == seen
        assert changes(cowfold, sandbox) == {}
        out.sh(f"rm -rf patched; cp -a {project} patched")


def on_a_terminal(cowfold, *args):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        cowfold(*args, stdout=theirs, stderr=theirs)
        shown = screen.read(65536)
        os.close(theirs)
        return shown


def test_a_terminal_gets_colour_and_none_of_the_files_own_escapes(cowfold):
    sandbox = cowfold.create("--project", Project(cowfold, {"a": "old\n"}))
    cowfold.exec(sandbox, r"printf '\tnew\033[2J\n' > a; touch $(printf 'b\033]0;title\a')")
    shown = on_a_terminal(cowfold, "diff", "--patch", sandbox)
    assert b"\x1b[31m-old" in shown and b"\x1b[32m+\tnew\\x1b[2J" in shown
    assert b"\x1b[2J" not in shown and b"\x1b]" not in shown
    assert b"\x1b" not in cowfold("diff", sandbox).raw + cowfold("apply", sandbox).raw


def test_what_a_patch_cannot_carry_is_named(cowfold):
    project = Project(cowfold, {"private": "", "a": "old\n"}).commit()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, f"""echo new > a; {GIT_IDENTITY} commit -qam second; mkfifo fifo
        truncate -s 1T huge; mkdir empty; chmod 600 private; touch .git/hooks/x
        python3 -c 'import os\nfor _ in range(1400): os.mkdir("dd"); os.chdir("dd")'""")
    result = cowfold("diff", "--patch", sandbox)
    for name in [*FIFO, "huge", "empty", "private", ".git/hooks/x", "dd/dd/dd"]:
        assert f"leaves out '{name}" in result.stderr
    assert "records in '.git'" in result.stderr
    project.sh("git apply --check", input=result.raw)
    assert ".git/index" in changes(cowfold, sandbox, ".git")

    applied, refused = apply(cowfold, sandbox, expect=1)
    assert applied == {"a", "huge", "empty", "private"}
    assert {path[:8] for path in refused} == {*FIFO, ".git", ".git/hoo", "dd/dd/dd"}
    assert (project / "huge").stat().st_blocks == 0 and not (project / "dd").exists()


def test_links_that_the_sandbox_made_are_never_followed(cowfold):
    outside = Project(cowfold, {"file": "CANARY\n"}, name="outside")
    project = Project(cowfold, {"dir/file": "old\n", "file": "old\n", "out": Link(str(outside))})
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, f"""rm -r dir file out; ln -s {outside} dir; ln -s {outside}/file file
                              mkdir out; echo planted > out/file""")
    assert "CANARY" not in cowfold("diff", "--patch", sandbox).stdout
    apply(cowfold, sandbox, "--allow-unsafe", "out/file")
    assert (project / "out/file").read_text() == "planted\n"
    assert (outside / "file").read_text() == "CANARY\n"


def test_the_tools_list_and_apply_only_as_the_operator_allows(cowfold):
    project = Project(cowfold, {"a": "old\n"})
    options = ["--project", project, "--default-image", "busybox"]
    assert "apply_changes" not in cowfold.mcp(*options).tools()
    server = cowfold.mcp(*options, "--allow-apply")
    server.sh("echo new > a; echo {} > .mcp.json; seq 99999 > big; mkdir many; cd many; "
              "seq 1500 | xargs touch")
    listed = server.call("list_changes", patch=True)
    assert (len(listed["changes"]), listed["truncated"]) == (1000, 503)
    assert [item["path"] for item in listed["omitted"]] == ["big"]
    assert server.call("list_changes", path="typo")["unmatched"] == ["typo"]
    one = server.call("list_changes", path="a", patch=True)
    assert one["changes"] == [{"path": "a", "kind": "modified", "type": "file", "conflict": False}]
    assert subprocess.run(["git", "apply", "--check"], input=one["patch"].encode(),
                          cwd=project).returncode == 0
    assert "unsafe" in server.refuse("apply_changes", unsafe=True)["message"]
    assert "not in the project" in server.refuse("apply_changes", paths=["/etc/passwd"])["message"]
    result = server.call("apply_changes", paths=["a", ".mcp.json"])
    assert (result["applied"], result["refused"][0]["path"]) == (["a"], ".mcp.json")
    assert set(project.tree()) == {"a"}


def test_pictures_do_not_crowd_code_out_of_a_patch(cowfold):
    project = Project(cowfold, {"code": "old\n", "dir": b"\0", "file/a": b"\0"})
    server = cowfold.mcp("--project", project, "--default-image", "busybox")
    server.sh("head -c 180000 /dev/zero > a.png; seq 9000 > code; "
              "rm -r dir file; mkdir dir; echo a > dir/a; echo b > file")
    listed = server.call("list_changes", patch=True)
    assert "+9000\n" in listed["patch"]
    assert [item["path"] for item in listed["omitted"]] == ["a.png"]
    project.sh("git apply", input=listed["patch"].encode())
    assert [(project / name).read_text() for name in ("dir/a", "file")] == ["a\n", "b\n"]
