"""Git works inside as it does outside, without its credentials, and spares the host's worktrees."""

import json
import subprocess

import pytest

from harness import SLOWDOWN, as_identity
from harness.projects import GIT_IDENTITY as GIT
from harness.projects import Link, Project, apply, changes

pytestmark = as_identity("root", "user")

MODES = ["overlay", "copy", "ro", "rw"]


def run(cowfold, project, script, *options, mode="overlay"):
    return cowfold.sh(f"set -e; {script}", "--project", project, "--project-mode", mode, *options,
                      image="host")


@pytest.mark.parametrize("mode", MODES)
def test_credentials_in_the_configuration_are_hidden(cowfold, mode):
    project = Project(cowfold, {"a": ""}).commit()
    project.write({"ci.ini": '[url "https://SECRET@good.test/"]\ninsteadOf = gh:\n',
                   "sub/b": ""})
    project.sh("""git config http.https://good.test/.extraHeader 'AUTHORIZATION: basic SECRET'
        git remote add origin https://ci:SECRET@good.test/a.git
        git remote add ssh ssh://git@good.test/a.git; git config include.path ../ci.ini
        git config credential.helper '!echo password=SECRET'; git config alias.q '!echo "a\\b"'
        git -C sub init -q; git -C sub config github.token SECRET
        git clone -q . ../data; git -C ../data config http.extraheader SECRET""")
    script = "git remote get-url origin; git remote get-url ssh; git config alias.q"
    assert run(cowfold, project, f"{script}; git ls-remote --get-url gh:x; ! grep -rl SECRET . /d",
               "-v", "data:/d:ro", mode=mode) == \
        'https://good.test/a.git\nssh://git@good.test/a.git\n!echo "a\\b"\nhttps://good.test/x\n'
    assert "SECRET" in run(cowfold, project, script, "--no-default-hide", mode=mode)


@pytest.mark.parametrize("mode", ["overlay", "ro"])
def test_a_credential_that_the_host_adds_while_a_process_runs_is_hidden(cowfold, mode):
    project = Project(cowfold, {"a": ""}).commit()
    sandbox = cowfold.create("--project", project, "--project-mode", mode, image="host")
    cowfold.exec(sandbox, "sleep 600 >/dev/null 2>&1 &")
    project.sh("git config http.extraHeader SECRET")
    assert cowfold.exec(sandbox, "grep -r SECRET .git; git log --format=%s") == "first\n"


def test_a_cleaned_configuration_is_neither_shown_by_a_patch_nor_applied(cowfold):
    project = Project(cowfold, {"a": ""}).commit()
    project.write({"ci.ini": "[http]\nextraHeader = SECRET\n"})
    project.sh("git config include.path ../ci.ini; git config http.extraHeader SECRET")
    before = project.tree()
    sandbox = cowfold.create("--project", project, image="host")
    cowfold.exec(sandbox, "git config a.b c; echo >> ci.ini")
    assert "SECRET" not in cowfold("diff", "--patch", sandbox).stdout
    assert set(apply(cowfold, sandbox, "--allow-unsafe", expect=1)[1]) == {".git/config", "ci.ini"}
    assert project.tree() == before


@pytest.mark.parametrize("mode", ["overlay", "rw"])
def test_the_users_settings_come_along(cowfold, mode):
    project = Project(cowfold, {"a": ""}).commit()
    Project(cowfold, name="").write({
        ".gitconfig": '[user]\nname = "A \\"B\\" C"\nemail = home@example.com\n'
                      '[github]\ntoken = SECRET\n'
                      '[includeIf "gitdir:~/project/"]\npath = work.ini\n[core]\nautocrlf = input\n'
                      'attributesFile = ~/attributes\n[filter "up"]\nclean = tr a-z A-Z\n',
        "work.ini": "[user]\nemail = work@example.com\n", "attributes": "*.up filter=up",
        ".config/git/ignore": "*.swp\r\n", "private": "SECRET"})
    project.write({".env": "SECRET"})
    project.sh("git config core.excludesFile ~/private")
    assert "SECRET" not in run(cowfold, project, "cat /run/cowfold/git-rules/*", mode=mode)
    project.sh("git config --unset core.excludesFile")
    assert run(cowfold, project, """printf 'x\\r\\n' > f.up; touch f.swp; git add .
        git commit -qm inside; git show --format='%an %ae' --name-only; git show :f.up""",
               mode=mode) == 'A "B" C work@example.com\n\nf.up\nX\n'


