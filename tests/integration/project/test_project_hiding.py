"""Secret files stay on the host, and git still works on what is left."""

import os
import subprocess

import pytest

from harness import as_identity, every_identity
from harness.projects import GIT_IDENTITY, Link, Project, apply, changes
from harness.runner import Cowfold

MODES = ["overlay", "copy", "ro", "rw"]
SECRETS = [".env", ".env.local", "api/.ENV.production", "deep/er/.netrc", ".git-credentials",
           "certs/server.pem", "config/keys/a", "vault/real"]
SHOWN = [".env.example", "api/.env.local.sample", "venv/.env/bin/python", "a.env.c",
         "other/config/keys/a"]
HIDE = ["--hide", "*.pem", "--hide", "config/keys/"]


def secretive(cowfold):
    return Project(cowfold, {**dict.fromkeys(SECRETS, "SECRET\n"), **dict.fromkeys(SHOWN, "shown"),
                             "web/.env": Link("../vault/real")})


def readable(cowfold, word, *options, top="."):
    return set(cowfold.sh(f"cd {top}; grep -rl {word} . 2>/dev/null | cut -c3-", *options).split())


@every_identity
@pytest.mark.parametrize("mode", MODES)
def test_secrets_are_unreadable_and_the_host_is_untouched(cowfold, mode):
    project = secretive(cowfold)
    before = project.tree()
    options = ["--project", project, "--project-mode", mode, *HIDE]
    assert readable(cowfold, "-e SECRET -e shown", *options) == set(SHOWN)
    cowfold.sh("echo x > .env; rm -f .env.local config/keys/a; true", *options)
    assert project.tree() == before


@pytest.mark.parametrize("mode", ["ro", "rw", "overlay"])
def test_secrets_are_hidden_in_volumes(cowfold, mode):
    volume = f"{secretive(cowfold)}:/v:{mode}"
    assert readable(cowfold, "-e SECRET -e shown", "-v", volume, *HIDE, top="/v") == set(SHOWN)


@as_identity("user")
def test_a_tree_wide_enough_to_be_read_in_parallel_loses_nothing(cowfold):
    tops = [f"{index}/sub" for index in range(600)]
    project = Project(cowfold, {f"{top}/{name}": name for top in tops for name in ["a", ".env"]})
    sandbox = cowfold.create("--project", project)
    assert cowfold.exec(sandbox, "cat */sub/.env */sub/a 2>/dev/null; rm */sub/a") == "a" * 600
    assert changes(cowfold, sandbox) == {f"{top}/a": "deleted" for top in tops}
    for top in tops[::150]:
        cowfold.exec(sandbox, f"! cat {top}/new")
        project.write({f"{top}/new": ""})
        cowfold.exec(sandbox, f"cat {top}/new")


@as_identity("user")
def test_a_directory_that_cannot_be_searched_for_secrets_is_hidden(cowfold):
    project = Project(cowfold, {"blind/.env": "SECRET"})
    project.sh("mkdir -p $(printf 'deep%.0s/' $(seq 800))")
    os.chown(project / "blind", 0, 0)
    (project / "blind").chmod(0o711)
    for mode in ["overlay", "copy", "ro"]:
        assert cowfold.sh("cat blind/.env; find deep | wc -l", "--project", project,
                          "--project-mode", mode) == ("761\n" if mode == "ro" else "760\n")
    sandbox = cowfold.create("--project", project)
    cowfold.exec(sandbox, "mkdir blind")
    assert changes(cowfold, sandbox) == {"blind": "added!"}


def test_a_pattern_may_go_through_links_and_differ_in_case(cowfold):
    project = Project(cowfold, {"config": Link("real"), **dict.fromkeys(
        ["real/keys/a", "b", "C.PEM", "D/e", "real/shown"], "text")})
    (cowfold.home / "alias").symlink_to(project)
    assert readable(cowfold, "text", "--project", "alias", *HIDE, "--hide", "d/e",
                    "--hide", cowfold.home / "alias/b") == {"real/shown"}


