"""An image's Env, User, WorkingDir, Entrypoint and Cmd, and images that lack the usual files."""

import pytest

from harness import as_identity
from harness.archives import busybox_layer, directory, file, layer, oci_archive, symlink, whiteout

pytestmark = pytest.mark.images()


@pytest.fixture
def build(cowfold, tmp_path):
    """Imports busybox, with the given entries on top and the given config, as "app"."""
    def build(*entries, **config):
        layers = [busybox_layer(), layer(*entries)]
        cowfold("image", "import", oci_archive(tmp_path / "app.tar", layers, config=config), "app")
    return build


def test_entrypoint_and_cmd(cowfold, build):
    build(Entrypoint=["echo", "entry"], Cmd=["cmd"])
    assert cowfold("run", "app").stdout == "entry cmd\n"
    assert cowfold("run", "app", "given").stdout == "entry given\n"
    assert cowfold("run", "--entrypoint", "echo", "app").stdout == "\n"
    assert cowfold("run", "--entrypoint", "echo", "app", "given").stdout == "given\n"
    assert cowfold("run", "--entrypoint", "", "app", "echo", "bare").stdout == "bare\n"
    assert cowfold.exec(cowfold.create(image="app"), "echo direct") == "direct\n"


def test_no_command_at_all(cowfold, build):
    build(Entrypoint=None, Cmd=None, Env=None)
    assert "command" in cowfold.refuse("run", "app", expect=125)
    assert cowfold("run", "app", "echo", "default PATH").stdout == "default PATH\n"


def test_env_and_working_dir(cowfold, build):
    build(file("opt/bin/tool", "#!/bin/sh\necho $A $B $(pwd)\n", 0o755), Cmd=["tool"],
          Env=["PATH=/opt/bin:/bin", "A=image", "B=image"], WorkingDir="/made/on/demand")
    assert cowfold("run", "app").stdout == "image image /made/on/demand\n"
    assert cowfold("run", "-e", "B=flag", "-w", "/tmp", "app").stdout == "image flag /tmp\n"
    assert cowfold.mcp("--default-image", "app").sh("tool") == "image image /workspace\n"


def test_what_is_no_variable_stays_out_of_the_environment(cowfold, build):
    build(Env=["BARE", "=nameless", "", "A=1"])
    variables = cowfold("run", "app", "env").stdout.splitlines()
    assert "A=1" in variables and not {"BARE", "=nameless", ""} & set(variables)


ACCOUNTS = [
    file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
    file("etc/group", "root:x:0:\napp:x:1001:\nstaff:x:50:other,app\n"),
]


@as_identity("root", "user")
def test_user_is_resolved_in_the_image(cowfold, build):
    build(*ACCOUNTS, User="app")
    script = "echo $(id -u) $(id -G) $HOME"
    assert cowfold.sh(script, image="app") == "1000 1001 50 /home/app\n"
    assert cowfold.sh(script, "-u", "root", image="app") == "0 0 /root\n"
    assert "ghost" in cowfold.refuse("run", "-u", "ghost", "app", "true", expect=125)


def test_tools_work_for_an_image_that_is_not_root(cowfold, build):
    build(*ACCOUNTS, User="app")
    server = cowfold.mcp("--default-image", "app")
    server.call("write_file", path="a/b", content="one\n")
    assert server.sh("echo two >>a/b; touch c; cat a/b") == "one\ntwo\n"


def test_accounts_are_never_read_through_a_link_to_the_host(cowfold, build, tmp_path):
    passwd = tmp_path / "passwd"
    passwd.write_text("canary:x:77:77::/:/bin/sh\napp:x:78:78::/:/bin/sh\n")
    link = symlink("etc/passwd", passwd)
    for entries in [link], [link, file(str(passwd)[1:], "app:x:1000:1000::/:/bin/sh\n")]:
        build(*entries)
        stderr = cowfold.refuse("run", "-u", "canary", "app", "id", expect=125)
        assert "no such user or group as 'canary'" in stderr
    # The link is followed, to the image's own file of that name.
    assert cowfold.sh("id -u", "-u", "app", image="app") == "1000\n"


def test_image_without_etc_or_a_shell(cowfold, build):
    build(whiteout("etc"), whiteout("bin/sh"), whiteout("tmp"))
    assert cowfold("run", "app", "/bin/echo", "hi").stdout == "hi\n"
    server = cowfold.mcp("--default-image", "app")
    server.call("write_file", path="note", content="no shell needed")
    assert server.call("read_file", path="note")["content"] == "no shell needed"


def test_dangling_resolv_conf(cowfold, build):
    build(symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"))
    assert "localhost" in cowfold.sh("cat /etc/hosts", image="app")


def test_workspace_of_the_image_is_kept(cowfold, build):
    build(directory("workspace"), file("workspace/seed", "from the image"))
    server = cowfold.mcp("--default-image", "app")
    assert server.call("read_file", path="seed")["content"] == "from the image"