@pytest.mark.parametrize("mode", ["overlay", "rw"])
@pytest.mark.parametrize("top", ["project", "two"])
def test_no_command_harms_the_hosts_other_worktrees(cowfold, mode, top):
    main = Project(cowfold, {"a": ""}).commit()
    main.sh("""for w in one two three; do git worktree add -q ../$w
               $GIT -C ../$w commit -q --allow-empty -m $w; done; git -C ../one switch -q --detach
               $GIT -C ../one commit -q --allow-empty -m detached""")
    state = """git worktree list --porcelain; git -C ../one fsck 2>&1; git -C ../one log --format=%s
               git -C ../three status --short; git status --short"""
    before = main.sh(state)
    sandbox = cowfold.create("--project", top, "--project-mode", mode, image="host")
    cowfold.exec(sandbox, """set -e; git worktree prune --expire now; git gc -q --prune=now
        test $(git worktree list | wc -l) = 4; set +e; git worktree repair
        git worktree list --porcelain | sed -n 's/^worktree //p' | grep -vx /workspace |
            while read w; do git worktree remove -ff $w; git worktree move $w /tmp/moved; done
        git branch -D three; git update-ref --no-deref worktrees/one/HEAD HEAD; true""")
    if mode == "overlay":
        cowfold("apply", "--allow-unsafe", sandbox, expect=None)
    assert main.sh(state) == before


@pytest.mark.parametrize("mode", ["overlay", "ro"])
def test_a_worktree_within_the_project_works(cowfold, mode):
    project = Project(cowfold, {"a": "", ".gitignore": "trees\n"}).commit()
    project.sh("git worktree add -q trees/fix")
    assert run(cowfold, project, """git worktree prune -nv 2>&1; cd trees/fix; git status --short
        git rev-parse --show-toplevel --abbrev-ref HEAD""", mode=mode) == \
        "/workspace/trees/fix\nfix\n"


@pytest.mark.parametrize("mode", ["overlay", "rw"])
@pytest.mark.parametrize("link", ["ln -s ../kept .git", "echo gitdir: $HOME/kept > .git"])
def test_a_repository_that_does_not_name_the_project_needs_the_flag(cowfold, link, mode):
    project = Project(cowfold, {"a": ""}).commit()
    project.sh(f"mv .git ../kept; {link}")
    result = cowfold("run", "--project", project, "host", "git", "log", expect=128)
    assert "--git-dir" in result.stderr and str(cowfold.home / "kept") in result.stderr
    assert run(cowfold, project, f"{GIT} commit -q --allow-empty -m two; git log --format=%s",
               "--git-dir", "kept", mode=mode) == "two\nfirst\n"


def test_alternates_come_along_only_if_the_project_has_their_history(cowfold):
    Project(cowfold, {"a": ""}, name="mirror").commit().sh("""git clone -q --shared . ../middle
        $GIT -C ../middle commit -q --allow-empty -m middle; git clone -q --shared ../middle ../p
        echo ../../../middle/.git/objects > ../p/.git/objects/info/alternates""")
    sandbox = cowfold.create("--project", "p", image="host")
    assert cowfold.exec(sandbox, f"{GIT} commit -q --allow-empty -m inside; git log --format=%s") \
        == "inside\nmiddle\nfirst\n"
    cowfold("apply", "--branch", "agent", sandbox)
    stranger = Project(cowfold, {"b": ""}).commit()
    objects = cowfold.home / "mirror/.git/objects"
    stranger.write({".git/objects/info/alternates": f"{objects}\n"})
    result = cowfold("run", "--project", stranger, "host", "test", "-e", objects, expect=1)
    assert "--git-dir" in result.stderr
    run(cowfold, stranger, f"test -e {objects}", "--git-dir", objects)


