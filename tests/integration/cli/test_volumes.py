"""Named and anonymous volumes, --mount, and the commands that manage volumes."""

import pytest

from harness import as_identity, every_identity
from harness.archives import (busybox_layer, directory, file, layer, oci_archive, opaque, symlink,
                              whiteout)

both_kinds = as_identity("root", "user")


def store_seeds(cowfold):
    lower = layer(directory("data", 0o750, uid=70, gid=71), file("data/kept", "old\n", uid=70),
                  file("data/gone"), directory("data/sub"), file("data/sub/covered"),
                  symlink("link", "/data"), symlink("loop", "loop"), symlink("out", "../../.."))
    upper = layer(directory("data", 0o750, uid=70, gid=71), whiteout("data/gone"),
                  directory("data/sub"), opaque("data/sub"), file("data/sub/new"))
    archive = oci_archive(cowfold.home / "seeds.tar", [busybox_layer(), lower, upper])
    cowfold("image", "import", archive, "seeds")


def names(cowfold, *options):
    return cowfold("volume", "ls", "-q", *options).stdout.split()


@both_kinds
def test_a_named_volume_is_seeded_once_with_what_the_image_shows(cowfold):
    store_seeds(cowfold)
    cowfold("volume", "create", "db")
    script = "find /data | sort; stat -c '%u %g %a' /data; echo new > /data/kept"
    assert cowfold.sh(script, "-v", "db:/data", image="seeds").split("\n") == [
        "/data", "/data/kept", "/data/sub", "/data/sub/new", "70 71 750", ""]
    assert cowfold.sh("cat /data/kept", "-v", "db:/data:ro,z", image="seeds") == "new\n"
    assert cowfold.sh("cat /data/kept", image="seeds") == "old\n"
    assert cowfold.sh("stat -c %u /d /d/kept", "--cache", "db:/d") == "70\n70\n"
    for option in ["-va:/data:nocopy", "--cache=b:/data", "--mount=src=c,dst=/data,volume-nocopy"]:
        assert cowfold.sh("ls /data", option, image="seeds") == ""


def test_seeding_follows_links_only_within_the_image(cowfold):
    store_seeds(cowfold)
    cowfold("run", "-v", "a:/link/sub", "seeds", "true")
    assert cowfold.sh("ls /v", "-v", "a:/v") == "new\n"
    for name, target in [("b", "/loop"), ("c", "/out/layers")]:
        cowfold("run", "-v", f"{name}:{target}", "seeds", "true", expect=None)
        assert cowfold.sh("ls /v", "-v", f"{name}:/v") == ""