def test_a_writable_bind_cannot_redirect_the_way_to_a_secret(cowfold):
    project = Project(cowfold, {".env": Link("now/env"), "now": Link("v1"), "v1/env": "SECRET"})
    sandbox = cowfold.create("--project", project, "--project-mode", "rw")
    cowfold.exec(sandbox, "rm now; touch poke")
    assert cowfold.exec(sandbox, "cat v1/env") == ""


def test_a_bare_repository_does_not_show_the_worktrees_in_it(cowfold):
    Project(cowfold, {"config/keys/a": "SECRET"}).commit().sh(
        "git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q main")
    assert cowfold.sh("git log --format=%s; ! ls /run/cowfold/git/main", "--project",
                      "bare.git/main", *HIDE, image="host") == "first\n"


def test_no_default_hide_leaves_only_the_patterns(cowfold):
    project = secretive(cowfold)
    assert readable(cowfold, "SECRET", "--project", project, "--no-default-hide", "--hide",
                    f"{project}/certs", "--hide", "/workspace/api", "--hide", "**/keys/**") == \
        {".env", ".env.local", "deep/er/.netrc", ".git-credentials", "vault/real", "web/.env"}


def test_covers_do_not_spread_to_a_host_whose_mounts_are_shared(cowfold):
    project = secretive(cowfold)
    subprocess.run(["mount", "--bind", "--make-shared", project, project], check=True)
    cowfold.create("--project", project, "--project-mode", "rw")
    mounts = open("/proc/thread-self/mountinfo").read()
    subprocess.run(["umount", "--recursive", project], check=True)
    assert f"{project}/" not in mounts


@pytest.mark.parametrize("mode", ["overlay", "ro", "rw"])
def test_a_secret_that_appears_later_is_hidden_too(cowfold, mode):
    project = Project(cowfold, {".env": "SECRET", "a": "shown\n"})
    sandbox = cowfold.create("--project", project, "--project-mode", mode)
    cowfold.exec(sandbox, "ls")
    project.save(".env", "SECRET")
    project.write({"new/dir/.env": "SECRET", "new/b": "shown\n"})
    assert cowfold.exec(sandbox, "cat .env new/dir/.env; cat a new/b") == "shown\nshown\n"


def test_renaming_a_directory_does_not_uncover_a_path_in_a_writable_bind(cowfold):
    project = secretive(cowfold)
    sandbox = cowfold.create("--project", project, "--project-mode", "rw", *HIDE)
    cowfold.exec(sandbox, "mv config c2; mv vault v2; mv web other; ln .env twin; touch poke")
    assert cowfold.exec(sandbox, "grep -rl SECRET . 2>/dev/null; true") == ""


@as_identity("root", "user")
@pytest.mark.parametrize("mode", MODES)
def test_the_store_and_configuration_are_hidden_inside_a_mount(cowfold, mode):
    project = Project(cowfold, {"a": "shown\n", "etc/own.json": '{"env": {"A": "SECRET"}}'})
    with Cowfold(cowfold.machine, cowfold.identity, project / ".store") as inner:
        inner.load_images("busybox")
        assert inner.sh("cat a etc/own.json; ls -A .store; true", "--project", project,
                        "--project-mode", mode, "--config", project / "etc/own.json") == "shown\n"