def test_a_patch_of_a_binary_file_suits_a_repository_with_sha256(cowfold):
    project = Project(cowfold, {"a": b"\0one"})
    project.sh("git init -q --object-format=sha256; git add a")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo two >> a")
    project.sh("git apply", input=cowfold("diff", "--patch", sandbox).raw)
    assert (project / "a").read_bytes() == b"\0onetwo\n"


@pytest.mark.parametrize("damage", ["rm -r .git/objects", "echo >.git/HEAD"])
def test_hooks_are_guarded_in_a_repository_that_git_does_not_recognize(cowfold, damage):
    project = Project(cowfold, {"tools/pre-commit": ""}).commit()
    project.sh(f"git config core.hooksPath tools; {damage}")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo x > tools/pre-commit")
    assert set(apply(cowfold, sandbox, expect=1)[1]) == {"tools/pre-commit"}


def test_diff_and_apply_need_no_git_on_the_host(cowfold):
    project = Project(cowfold, {"a": "one\n", ".env": "SECRET"}).commit()
    project.sh("git config http.extraHeader SECRET; git config core.hooksPath 'my hooks'")
    subprocess.run(["mount", "--bind", "/dev/null", "/usr/bin/git"], check=True)
    try:
        sandbox = cowfold.create("--project", project)
        assert cowfold.exec(sandbox, "echo two >> a; cat .git/config; ! cat .env") == ""
        assert "+two" in cowfold("diff", "--patch", sandbox).stdout
        for option in ["--skip-ignored", "--branch=agent"]:
            assert "Install git" in cowfold.refuse("apply", option, sandbox)
        assert apply(cowfold, sandbox) == ({"a"}, {})
        cowfold.exec(sandbox, "mkdir 'my hooks'; touch 'my hooks/pre-push'")
        assert set(apply(cowfold, sandbox, expect=1)[1]) == {"my hooks/pre-push"}
    finally:
        subprocess.run(["umount", "/usr/bin/git"], check=True)


@pytest.mark.parametrize("where", ["git config --global", "git config --file ../team.ini"])
def test_hooks_are_guarded_wherever_they_are_configured(cowfold, where):
    project = Project(cowfold, {"tools/hooks/pre-commit": ""}).commit()
    project.sh(f"git config include.path ../../team.ini; {where} core.hooksPath tools/hooks")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "echo x > tools/hooks/pre-commit")
    assert set(apply(cowfold, sandbox, expect=1)[1]) == {"tools/hooks/pre-commit"}
    run(cowfold, project, "! touch tools/hooks/pre-push", mode="rw")


@pytest.mark.parametrize("mode", MODES)
def test_a_tracked_file_that_equals_the_index_is_hidden_only_on_request(cowfold, mode):
    project = Project(cowfold, {".env.test": "shared\n", ".env.ci": "shared\n",
                                ".env.asked": "shared\n"}).commit()
    project.write({".env": "SECRET", ".env.ci": "SECRET\n"})
    result = cowfold("run", "--project", project, "--project-mode", mode, "--hide", "*.asked",
                     "host", "grep", "-r", "--exclude-dir=.git", ".")
    assert result.stdout == ".env.test:shared\n"
    (warning,) = [line for line in result.stderr.splitlines() if "hidden" in line]
    assert ".env, .env.asked, .env.ci" in warning and ".env.test" not in warning
    assert run(cowfold, project, "! grep -s . .env.test", "--hide", ".git", mode=mode) == ""


def test_such_a_file_is_an_ordinary_one_until_the_host_puts_a_secret_in_it(cowfold):
    project = Project(cowfold, {".env.test": "one\n"}).commit()
    project.sh("git switch -qc other; echo two > .env.test; $GIT commit -qam two; git switch -q -")
    editor, reader = (cowfold.create("--project", project, image="host") for _ in range(2))
    assert cowfold.exec(editor, "git switch -q other; cat .env.test") == "two\n"
    assert changes(cowfold, editor) == {".env.test": "modified"}
    cowfold.exec(reader, "cat .env.test; sleep 600 >/dev/null 2>&1 &")
    assert apply(cowfold, editor)[0] == {".env.test"}
    project.write({".env.test": "SECRET\n"})
    assert "SECRET" not in cowfold.exec(reader, "cat .env.test; true")