@every_identity
def test_sandboxes_that_start_together_share_one_new_volume(cowfold):
    jobs = [cowfold.spawn("run", "-v", "new:/etc", "busybox", "touch", f"/etc/job{number}")
            for number in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert cowfold.sh("cd /v; echo job* passwd*", "-v", "new:/v") == "job0 job1 job2 job3 passwd\n"


@both_kinds
def test_an_anonymous_volume_lasts_as_long_as_its_sandbox(cowfold):
    store_seeds(cowfold)
    cowfold.machine.mkdir(f"home/{cowfold.identity.login}/app", cowfold.identity.uid)
    box = cowfold.create("-v", "/data", "-v", "./app:/app", "-v", "/app/modules", image="seeds")
    cowfold.exec(box, "echo more >> /data/kept; touch /app/modules/x")
    cowfold("stop", box)
    assert cowfold.exec(box, "cat /data/kept; ls /app/modules") == "old\nmore\nx\n"
    assert list((cowfold.home / "app/modules").iterdir()) == [] and names(cowfold) == []
    cowfold("rm", box)
    assert cowfold.sh("cat /data/kept", "-v", "/data", image="seeds") == "old\n"
    cowfold.wait_until_clean()


@both_kinds
def test_a_missing_host_directory_is_made_only_where_it_could_be_mounted(cowfold):
    for number, options in enumerate(["", ":z", ":rw,Z", ":cached"]):
        cowfold.sh("echo made > /out/file", "-v", f"./new/{number}:/out{options}")
        assert (cowfold.home / f"new/{number}/file").read_text() == "made\n"
    (cowfold.home / "sly").symlink_to(cowfold.store)
    for path in [cowfold.store / "new", "./sly/new", "./absent/../sly/new"]:
        assert "own store" in cowfold.refuse("run", "-v", f"{path}:/m", "host", "true", expect=125)
    assert not (cowfold.store / "new").exists() and not (cowfold.home / "absent").exists()


def test_a_bare_name_in_the_working_directory_still_means_that_directory(cowfold):
    (cowfold.home / "data").mkdir()
    (cowfold.home / "data/mine").touch()
    result = cowfold("run", "-v", "data:/d", "busybox", "ls", "/d")
    assert result.stdout == "mine\n" and "named volume" in result.stderr
    assert cowfold.sh("ls /d", "--mount", "source=data,target=/d") == ""


def test_mount(cowfold):
    (cowfold.home / "a,b:c").mkdir()
    (cowfold.home / "a,b:c/file").touch()
    script = "ls /b; touch /b/x 2>/dev/null || echo ro; stat -c %a /t; " \
             "head -c 3000000 /dev/zero >/t/big || echo full"
    assert cowfold.sh(script, "--mount", 'type=bind,"source=a,b:c",target=/b,readonly', "--mount",
                      "type=tmpfs,dst=/t,tmpfs-size=2m,tmpfs-mode=700") \
        == "file\nro\n700\nfull\n"
    for value, cause in [
        ("type=bind,src=./absent,dst=/m", "No such file"), ("type=bind,dst=/m", "needs a source"),
        ("src=./x,dst=/m", "type=bind"), ("src=x", "target"), ("dst=/m:ro", "colon"),
        ("type=nfs,dst=/m", "tmpfs"), ("dst=/m,taget=x", "target"), ('"dst=/m', "quote"),
        ("src=,dst=/m", "empty"), ('type=tmpfs,dst=/m,"tmpfs-size=1m,exec"', "one size"),
        ("type=bind,src=/etc,dst=/m,ro", "system"), ("", "target"),
    ]:
        assert cause in cowfold.refuse("run", "--mount", value, "host", "true", expect=125), value


@every_identity
@pytest.mark.parametrize("word", ["volume", "cache"])
def test_removing_a_volume_whose_files_other_ids_own(cowfold, word):
    script = "mkdir /v/d; touch /v/d/f; chmod 0 /v/d; chmod 700 /v; chown -R 70:70 /v"
    box = cowfold.create("--name", "user", "--cache", "db:/v")
    cowfold.exec(box, script)
    cowfold("stop", box)
    assert [row["sandboxes"] for row in cowfold(word, "ls", "--json").json()] == [["user"]]
    assert "cowfold rm user" in cowfold.refuse(word, "rm", "-f", "db")
    cowfold("rm", box)
    assert cowfold(word, "rm", "db").stdout == "db\n"
    assert [*cowfold.store.glob("caches/*"), *cowfold.store.glob("trash/*")] == []
    for name in ["db", "..", "../layers"]:
        assert "no volume" in cowfold.refuse(word, "rm", name)
    assert cowfold(word, "rm", "-f", "db").stderr == ""


def test_listing_and_pruning(cowfold):
    assert cowfold("volume", "create", "--label", "job=1", "made").stdout == "made\n"
    cowfold("volume", "create", "--label", "job=2", "made")
    cowfold.refuse("volume", "create", "../made")
    cowfold.sh("true", "-v", "idle:/v")
    cowfold.create("-v", "busy:/v")
    assert names(cowfold) == ["busy", "idle", "made"]
    assert names(cowfold, "-f", "dangling=true") == ["idle", "made"]
    assert names(cowfold, "-f", "label=job=1") == names(cowfold, "-f", "name=ad") == ["made"]
    cowfold.refuse("volume", "ls", "-f", "colour=red")
    assert cowfold("volume", "inspect", "made").json()[0]["labels"] == {"job": "1"}
    assert cowfold("volume", "prune", "-f").stdout == ""
    assert cowfold("volume", "prune", "-af", "--filter", "label=job").stdout == "made\n"
    assert cowfold("volume", "prune", "-a").stdout == "idle\n"
    assert names(cowfold) == ["busy"]