def test_the_configuration_cannot_be_supplied_by_an_apply(cowfold):
    project = Project(cowfold)
    sandbox = cowfold("create", "--project", project, "busybox",
                      env={"XDG_CONFIG_HOME": str(project / "xdg")}).stdout.strip()
    for script in ["mkdir -p xdg/cowfold; echo {} > xdg/cowfold/config.json",
                   "rm -r xdg; ln -s d xdg"]:
        cowfold.exec(sandbox, script)
        assert not apply(cowfold, sandbox, "--allow-unsafe", expect=1)[0]
        assert project.tree() == {}


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_hiding_is_no_deletion_and_no_patch_shows_a_secret(cowfold, mode):
    project = secretive(cowfold)
    sandbox = cowfold.create("--project", project, "--project-mode", mode, *HIDE)
    assert changes(cowfold, sandbox) == {}
    cowfold.exec(sandbox, "rm -r api deep config; echo own > .env; echo own > vault/real")
    assert changes(cowfold, sandbox) == {"api/.env.local.sample": "deleted", ".env": "added!",
                                         "vault/real": "added!"}
    assert "SECRET" not in cowfold("diff", "--patch", sandbox).stdout
    applied, refused = apply(cowfold, sandbox, "--allow-unsafe", expect=1)
    assert (applied, set(refused)) == ({"api/.env.local.sample"}, {".env", "vault/real"})
    assert all((project / name).read_text() == "SECRET\n" for name in SECRETS)


COMMIT = f"""echo new > new; git add .; {GIT_IDENTITY} commit -qm second
             git show --name-status --format="""


@as_identity("root", "user")
@pytest.mark.parametrize("mode, version", [("overlay", 2), ("copy", 4), ("rw", 2)])
def test_git_add_passes_over_hidden_files_tracked_or_not(cowfold, mode, version):
    project = Project(cowfold, {"a": "", "my app/.env": "SECRET", "keys/k": "SECRET"}).commit()
    project.write({".env": "SECRET"})
    project.sh(f"git update-index --index-version {version}")
    out = cowfold.sh(f"set -e; git fsck; {COMMIT}; git status --short", "--project", project,
                     "--project-mode", mode, "--hide", "keys", image="host")
    assert out == "A\tnew\n"


SUBMODULE = """git init -qb main ../library; cd ../library; touch l; git add l; $GIT commit -qm lib
               cd - >/dev/null; git -c protocol.file.allow=always submodule -q add ../library lib
               $GIT commit -qm submodule"""


@pytest.mark.parametrize("mode, identity", zip(MODES, ["root", "user"] * 2), indirect=["identity"])
@pytest.mark.parametrize("kind", ["linked, tree", "project/lib"])
def test_git_works_in_a_linked_worktree_and_in_a_submodule(cowfold, mode, kind):
    main = Project(cowfold, {"a": ""}).commit()
    main.sh(f"""{SUBMODULE}; git worktree add -qb other '../linked, tree'; cd '../linked, tree'
                git -c protocol.file.allow=always submodule -q update --init""")
    before = main.tree()
    script = "set -e; git status --short; git rev-parse --show-toplevel; git log -1 --format=%s"
    out = cowfold.sh(script if mode == "ro" else f"{script}; {COMMIT}", "--project", kind,
                     "--project-mode", mode, image="host")
    subject = "lib" if kind == "project/lib" else "submodule"
    assert out == f"/workspace\n{subject}\n" + ("" if mode == "ro" else "A\tnew\n")
    if mode == "rw":
        assert main.sh(f"git -C '../{kind}' log -1 --format=%s") == "second\n"
        cowfold.sh("! git config core.pager x && ! touch $(git rev-parse --git-path hooks)/new",
                   "--project", kind, "--project-mode", mode, image="host")
    else:
        assert main.tree() == before


def test_a_git_file_cannot_name_a_directory_to_be_mounted(cowfold):
    victim = Project(cowfold, {"a": ""}, name="victim").commit()
    victim.sh("git worktree add -q ../its-own")
    for index, target in enumerate([victim / ".git", victim / ".git/worktrees/its-own", "inner"]):
        project = Project(cowfold, {".git": f"gitdir: {target}\n", "inner/gitdir": "../.git\n",
                                    "inner/commondir": f"{victim}/.git\n"}, name=f"p{index}")
        result = cowfold("run", "--project", project, "busybox", "cat", "/proc/self/mountinfo")
        assert "/run/cowfold/git " not in result.stdout
        assert ("git will not work" in result.stderr) == (target != "inner")
