"""`make install` gives a tree that works wherever it is, with completions for three shells."""

import os
import pty
import select
import shutil
import subprocess

import pytest

from harness import as_identity, wait_until
from harness.session import CHECKOUT, make


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def offers(cowfold, *words):
    return [line.split("\t")[0] for line in cowfold("complete", "--", *words).stdout.splitlines()]


@as_identity("root", "user")
@pytest.mark.images()
def test_an_installed_tree_works_after_it_is_moved(cowfold, machine, tmp_path):
    make("install", DESTDIR=tmp_path / "stage", PREFIX="/opt/cow")
    moved = (tmp_path / "stage/opt/cow").rename(tmp_path / "some where")
    (tmp_path / "link").symlink_to(moved / "bin/cowfold")
    cowfold.binary = tmp_path / "link"
    cowfold("image", "import", machine.session.archive("busybox"), "busybox")
    result = cowfold("run", "--allow", "example.test", "busybox", "sh", "-c",
                     "wget http://denied.test; echo ran")
    assert result.stdout == "ran\n" and "--allow denied.test" in result.stderr


@as_identity("user")
@pytest.mark.images()
def test_an_install_under_the_home_and_the_default_store_keep_apart(cowfold):
    cowfold.store = cowfold.home / ".local/share/cowfold"
    del cowfold.env["COWFOLD_STORE"]
    make("install", cowfold.home, PREFIX="~/.local")
    subprocess.run(["chown", "-R", cowfold.identity.login, cowfold.home], check=True)
    built, cowfold.binary = cowfold.binary, cowfold.home / ".local/bin/cowfold"
    sandbox = cowfold.create(image="host")
    make("uninstall", cowfold.home, PREFIX="~/.local")
    cowfold.binary = built
    assert cowfold.exec(sandbox, "echo kept") == "kept\n" and cowfold.sandbox_dirs()


def test_uninstall_removes_what_install_made_and_nothing_else(tmp_path):
    home = tmp_path / "a home"
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/other").touch()
    make("install", home, PREFIX="~/.local")
    pages = {f"share/man/man{page.stem[-1]}/{page.stem}" for page in CHECKOUT.glob("man/*.md")}
    assert {"bin/cowfold", "libexec/cowfold/cowfold-init", *pages} < files(home / ".local")
    profile = (home / ".local/share/apparmor/extra-profiles/cowfold").read_text()
    assert f'"{home}/.local/bin/cowfold"' in profile
    for _ in range(2):
        make("uninstall", home, PREFIX="~/.local")
    assert files(home) == {".local/bin/other"}
    assert not list(home.rglob("cowfold*"))


@pytest.mark.parametrize("manager, package", [("dnf", "libseccomp-devel"), ("pacman", "libseccomp"),
                                              ("apk", "libseccomp-dev")])
def test_setup_names_the_packages_of_other_distributions(tmp_path, manager, package):
    for program in ("awk", "dirname", "grep", "xargs", "echo"):
        (tmp_path / program).symlink_to(shutil.which(program))
    (tmp_path / manager).symlink_to(shutil.which("false"))
    done = subprocess.run([CHECKOUT / "tests/setup/install.sh", "build"], env={"PATH": tmp_path},
                          capture_output=True, text=True)
    assert done.returncode == 1 and f"with {manager}," in done.stderr
    assert package in done.stderr.split()


def test_completion_follows_the_command_line(cowfold):
    cowfold.create("--name", "work")
    (image,) = (entry["name"] for entry in cowfold("image", "ls", "--json").json())
    assert {"run", "image", "mcp"} < set(offers(cowfold, ""))
    assert offers(cowfold, "ima") == ["image"]
    assert offers(cowfold, "image", "p") == ["pull", "push", "prune"]
    assert offers(cowfold, "run", "-it", "--cpu") == ["--cpus", "--cpu-shares"]
    assert offers(cowfold, "run", "--size", "") == ["small", "medium", "large"]
    assert offers(cowfold, "run", "-m", "1g", "") == ["host", image]
    assert offers(cowfold, "image", "rm", "") == [image]
    assert offers(cowfold, "exec", "w") == offers(cowfold, "rm", "other", "") == ["work"]
    for line in (["run", "host", "--"], ["run", "--env-file", ""], ["exec", "work", ""],
                 ["run", "--nonsense", ""], ["nonsense", ""]):
        assert offers(cowfold, *line) == []


SHELLS = {
    "bash": (["bash", "--norc"], "source share/bash-completion/completions/cowfold"),
    "zsh": (["zsh", "-f"],
            "fpath+=($PWD/share/zsh/site-functions); autoload compinit; compinit -u"),
    "fish": (["fish", "--no-config"], "source share/fish/vendor_completions.d/cowfold.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_finishes_words_in_a_real_shell(cowfold, machine, tmp_path, shell):
    make("install", PREFIX=tmp_path)
    cowfold("image", "import", machine.session.archive("busybox"), "example.test/tool:release")
    (tmp_path / "settings.env").write_text("GREETING=hello\n")
    argv, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    env = {**cowfold.env, "PATH": f"{tmp_path}/bin:/usr/bin:/bin", "TERM": "xterm"}
    process = subprocess.Popen(["setsid", "--ctty", *argv], env=env, cwd=tmp_path,
                               stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    try:
        os.write(ours, f"{setup}; expr 1233 + 1\r".encode())
        wait_until(lambda: shows(b"1234"), "the shell is ready")
        os.write(ours, b"cowfold ru\t--size sm\t--env-f\tsett\texample.test/tool:r\t"
                       b"sh -c 'echo $GREETING-there'\r")
        wait_until(lambda: shows(b"hello-there"), screen)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