def test_such_a_file_is_named_once_when_it_becomes_hidden(cowfold):
    project = Project(cowfold, {".env.test": "one\n"}).commit()
    sandbox = cowfold.create("--project", project)
    agent = cowfold.mcp("--project", project, "--default-image", "busybox")
    agent.sh("cat .env.test")
    project.write({".env.test": "SECRET\n"})
    assert "'.env.test' is now hidden" in cowfold("exec", sandbox, "true").stderr
    assert "'.env.test'" in str(agent.call("execute_command", command="true")["warnings"])
    project.write({"other": ""})
    assert cowfold("exec", sandbox, "true").stderr == ""
    assert "warnings" not in agent.call("execute_command", command="true")


@pytest.mark.parametrize("mode", ["overlay", "ro"])
def test_the_model_is_told_once_what_is_hidden_and_again_if_it_reads_one(cowfold, mode):
    project = Project(cowfold, {".env": "SECRET", "keys/a": "SECRET", "link": Link("nowhere")})
    agent = cowfold.mcp("--project", project, "--project-mode", mode, "--hide", "keys",
                        "--default-image", "busybox")
    assert ".env, keys" in str(agent.call("execute_command", command="true")["warnings"])
    assert "warnings" not in agent.call("execute_command", command="true")
    for path in [".env", "/workspace/keys/a"]:
        assert "is hidden" in agent.refuse("read_file", path=path)["message"]
    assert "is hidden" not in agent.refuse("read_file", path=".env.missing")["message"]


IGNORED = """mkdir -p .cache/deep dist src/__pycache__; touch dist/app.js src/__pycache__/m.pyc
    echo new > src/m.py; echo two > kept.log; touch new.log ':odd.log'; rm -r old; ln -s src old"""


def ignoring(cowfold):
    project = Project(cowfold, {"src/m.py": "", "kept.log": "", "old/a": ""}).commit()
    project.write({".gitignore": ".cache/\ndist\n__pycache__/\n", ".git/info/exclude": "*.log\n"})
    return project


def test_skip_ignored_counts_what_it_leaves_out_unless_a_path_names_it(cowfold):
    project = ignoring(cowfold)
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, IGNORED)
    real = {"src/m.py", "kept.log", "old", "old/a"}
    assert set(changes(cowfold, sandbox, "--skip-ignored")) == real
    assert "5 changes" in cowfold("diff", "--skip-ignored", "-p", sandbox).stderr
    assert set(changes(cowfold, sandbox, "--skip-ignored", "src", "dist/**", "n*.log")) == \
        {"src/m.py", "dist/app.js", "new.log"}
    reply = cowfold("apply", "--json", "--skip-ignored", sandbox).json()
    assert (set(reply["applied"]), reply["ignored"]) == (real, 5)
    assert not {"dist", ".cache", "src/__pycache__"} & set(project.tree())
    cowfold.sh("touch x.log y", "--project", project, "--skip-ignored", "--apply", "**")
    assert {"x.log", "y"} & set(project.tree()) == {"y"}


def test_what_git_ignores_crowds_nothing_out(cowfold):
    project = Project(cowfold, {".gitignore": "a-cache\n"})
    flood = "mkdir a-cache; for i in $(seq 1100); do seq 200 > a-cache/$i; done; seq 300 > real"
    for options in [[], ["--skip-ignored"]]:
        agent = cowfold.mcp("--project", project, "--default-image", "busybox", *options)
        agent.sh(flood, timeoutMs=int(30_000 * SLOWDOWN))
        listed = agent.call("list_changes", patch=True)
        assert "real" in [change["path"] for change in listed["changes"]]
        assert "+++ b/real\n" in listed["patch"]
        assert listed.get("ignored") == (1100 if options else None)
        agent.sh("rm -r a-cache real")


def test_the_clients_entry_skips_what_git_ignores(cowfold):
    def arguments(*options):
        printed = cowfold("mcp-config", "cursor", *options).stdout
        return " ".join(json.loads(printed)["mcpServers"]["cowfold"]["args"])

    project = Project(cowfold)
    assert arguments("--project", project).count("--skip-ignored") == 1
    assert arguments("--project", project, "--skip-ignored").count("--skip-ignored") == 1
    assert "--skip-ignored" not in arguments()
